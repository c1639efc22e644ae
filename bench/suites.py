"""What is timed, against whom, and the project's targets."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from contenders import STARTUP, BareSocket, Case, Contender, Mpi, Tunnelled
from programs import Hpcc, Nas, Osu, Perftest

KIB, MIB = 1 << 10, 1 << 20
OURS, PLAIN = "ucx-crypto", "plaintext"
TOTAL = Case("total")


@dataclass
class Target:
    """Our time is at most `factor` times the rival's, plus `extra` microseconds."""

    case: Case
    rival: str
    factor: float
    extra: float = 0


@dataclass
class Suite:
    name: str
    contenders: list[Contender]
    cases: list[Case]
    targets: list[Target] = field(default_factory=list)
    gigabits: int | None = None
    is_quick: bool = False
    needs_test_bed: bool = False
    three_hosts: bool = False


def cases(patterns: str, *sizes: int) -> list[Case]:
    return [Case(pattern, size) for pattern in patterns.split() for size in sizes]


def at_most(factor: float, rival: str, some: list[Case]) -> list[Target]:
    return [Target(case, rival, factor) for case in some]


ours = Mpi(OURS, encrypted=True)
plain = Mpi(PLAIN)
tuned = Mpi("tuned", ("UCX_TCP_TX_SEG_SIZE=256k", "UCX_TCP_RX_SEG_SIZE=256k"))
sockets = [
    BareSocket("socket/60k", 60 * KIB),
    BareSocket("socket/240k", 240 * KIB, smallest=60 * KIB),
    BareSocket("socket/480k", 480 * KIB, smallest=240 * KIB),
]


def both(program: Callable[[str, Mpi], Contender]) -> list[Contender]:
    return [program(mpi.name, replace(mpi)) for mpi in (ours, plain)]


def never_much_slower(name: str, rivals: list[Contender], some: list[Case]) -> Suite:
    small = [case for case in some if case.size < MIB]
    return Suite(name, rivals, some, at_most(1.25, PLAIN, small))


SIZES = (8, KIB, 4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB)
ODD_SIZES = (1, 101, 3001, 9001, 24001, 50021, 100003, 200003, 400009, 999983)
LATENCY, STREAM = cases("latency", *SIZES), cases("stream", *SIZES)
PATTERNS = "blocking bothways put get bcast alltoall allreduce"
BURSTS = cases("isendburst sendburst", 8)
POSIX = ("UCX_TLS=crypto", "UCX_CRYPTO_TLS=posix")
OPENSSL = (*POSIX, "UCX_CRYPTO_LIB=openssl")
NO_POOL = "UCX_CRYPTO_THREADS=0"

COLLECTIVES = "allreduce allgather"
WITH_COLL = [replace(ours, coll=True), replace(ours, name="no-coll")]


def collectives(name: str, round_robin: bool) -> Suite:
    return Suite(
        name,
        [
            replace(mpi, per_host=2, round_robin=round_robin)
            for mpi in (*WITH_COLL, plain)
        ],
        cases(COLLECTIVES, 24, 4 * KIB, 64 * KIB, 400009, 4 * MIB),
        at_most(1, PLAIN, cases(COLLECTIVES, 4 * MIB) if round_robin else []),
        gigabits=1,
        needs_test_bed=True,
        three_hosts=True,
    )


