"""Benchmarks that others wrote. Each case is a job of its own, and must verify."""

import contextlib
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from contenders import PORTS, Case, Contender, Mpi, Timer
from hosts import BUILD, UCX, Site, capture, ssh

HPCC_INPUT = Path(__file__).with_name("hpccinf.txt")


def find(pattern: str, output: str) -> str:
    found = re.search(pattern, output, re.MULTILINE)
    if not found:
        sys.exit(f"expected {pattern!r} in:\n{output}")
    return found[1]


def repeats(case: Case, window: int = 1) -> int:
    """Enough to move 200 MB, within limits."""
    return max(5, min(10000, 200_000_000 // case.size) // window)


@dataclass
class Program(Contender):
    mpi: Mpi

    def run(self, site: Site, case: Case) -> float:
        raise NotImplementedError

    @contextlib.contextmanager
    def start(self, site: Site) -> Iterator[Timer]:
        yield lambda case, _: self.run(site, case)


@dataclass
class Hpcc(Program):
    def run(self, site: Site, case: Case) -> float:
        with tempfile.TemporaryDirectory(dir=BUILD) as folder:
            Path(folder, HPCC_INPUT.name).write_text(HPCC_INPUT.read_text())
            start = time.monotonic()
            capture([*self.mpi.launcher(site), "hpcc"], cwd=folder)
            seconds = time.monotonic() - start
            find(r"^(Success=1)$", Path(folder, "hpccoutf.txt").read_text())
        return seconds * 1e6


@dataclass
class Nas(Program):
    """A case is named after its binary. BT and SP need a square number of ranks."""

    folder: Path

    def run(self, site: Site, case: Case) -> float:
        self.mpi.per_host = 2 if case.pattern.startswith(("bt", "sp")) else 1
        output = capture([*self.mpi.launcher(site), self.folder / case.pattern])
        find(r"Verification\s*=\s*(SUCCESSFUL)", output)
        return float(find(r"Time in seconds\s*=\s*(\S+)", output)) * 1e6


@dataclass
class Osu(Program):
    """A case is named after its binary. Validation slows it, so it has its own run."""

    folder: Path
    validated: set[Case] = field(default_factory=set)

    def run(self, site: Site, case: Case) -> float:
        binary = next(self.folder.rglob(case.pattern))
        command = [*self.mpi.launcher(site), binary, "-m", f"{case.size}:{case.size}"]
        if case.pattern == "osu_allreduce":
            command += ["-T", "mpi_int"]  # Open MPI 4.1 sums chars wrongly with AVX
        if case not in self.validated:
            find(r"(Pass)", capture([*command, "-c", "-i", 2, "-x", 1]))
            self.validated.add(case)

        is_rate = case.pattern.endswith("bw")
        output = capture([*command, "-i", repeats(case, 64 if is_rate else 4)])
        figure = float(find(rf"^{case.size}\s+(\S+)", output))
        return case.size / figure if is_rate else figure


@dataclass
class Perftest(Program):
    """A case is named after its test. Those of UCT use the test bed's eth0."""

    def run(self, site: Site, case: Case) -> float:
        server, client = site.hosts
        command = [
            *self.mpi.wrapper(site),
            UCX / "bin/ucx_perftest",
            "-t",
            case.pattern,
        ]
        command += ["-s", case.size, "-n", repeats(case), "-w", repeats(case) // 4]
        command += ["-p", next(PORTS)]
        if case.pattern.startswith("am_"):
            transport = "crypto" if self.mpi.encrypted else "tcp"
            command += ["-x", transport, "-d", "eth0", "-D", "bcopy"]

        listen = ssh(server, "stdbuf", "-oL", *command)
        with subprocess.Popen(
            listen, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
        ) as listener:
            assert listener.stdout
            any("Waiting for connection" in line for line in listener.stdout)
            output = capture(ssh(client, *command, server))
            listener.communicate()
        return float(find(r"^Final:(?:\s+\S+){3}\s+(\S+)", output))
