"""Takes commands from the manual, so that the tests run what it says."""

import re
import shlex

from harness import APP, BUILD, MPIRUN, TOP, Cluster

PREFIX = BUILD / "install"


def blocks(page, heading=None, language="sh"):
    text = (TOP / page).read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)
    assert found
    return found


def shell(folder, script, *more_path):
    """A command for the script, with ./app and the installed programs in reach."""
    (folder / "bin").mkdir(exist_ok=True)
    libraries = shlex.join(Cluster().settings)
    for path, command in (("app", f"{libraries} {APP} p2p"), ("bin/mpirun", MPIRUN)):
        (folder / path).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / path).chmod(0o755)

    path = ":".join(map(str, [*more_path, folder / "bin", PREFIX / "bin"]))
    start = f"cd {folder}; export PREFIX={PREFIX} USER=tester PATH={path}:$PATH"
    return ["bash", "-ec", f"{start}\n{script}"]
