"""The node-aware collectives: their results, and how much they seal."""

from math import log2
from pathlib import Path

import pytest
from harness import (
    APP,
    ENCRYPTED,
    MIB,
    MPIRUN,
    TOP,
    UCX,
    Cluster,
    env,
    fault,
    run,
)

PROGRAM = APP.with_name("collectives")
COLL = [*env(UCX_CRYPTO_REPORT="y"), *ENCRYPTED, "--coll"]
ALGORITHMS = "rd rs ring sl-rd sl-a sl-rs ml-rd ml-rs ml-ring".split()
M = 4 * MIB


def launch(mpi, hosts, per_host, *command, round_robin=False, **options):
    if mpi == "mpich" and UCX != Path("/usr"):
        pytest.skip("only Debian's MPICH is built on UCX")

    ranks = ["-n", len(hosts) * per_host]
    if mpi == "mpich":
        line = ["mpirun.mpich", "-hosts", ",".join(hosts), *ranks, *fault("yield")]
    else:
        # Open MPI 4.1's AVX code saturates some sums, so their order would matter.
        line = [
            MPIRUN,
            "--mca",
            "mpi_yield_when_idle",
            1,
            "--mca",
            "op",
            "^avx",
            *ranks,
        ]
        line += ["-H", ",".join(f"{host}:{per_host}" for host in hosts)]
        line += ["--map-by", "node" if round_robin else "slot"]
    return run(*line, *Cluster().settings, *command, **options).check_clean()


def sealed(result):
    return [int(report["sealed"]) for report in result.reports]


@pytest.mark.parametrize("algorithm", ["auto", *ALGORITHMS])
def test_random_shapes_equal_the_librarys_results(key, algorithm):
    setting = env(UCX_CRYPTO_ALLREDUCE=algorithm.upper())
    assert (
        launch("openmpi", "abcd", 3, *setting, *COLL, PROGRAM, "random", 6).payload > 2
    )


def test_random_shapes_on_mpich(key):
    assert launch("mpich", "abc", 2, *COLL, f"{PROGRAM}-mpich", "random", 9).payload > 2


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
@pytest.mark.parametrize(("scenario", "number"), [("bottom", 20000), ("many", 1100)])
def test_programs_at_the_edges(key, mpi, scenario, number):
    program = f"{PROGRAM}-mpich" if mpi == "mpich" else PROGRAM
    assert launch(mpi, "ab", 2, *COLL, program, scenario, number).payload == number


def test_program_with_only_a_session(key):
    """Open MPI has no sessions over UCX."""
    assert max(sealed(launch("mpich", "ab", 2, *COLL, f"{PROGRAM}-mpich"))) > 0


def bound(algorithm, nodes, local):
    """Table II of the paper, in units of the message."""
    ranks = nodes * local
    shape, _, exchange = algorithm.rpartition("-")
    members = nodes if shape else ranks
    whole = log2(members) if exchange in ("rd", "a") else 2 * (members - 1) / members
    return whole / (local if shape == "ml" else 1)


@pytest.mark.parametrize(("hosts", "local"), [("ab", 4), ("abcd", 2)])
@pytest.mark.parametrize("algorithm", ["auto", *ALGORITHMS])
def test_sealed_bytes_meet_the_bounds(key, hosts, local, algorithm):
    command = [*env(UCX_CRYPTO_ALLREDUCE=algorithm), *COLL, PROGRAM, "allreduce", M]
    most = max(sealed(launch("openmpi", hosts, local, *command, round_robin=True))) / M
    wanted = bound(algorithm.replace("auto", "ml-ring"), len(hosts), local)
    print(f"{algorithm} on {len(hosts)} x {local}: {most:.3f} of {wanted:.3f}")
    assert 0 < most <= 1.05 * wanted


@pytest.mark.parametrize("round_robin", [False, True])
def test_each_block_enters_each_node_once(key, round_robin):
    command = [*COLL, PROGRAM, "allgather", 6 * MIB]
    result = launch("openmpi", "abc", 2, *command, round_robin=round_robin, watch=True)
    opened = [int(report["opened"]) for report in result.reports]
    assert opened + sealed(result) == pytest.approx([2 * MIB] * 12, rel=0.01)
    result.check_wire(readable=False, payload=12 * MIB)


@pytest.mark.parametrize("algorithm", ["auto", "sl-a"])
def test_more_than_the_scratch_holds(key, algorithm):
    command = [*env(UCX_CRYPTO_ALLREDUCE=algorithm), *COLL, PROGRAM, "allreduce"]
    assert launch("openmpi", "abc", 2, *command, 5 * M + 1).payload == 5 * M + 1


@pytest.mark.parametrize("module", ["mpi", "mpi_f08"])
@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_fortran(key, mpi, module):
    source = TOP / "test/apps/collectives.f90"
    run(f"mpif90.{mpi}", "-cpp", f"-DMODULE={module}", source, "-o", "fortran").check()
    result = launch(mpi, "ab", 2, *COLL, "./fortran", round_robin=True)
    assert sealed(result) == pytest.approx([0.75 * MIB] * 4, rel=0.02)


def test_mpi4py(key):
    script = f"""from mpi4py import MPI
MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, [bytearray({M}), MPI.BYTE], MPI.BOR)"""
    command = [*COLL, UCX / "bin/python3", "-c", script]
    result = launch("openmpi", "ab", 2, *command, round_robin=True)
    assert sealed(result) == pytest.approx([M / 2] * 4, rel=0.02)


@pytest.mark.parametrize(
    ("trouble", "is_ours"),
    [
        (fault("gpu"), True),
        (fault("gpu-buffers"), False),
        (
            [
                "sh",
                "-c",
                'ulimit -f 200; trap "" XFSZ; UCX_TLS=sysv,self exec "$@"',
                "-",
            ],
            False,
        ),
    ],
    ids=["gpu-unused", "gpu-buffers", "no-shared-memory"],
)
def test_one_host_decides_for_all(cluster, trouble, is_ours):
    """MPI's own routine would not have every rank seal the whole message."""
    command = [*env(UCX_CRYPTO_ALLREDUCE="rd"), *COLL, PROGRAM, "allreduce", M]
    result = cluster.job(*command, second=[*trouble, *command], per_host=2, watch=False)
    assert (sealed(result.check()) == pytest.approx([M] * 4, rel=0.01)) == is_ours


def test_ranks_that_force_different_algorithms(cluster):
    command = [*COLL, PROGRAM, "allreduce", 8]
    result = cluster.job(*command, second=[*env(UCX_CRYPTO_ALLREDUCE="rs"), *command])
    result.check_stopped("ranks differ in UCX_CRYPTO_ALLREDUCE")
