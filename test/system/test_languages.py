"""Other ways into UCX than MPI's C interface."""

import re
from pathlib import Path

import pytest
from harness import APP, ENCRYPTED, MIB, PLAINTEXT, TOP, UCX, env, run

APPS = TOP / "test/apps"
both_ways = pytest.mark.parametrize(
    "wrapper", [ENCRYPTED, PLAINTEXT], ids=["encrypted", "control"]
)


@both_ways
def test_mpi4py(cluster, wrapper):
    result = cluster.job(*wrapper, UCX / "bin/python3", APPS / "marker.py")
    result.check_clean().check_wire(readable=wrapper is PLAINTEXT)


@both_ways
def test_fortran(cluster, wrapper):
    run("mpif90.openmpi", APPS / "marker.f90", "-o", "fortran").check()
    result = cluster.job(*wrapper, "./fortran")
    result.check_clean().check_wire(readable=wrapper is PLAINTEXT)


@both_ways
def test_openshmem(cluster, wrapper):
    compile = [UCX / "bin/oshcc", APPS / "marker_shmem.c", "-o", "shmem"]
    run(*env(OSHMEM_CC="gcc", OMPI_CC="gcc"), *compile).check()
    result = cluster.job(*wrapper, "./shmem")
    assert f"ok payload={2 * MIB}" in result.output
    result.check_wire(readable=wrapper is PLAINTEXT, payload=2 * MIB)


def test_ucc_collectives(cluster):
    if not (UCX / "bin/ucc_info").exists():
        pytest.skip("this Open MPI has no UCC")

    ucc = env(
        OMPI_MCA_coll_ucc_enable=1,
        OMPI_MCA_coll_ucc_priority=100,
        UCC_COLL_TRACE="info",
    )
    # Not the other scenarios: UCC 1.4 hangs on an empty all-to-all, in plaintext too.
    result = cluster.job(*ucc, *ENCRYPTED, APP, "alltoall", MIB)
    assert re.search(r"Alltoall.*TL_UCP", result.output), result.output
    result.check_wire(readable=False)


def test_mpich_on_libfabric_is_stopped(key):
    prefix = UCX.parent / "mpich-ofi"
    if not prefix.is_dir():
        pytest.skip("only the conda-forge stack has an MPICH on libfabric")

    compile = [prefix / "bin/mpicc", APPS / "marker.c", "-o", "marker"]
    compile.append(f"-Wl,-rpath,{prefix}/lib")
    run(*env(MPICH_CC="gcc"), *compile).check()
    launch = [prefix / "bin/mpiexec", "-hosts", "a,b", "-n", 2]
    launch += env(MPIR_CVAR_CH4_NETMOD="ofi")
    program = [Path("marker").resolve(), "p2p", MIB]
    run(*launch, *program, watch=True).check_wire(readable=True)

    # It also links a UCX of its own, which would stop it for another reason.
    ours = env(LD_PRELOAD=":".join(f"{UCX}/lib/libuc{x}.so.0" for x in "mstp"))
    result = run(*launch, *ours, *ENCRYPTED, *program, watch=True)
    assert not result.check_stopped("did not open the crypto transport").on_wire()

    # The same with a session in the place of MPI_Init.
    compile[1] = APPS / "collectives.c"
    run(*env(MPICH_CC="gcc"), *compile).check()
    run(*launch, *ours, *ENCRYPTED, program[0]).check_stopped("did not open the crypto")