BUILT_IN = [
    Suite(
        "tcp",
        [ours, plain, tuned, *sockets],
        [STARTUP, *LATENCY, *STREAM, Case("stream", 64 * MIB)],
        [
            Target(STARTUP, PLAIN, 1, extra=15000),
            *at_most(1.05, PLAIN, LATENCY[:3]),
            *at_most(1.10, "socket", LATENCY[:6]),
            *at_most(1.02, "socket", LATENCY[6:]),
            *at_most(1 / 8, PLAIN, STREAM[:2]),
            *at_most(1 / 2, PLAIN, STREAM[3:4]),
            *at_most(1, PLAIN, STREAM[4:6]),
            *at_most(1 / 0.99, "socket", [*STREAM[6:], Case("stream", 64 * MIB)]),
        ],
        is_quick=True,
    ),
    *(
        Suite(
            f"{gigabits}gbit",
            [ours, plain],
            STREAM[5:],
            at_most(1 / 0.97, PLAIN, STREAM[5:]),
            gigabits,
            is_quick=True,
            needs_test_bed=True,
        )
        for gigabits in (10, 25)
    ),
    Suite(
        "wireguard",
        [ours, Tunnelled("wireguard-go", ("UCX_NET_DEVICES=wg0",))],
        cases("latency stream", 8, 16 * KIB, MIB),
        is_quick=True,
        needs_test_bed=True,
    ),
    replace(
        never_much_slower(
            "patterns", [ours, plain], cases(PATTERNS, 3, 3001, 100003, 3 * MIB + 1)
        ),
        is_quick=True,
    ),
    never_much_slower(
        "sizes", [ours, plain], cases("latency stream", *ODD_SIZES, 64 * MIB - 1)
    ),
    never_much_slower(
        "pairs",
        [replace(mpi, per_host=2) for mpi in (ours, plain)],
        cases("stream alltoall allreduce", 8, 16 * KIB, MIB),
    ),
    Suite(
        "overlap",
        [ours, plain],
        [*BURSTS, *cases("wavefront halo", 8, 4 * KIB)],
        [
            *(Target(case, PLAIN, 0, extra=5000) for case in BURSTS),
            *at_most(1.05, PLAIN, cases("wavefront", 8, 4 * KIB)),
        ],
    ),
    collectives("coll", round_robin=True),
    collectives("coll-block", round_robin=False),
    Suite(
        "coll-alone",
        [*WITH_COLL],
        cases(COLLECTIVES, *SIZES),
        at_most(1.05, "no-coll", cases(COLLECTIVES, *SIZES)),
    ),
    Suite("ucp", both(Perftest), cases("tag_lat tag_bw ucp_am_bw", 8, 16 * KIB, MIB)),
    Suite("uct", both(Perftest), cases("am_lat am_bw", 8, 4000), needs_test_bed=True),
    Suite("hpcc", both(Hpcc), [Case("hpcc")], at_most(1.02, PLAIN, [Case("hpcc")])),
    Suite(
        "posix",
        [
            Mpi(OURS, (*POSIX, NO_POOL), encrypted=True, local_ranks=2),
            Mpi(PLAIN, ("UCX_TLS=posix,self",), local_ranks=2),
        ],
        [LATENCY[0], STREAM[0], STREAM[-1]],
        [Target(LATENCY[0], PLAIN, 1, extra=0.12)],
    ),
    Suite(
        "worker",
        [
            Mpi(OURS, (*OPENSSL, "UCX_CRYPTO_THREADS=1"), True, 1, pinned=False),
            Mpi("no-pool", (*OPENSSL, NO_POOL), True, 1, pinned=False),
        ],
        cases("self", 16 * MIB),
        at_most(1 / 1.5, "no-pool", cases("self", 16 * MIB)),
    ),
    Suite(
        "auto",
        [
            Mpi(OURS, POSIX, True, 2, pinned=False),
            Mpi("no-pool", (*POSIX, NO_POOL), True, 2, pinned=False),
        ],
        cases("stream", 16 * MIB),
        at_most(1.03, "no-pool", cases("stream", 16 * MIB)),
    ),
]


def osu(folder: Path) -> Suite:
    names = "osu_latency osu_bw osu_bibw osu_bcast osu_alltoall osu_allreduce"
    found = " ".join(name for name in names.split() if any(folder.rglob(name)))
    if not found:
        sys.exit(f"{folder} holds none of: {names}")
    contenders = both(lambda name, mpi: Osu(name, mpi, folder))
    return Suite("osu", contenders, cases(found, 8, 16 * KIB, MIB))


def nas(folder: Path) -> Suite:
    binary = re.compile(r"(bt|cg|ep|ft|is|lu|mg|sp)\.[A-FSW]\.x")
    found = [Case(p.name) for p in sorted(folder.glob("*")) if binary.fullmatch(p.name)]
    if not found:
        sys.exit(f"{folder} holds no binary with a name like cg.A.x, from NPB 3.4")
    contenders = both(lambda name, mpi: Nas(name, mpi, folder))
    return Suite("nas", contenders, [*found, TOTAL], at_most(1.02, PLAIN, [TOTAL]))


def rivals(others: list[Contender]) -> Suite:
    return Suite("rivals", [ours, *others], [*LATENCY, *STREAM])
