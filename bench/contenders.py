"""The ways in which the benchmark moves data."""

import contextlib
import itertools
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hosts import BUILD, TOOL, UCX, Site, ssh

MPIRUN = next(p for p in (UCX / "bin/mpirun.openmpi", UCX / "bin/mpirun") if p.exists())
MPI_BENCH = BUILD / "main/bench/mpi_bench"
PORTS = itertools.cycle(range(14000, 14100))


class Case(NamedTuple):
    pattern: str
    size: int = 0

    def __str__(self) -> str:
        return f"{self.pattern}:{self.size}" if self.size else self.pattern


STARTUP = Case("startup")
PARTS = ("seal", "seal2", "open", "rawstream")  # what socket_bench times for the model

# Runs a case for about so many seconds, and returns the microseconds per message.
Timer = Callable[[Case, float], float]


@contextlib.contextmanager
def serve(command: Sequence[object], first: str = "allreduce") -> Iterator[Timer]:
    """Runs a program that takes requests as measure.h describes."""
    words, pipe = [str(word) for word in command], subprocess.PIPE
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, text=True) as process:
        answers: dict[Case, float] = {}

        def timer(case: Case, seconds: float) -> float:
            assert process.stdin and process.stdout
            if case != STARTUP:
                print(*case, seconds, file=process.stdin, flush=True)
            while case not in answers:
                line = process.stdout.readline()
                if not line:
                    sys.exit(f"{shlex.join(words)} failed")
                with contextlib.suppress(ValueError):
                    pattern, size, micros = line.split()
                    answers[Case(pattern, int(size))] = float(micros)
            return answers.pop(case)

        timer(Case(first, 1), 0)  # so that it is idle before the next one starts
        yield timer
        assert process.stdin
        process.stdin.close()
        process.wait()


@dataclass
class Contender:
    """Those that share the part of `name` before a slash count as one: the best."""

    name: str

    def takes(self, case: Case) -> bool:
        return True

    def start(self, site: Site) -> contextlib.AbstractContextManager[Timer]:
        raise NotImplementedError


@dataclass
class Mpi(Contender):
    """Open MPI over UCX. With `local_ranks`, on the first host and two of its CPUs."""

    settings: tuple[str, ...] = ()
    encrypted: bool = False
    local_ranks: int = 0
    pinned: bool = True
    per_host: int = 1
    unshaped: bool = False
    round_robin: bool = False
    coll: bool = False

    def takes(self, case: Case) -> bool:
        return case.pattern not in PARTS

    def wrapper(self, site: Site) -> list[object]:
        libraries = [] if UCX == Path("/usr") else [f"LD_LIBRARY_PATH={UCX}/lib"]
        settings = ["env", *libraries, *self.settings]
        if self.per_host > 1 and site.is_test_bed:
            settings.append("OMPI_MCA_mpi_yield_when_idle=1")  # a host has one CPU
        if self.encrypted:
            settings.append(f"UCX_CRYPTO_KEY_FILE={site.key}")
            return [*settings, TOOL, "run", *["--coll"] * self.coll]
        choices = "pml=ucx osc=ucx btl=self pml_ucx_tls=any pml_ucx_devices=any"
        return [*settings, *(f"OMPI_MCA_{choice}" for choice in choices.split())]

    def launcher(self, site: Site) -> list[object]:
        hosts, pin = ",".join(f"{host}:{self.per_host}" for host in site.hosts), ""
        if self.local_ranks:
            hosts = f"{site.hosts[0]}:{self.local_ranks}"
            pin = f"taskset -c {'$OMPI_COMM_WORLD_RANK' if self.pinned else '0,1'}"

        shell = ["sh", "-c", f'BENCH_START=$(date +%s.%N) exec {pin} "$@"', "-"]
        placement = ["--map-by", "node"] * self.round_robin
        return [MPIRUN, "-H", hosts, *placement, *shell, *self.wrapper(site)]

    def start(self, site: Site) -> contextlib.AbstractContextManager[Timer]:
        return serve(
            [*self.launcher(site.spare() if self.unshaped else site), MPI_BENCH]
        )


@dataclass
class Tunnelled(Mpi):
    """Inside wireguard-go, which may use every CPU and comes before the ranks."""

    def wrapper(self, site: Site) -> list[object]:
        # Linux shares a CPU between sessions first, and only then by priority.
        last = 'echo 19 >/proc/self/autogroup; exec chrt --idle 0 "$@"'
        return ["setsid", "--wait", "sh", "-c", last, "-", *super().wrapper(site)]

    @contextlib.contextmanager
    def start(self, site: Site) -> Iterator[Timer]:
        with site.spare().tunnel(), super().start(site.spare()) as timer:
            yield timer


@dataclass
class Rival(Contender):
    """The user's command, which starts mpi_bench as built with some other MPI."""

    command: str

    def takes(self, case: Case) -> bool:
        return case != STARTUP

    def start(self, site: Site) -> contextlib.AbstractContextManager[Timer]:
        return serve(shlex.split(self.command))


@dataclass
class BareSocket(Contender):
    """For the messages above `smallest` bytes; smaller ones have smaller fragments."""

    fragment: int
    smallest: int = 0
    patterns: tuple[str, ...] = ("latency", "stream")
    local: bool = False

    def takes(self, case: Case) -> bool:
        return case.pattern in self.patterns and case.size > self.smallest

    @contextlib.contextmanager
    def start(self, site: Site) -> Iterator[Timer]:
        first, second = (site.one_machine() if self.local else site).hosts
        program, rest = BUILD / "main/bench/socket_bench", [next(PORTS), self.fragment]
        listen = ssh(second, program, "listen", *rest)
        with (
            subprocess.Popen(listen, stdin=subprocess.DEVNULL),
            serve(ssh(first, program, second, *rest), "latency") as timer,
        ):
            yield timer
