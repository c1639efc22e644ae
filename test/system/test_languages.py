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
    result = cluster.job(*ucc, *ENCRYPTED, APP, "coll", MIB)
    assert re.search(r"(?i)allreduce.*TL_UCP", result.output), result.output
    result.check_wire(readable=False)


def test_mpich_on_libfabric_is_stopped(key):
    prefix = UCX.parent / "mpich-ofi"
    if not prefix.is_dir():
        pytest.skip("only the conda-forge stack has an MPICH on libfabric")

    compile = [prefix / "bin/mpicc", APPS / "marker.c", "-o", "marker"]
    run(*env(MPICH_CC="gcc"), *compile).check()
    launch = [prefix / "bin/mpiexec", "-hosts", "a,b", "-n", 2]
    program = [Path("marker").resolve(), "p2p", MIB]
    run(*launch, *program, watch=True).check_wire(readable=True)
    result = run(*launch, *ENCRYPTED, *program, watch=True)
    assert not result.check_stopped("did not open the crypto transport").on_wire()
