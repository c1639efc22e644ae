"""The unit and system tests again, on conda-forge's UCX 1.18 and Open MPI 5."""

import pytest
from harness import BED, BUILD, TOP, env, run

STACK = BUILD / "conda"


def test_conda_stack():
    if not (STACK / "build").is_dir():
        pytest.skip("./setup builds this stack only on Debian with micromamba")

    command = [
        "pytest",
        "-c",
        TOP / "test/pytest.ini",
        "--rootdir",
        TOP,
        "-m",
        "not slow",
    ]
    command += ["--basetemp", STACK / "build/tmp", "-p", "no:cacheprovider"]
    stack = env(TEST_BUILD=STACK / "build", TEST_UCX=STACK / "ucx")
    tests = [
        TOP / "test" / name for name in ("unit", "system", "site/test_enforcement.py")
    ]
    result = run(BED, *stack, *command, *tests, seconds=2400)
    assert " 0 failed" in result.check().output
