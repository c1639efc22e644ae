"""The manual's commands. test/site runs those that install or need root."""

import re

import pytest
from harness import TOOL, TOP, Cluster, run
from manual import PREFIX, blocks, shell


@pytest.mark.slow
def test_readme_setup(home):
    commands = re.findall(r"^[^#\n]+", blocks("README.md")[0], re.M)
    commands = [command.strip() for command in commands]
    commands.remove("./setup test")  # which is running
    output = (
        run("env", "-C", TOP, "sh", "-ec", "\n".join(commands), seconds=600)
        .check()
        .output
    )
    seen = re.findall(r"read the secret (\d+) times", output)
    assert int(seen[0]) > 0 == int(seen[1])


def test_readme_quick_start(home):
    script = "".join(blocks("README.md")[1:])
    run(*shell(home, script), watch=True).check_clean().check_wire(readable=False)


@pytest.mark.parametrize(
    ("page", "heading"),
    [
        ("collectives", None),
        ("operations", "Evidence"),
        ("operations", "Changing keys"),
        ("settings", "Without `ucx-crypto run`"),
        ("security", "The key file"),
    ],
)
def test_jobs(key, home, page, heading):
    script = blocks(f"docs/{page}.md", heading)[0].replace("/var/tmp", "/dev/shm")
    run(*shell(home, script), watch=True).check_clean().check_wire(readable=False)


def test_checking_hosts(key, home):
    alone, launched = blocks("docs/operations.md", "Checking hosts")[0].splitlines()
    assert (
        "ok       key" in run(*Cluster().ssh("a", *shell(home, alone))).check().output
    )
    assert "host=b status=" in run(*shell(home, launched)).check().output


@pytest.mark.parametrize("command", ["keygen", "run", "doctor", "speed"])
def test_help_and_version(home, command):
    assert f"ucx-crypto {command}" in run(TOOL, command, "--help").check().output
    assert run(TOOL, command, "--version").check() == run(TOOL, "--version")


def test_one_version_everywhere():
    version = run(TOP / "setup", "--version").check().output.split()[1]
    assert f" {version}," in run(TOOL, "--version").output
    for name in ("debian/changelog", "ucx-crypto.spec"):
        text = (TOP / "config/packaging" / name).read_text()
        assert re.search(r"\d+\.\d+\.\d+", text)[0] == version


def test_man_page_has_every_option():
    page = (PREFIX / "share/man/man1/ucx-crypto.1").read_text().replace("\\-", "-")
    options = set(re.findall(r"--[a-z]+", run(TOOL, "--help").output))
    assert set(re.findall(r"--[a-z]+", page)) == options


def test_links_lead_somewhere():
    for page in [*TOP.glob("*.md"), *TOP.glob("docs/*.md")]:
        for path, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()
        ):
            text = (page.parent / path if path else page).read_text().lower()
            headings = re.findall(r"^#+ (.*)", text, re.M)
            slugs = [
                re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings
            ]
            assert not anchor or anchor in slugs, (page, anchor)
