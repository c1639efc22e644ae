"""What is timed, against whom, and the project's targets."""

from dataclasses import dataclass, field

from contenders import STARTUP, BareSocket, Case, Contender, Mpi

KIB, MIB = 1 << 10, 1 << 20
OURS = "ucx-crypto"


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
    rate: str | None = None


def cases(pattern: str, *sizes: int) -> list[Case]:
    return [Case(pattern, size) for size in sizes]


def at_most(factor: float, rival: str, some: list[Case]) -> list[Target]:
    return [Target(case, rival, factor) for case in some]


ours = Mpi(OURS, encrypted=True)
plain = Mpi("plaintext")
tuned = Mpi("tuned", ("UCX_TCP_TX_SEG_SIZE=256k", "UCX_TCP_RX_SEG_SIZE=256k"))
bare = BareSocket("socket")

SIZES = (8, KIB, 4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB)
LATENCY, STREAM = cases("latency", *SIZES), cases("stream", *SIZES)
ODD = [
    case
    for pattern in (
        "blocking",
        "bothways",
        "put",
        "get",
        "bcast",
        "alltoall",
        "allreduce",
    )
    for case in cases(pattern, 3, 3001, 100003, 3 * MIB + 1)
]
LARGE = cases("stream", 256 * KIB, MIB, 4 * MIB)
POSIX = ("UCX_TLS=crypto", "UCX_CRYPTO_TLS=posix")
OPENSSL = (*POSIX, "UCX_CRYPTO_LIB=openssl")
NO_POOL = "UCX_CRYPTO_THREADS=0"

ALL = [
    Suite(
        "tcp",
        [ours, plain, tuned, bare],
        [STARTUP, *LATENCY, *STREAM, Case("stream", 64 * MIB)],
        [
            Target(STARTUP, "plaintext", 1, extra=15000),
            *at_most(1.05, "plaintext", LATENCY[:3]),
            *at_most(1.10, "socket", LATENCY[:6]),
            *at_most(1.02, "socket", LATENCY[6:]),
            *at_most(1 / 8, "plaintext", STREAM[:2]),
            *at_most(1 / 2, "plaintext", STREAM[3:4]),
            *at_most(1, "plaintext", STREAM[4:6]),
            *at_most(1 / 0.99, "socket", STREAM[6:]),
            *at_most(1 / 0.6, "plaintext", STREAM[7:]),
        ],
    ),
    Suite(
        "patterns",
        [ours, plain],
        ODD,
        at_most(1.25, "plaintext", [case for case in ODD if case.size < MIB]),
    ),
    *(
        Suite(rate, [ours, plain], LARGE, at_most(1 / 0.97, "plaintext", LARGE), rate)
        for rate in ("10gbit", "25gbit")
    ),
    Suite(
        "posix",
        [
            Mpi(OURS, (*POSIX, NO_POOL), encrypted=True, local_ranks=2),
            Mpi("plaintext", ("UCX_TLS=posix,self",), local_ranks=2),
        ],
        [LATENCY[0], STREAM[0], STREAM[-1]],
        [Target(LATENCY[0], "plaintext", 1, extra=0.12)],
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
SUITES = {suite.name: suite for suite in ALL}
