"""Programs that others wrote, unchanged."""

import shutil

import pytest
from harness import APP, ENCRYPTED, MIB, TOP, check_perftest, env, mpich


@pytest.mark.parametrize(
    ("test", "size"),
    [
        *((f"tag_{kind}", size) for kind in ("lat", "bw") for size in (8, MIB)),
        *((f"ucp_am_{kind}", size) for kind in ("lat", "bw") for size in (8, MIB)),
        *((test, size) for test in ("ucp_put_bw", "ucp_get") for size in (8, MIB)),
        *((test, 8) for test in ("ucp_put_lat", "ucp_add", "ucp_fadd", "ucp_cswap")),
        ("stream_bw", 100000),
    ],
)
def test_perftest_ucp(cluster, test, size):
    check_perftest(cluster, ENCRYPTED, ["-t", test], size, 100)


@pytest.mark.parametrize("test", ["am_lat", "am_bw"])
@pytest.mark.parametrize("layout", ["short", "shortiov", "bcopy", "zcopy"])
def test_perftest_uct(cluster, test, layout):
    arguments = ["-t", test, "-x", "crypto", "-d", "eth0", "-D", layout]
    check_perftest(cluster, ENCRYPTED, arguments, 1000, 1000)


def test_hpcc_passes_its_own_checks(cluster, home):
    shutil.copy(TOP / "bench/hpccinf.txt", home)
    wrapper = [*env(UCX_CRYPTO_REPORT="y"), *ENCRYPTED]
    result = cluster.job(*wrapper, "hpcc", watch=False, seconds=300).check_clean()
    summary = (home / "hpccoutf.txt").read_text()
    for line in (
        "Success=1",
        "CommWorldProcs=2",
        "HPL_N=1000",
        "MPIRandomAccess_Errors=0",
    ):
        assert f"\n{line}\n" in summary
    assert "FAILED" not in summary
    assert [int(report["sealed"]) > 10 * MIB for report in result.reports] == [True] * 2


@pytest.mark.parametrize("scenario", ["p2p", "coll", "rma"])
def test_mpich(key, scenario):
    mpich(APP, scenario, 8 * MIB).check_clean().check_wire(readable=False)
