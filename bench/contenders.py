"""Where the benchmark runs, and the ways in which it moves data."""

import contextlib
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

BUILD = Path(os.environ["TEST_BUILD"])
UCX = Path(os.environ["TEST_UCX"])
TOOL = BUILD / "install/bin/ucx-crypto"
MPIRUN = next(p for p in (UCX / "bin/mpirun.openmpi", UCX / "bin/mpirun") if p.exists())
TIMEOUT = 600


class Case(NamedTuple):
    pattern: str
    size: int

    def __str__(self) -> str:
        return f"{self.pattern}:{self.size}"


STARTUP = Case("startup", 0)


def capture(command: Sequence[object]) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=TIMEOUT
    )
    if done.returncode != 0:
        sys.exit(f"{shlex.join(words)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def parse(output: str) -> dict[Case, float]:
    rows = (line.split() for line in output.splitlines())
    return {Case(row[0], int(row[1])): float(row[2]) for row in rows if len(row) == 3}


@dataclass
class Site:
    """Two hosts, with a throw-away key on each."""

    hosts: list[str]
    key: str

    @classmethod
    @contextlib.contextmanager
    def open(cls, hosts: str | None) -> Iterator["Site"]:
        key = f"/dev/shm/ucx-crypto-bench-{os.getuid()}-{os.getpid()}"
        site = cls((hosts or "a,b").replace(",", " ").split(), key)
        capture([TOOL, "keygen", "--hosts", ",".join(site.hosts), key])
        try:
            yield site
        finally:
            for host in site.hosts:
                capture(site.ssh(host, "rm", key))

    def ssh(self, host: str, *command: object) -> list[str]:
        return ["ssh", "--", host, shlex.join(map(str, command))]

    @contextlib.contextmanager
    def shaped(self, rate: str | None) -> Iterator[None]:
        hosts = self.hosts if rate else []
        root = ["dev", "eth0", "root"]
        for host in hosts:
            bucket = ["tbf", "rate", rate, "burst", "2mb", "latency", "10ms"]
            capture(self.ssh(host, "tc", "qdisc", "add", *root, *bucket))
        try:
            yield
        finally:
            for host in hosts:
                capture(self.ssh(host, "tc", "qdisc", "del", *root))


@dataclass
class Contender:
    name: str

    def run(self, site: Site, cases: list[Case], seconds: float) -> dict[Case, float]:
        """Microseconds per message, for those of the cases that it can run."""
        raise NotImplementedError


@dataclass
class Mpi(Contender):
    """Open MPI over UCX. With `local_ranks`, on the first host and two of its CPUs."""

    settings: tuple[str, ...] = ()
    encrypted: bool = False
    local_ranks: int = 0
    pinned: bool = True

    def wrapper(self, site: Site) -> list[object]:
        libraries = [] if UCX == Path("/usr") else [f"LD_LIBRARY_PATH={UCX}/lib"]
        settings = ["env", *libraries, *self.settings]
        if self.encrypted:
            return [*settings, f"UCX_CRYPTO_KEY_FILE={site.key}", TOOL, "run"]
        choices = (
            "pml=ucx",
            "osc=ucx",
            "btl=self",
            "pml_ucx_tls=any",
            "pml_ucx_devices=any",
        )
        return [*settings, *(f"OMPI_MCA_{choice}" for choice in choices)]

    def run(self, site: Site, cases: list[Case], seconds: float) -> dict[Case, float]:
        hosts, pin = ",".join(site.hosts), ""
        if self.local_ranks:
            hosts = f"{site.hosts[0]}:{self.local_ranks}"
            pin = f"taskset -c {'$OMPI_COMM_WORLD_RANK' if self.pinned else '0,1'}"

        shell = ["sh", "-c", f'BENCH_START=$(date +%s.%N) exec {pin} "$@"', "-"]
        program = [BUILD / "main/bench/mpi_bench", seconds]
        program += [case for case in cases if case != STARTUP]
        times = parse(
            capture([MPIRUN, "-H", hosts, *shell, *self.wrapper(site), *program])
        )
        return {case: times[case] for case in cases}


@dataclass
class BareSocket(Contender):
    """The best of several fragment sizes, for each case."""

    fragments: tuple[int, ...] = (61440, 245760, 491520)
    port: int = 13999

    def run(self, site: Site, cases: list[Case], seconds: float) -> dict[Case, float]:
        best: dict[Case, float] = {}
        smaller = 0
        for fragment in self.fragments:
            wanted = [
                c
                for c in cases
                if c.pattern in ("latency", "stream") and c.size > smaller
            ]
            program, rest = (
                BUILD / "main/bench/socket_bench",
                [self.port, fragment, seconds, *wanted],
            )
            first, second = site.hosts
            listen = site.ssh(second, program, "listen", *rest)
            with subprocess.Popen(listen, stdin=subprocess.DEVNULL):
                for case, micros in parse(
                    capture(site.ssh(first, program, second, *rest))
                ).items():
                    best[case] = min(micros, best.get(case, micros))
            smaller = fragment
        return best
