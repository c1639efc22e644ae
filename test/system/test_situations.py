"""Situations in which people report trouble with UCX's own TCP."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import (
    APP,
    BED,
    ENCRYPTED,
    MIB,
    MPIRUN,
    SITUATIONS,
    TOOL,
    Cluster,
    Process,
    env,
    mpich,
    run,
)


@pytest.fixture(scope="module", autouse=True)
def late_job(tmp_path_factory):
    """It mostly sleeps, so it runs beside the other tests, in its own test bed."""
    key = tmp_path_factory.mktemp("late") / "key"
    run(TOOL, "keygen", key).check()
    cluster = Cluster(*"abcd", UCX_CRYPTO_KEY_FILE=key)
    with Process(BED, *cluster.mpirun(*ENCRYPTED, SITUATIONS, "late", MIB)) as job:
        yield job


def test_eight_threads(cluster):
    result = cluster.job(*ENCRYPTED, SITUATIONS, "threads", 2 * MIB)
    result.check_clean().check_wire(readable=False)


def test_eight_threads_in_mpich(key):
    mpich(SITUATIONS, "threads", 2 * MIB).check_clean().check_wire(readable=False)


def test_locks_and_large_accumulates(cluster):
    result = cluster.job(*ENCRYPTED, SITUATIONS, "locks", 16 * MIB)
    result.check_clean().check_wire(readable=False)


def test_locks_and_large_accumulates_in_mpich(key):
    mpich(SITUATIONS, "locks", 16 * MIB).check_clean().check_wire(readable=False)


def test_mpich_finalizes_while_a_rank_still_polls(key):
    for _ in range(3):
        assert mpich(SITUATIONS, "polls-longer", 1000).check_clean().payload == 1000


def test_a_gibibyte_each_way_at_once(cluster):
    result = cluster.job(*ENCRYPTED, SITUATIONS, "both-ways", 1024 * MIB, watch=False)
    assert result.check_clean().payload == 1024 * MIB


def test_children_on_two_other_hosts(cluster):
    line = [MPIRUN, "--mca", "mpi_yield_when_idle", 1, "-H", "a,b,c,d", "-n", 2]
    line += [*cluster.settings, *env(SPAWN_TOOL=TOOL), *ENCRYPTED, SITUATIONS, "parent"]
    result = run(*line, watch=True)
    if "PRTE has lost communication" in result.output:
        pytest.skip(
            "Open MPI 5's daemon died, as it can on a busy host in plaintext too"
        )
    result.check_clean()
    assert "child on c" in result.output and "child on d" in result.output
    result.check_wire(readable=False, payload=4 * MIB)


def test_64_ranks_connect_at_once(key):
    wrapper = [*env(UCX_CRYPTO_REPORT="y"), *ENCRYPTED]
    result = Cluster(*"abcd").job(
        *wrapper, APP, "alltoall", 4096, per_host=16, seconds=600
    )
    result.check_clean().check_wire(readable=False, payload=64 * 48 * 4096)
    assert [report["peers"] for report in result.reports] == ["48"] * 64


@pytest.mark.slow
def test_200_jobs_in_a_row(cluster):
    def job(_):
        result = cluster.job(*ENCRYPTED, APP, "alltoall", 100, watch=False, seconds=60)
        return result.check_clean().payload > 0 and "ucx-crypto" not in result.output

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(job, range(200)))


@pytest.mark.slow
def test_a_rank_that_is_two_minutes_late(late_job):
    assert late_job.wait(300).check_clean().payload == MIB
