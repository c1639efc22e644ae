import shlex

import pytest
from harness import BUILD, TOP, run


@pytest.fixture(autouse=True)
def at_top(monkeypatch):
    monkeypatch.chdir(TOP)


def sources(*suffixes):
    folders = [TOP / name for name in ("src", "test", "bench", "config", ".ci")]
    files = [TOP / "setup", *(p for f in folders for p in f.rglob("*") if p.is_file())]
    files = [p for p in files if TOP / "config/aux" not in p.parents]
    found = [
        path.relative_to(TOP)
        for path in sorted(files)
        if path.suffix in suffixes
        or (".sh" in suffixes and path.read_bytes().startswith(b"#!/bin/"))
    ]
    assert found
    return found


def test_clang_format():
    run("clang-format", "--dry-run", "--Werror", *sources(".c", ".h", ".cc")).check()


@pytest.mark.parametrize(("suffix", "standard"), [(".c", "gnu11"), (".cc", "gnu++17")])
def test_clang_tidy(suffix, standard, tmp_path):
    flags = run("make", "-s", "-C", BUILD / "main", "print-cppflags").check().output
    flags += run("mpicc.openmpi", "--showme:compile").check().output
    files = tmp_path / "files"
    files.write_text("".join(f"{TOP / path}\n" for path in sources(suffix)))
    run(
        *("env", "-C", BUILD / "main", "xargs", "-a", files, "-P2", "-I{}"),
        *("clang-tidy", "--quiet", "{}", "--", f"-std={standard}", *shlex.split(flags)),
        seconds=1200,
    ).check()


def test_shellcheck():
    run("shellcheck", "--external-sources", *sources(".sh", ".env")).check()


def test_ruff():
    run("ruff", "check", "--no-cache", *sources(".py")).check()
    run("ruff", "format", "--no-cache", "--check", *sources(".py")).check()


def test_mypy():
    run("mypy", "--strict", "--cache-dir", BUILD / "mypy", "bench").check()
