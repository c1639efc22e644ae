"""The uct link over RDMA. Only the guests' wire can be captured."""

import re

import pytest
from harness import (
    APP,
    ENCRYPTED,
    MIB,
    PLAINTEXT,
    check_perftest,
    env,
    fault,
    run_unit_tests,
)
from packets import rdma_bytes

SECONDS = 600
VERBS = r"rc_verbs|rc_mlx5|dc_mlx5|srd"
PLAINTEXT_RC = [*PLAINTEXT, "UCX_TLS=rc,sm,self", "UCX_RNDV_THRESH=8k"]
PLAINTEXT_RC += ["UCX_RNDV_SCHEME=get_zcopy"]  # or it may do without RDMA

workers = pytest.mark.parametrize("threads", [0, 2])


def encrypted(threads):
    return [*env(UCX_CRYPTO_REPORT="y", UCX_CRYPTO_THREADS=threads), *ENCRYPTED]


def check_job(cluster, result, rdma_at_least, readable=False):
    assert result.payload > 0
    assert readable or result.reports
    for report in result.reports:
        assert re.search(VERBS, report["link"]), report
        assert report["rejected"] == "0"
    if cluster.watched:
        assert rdma_bytes(result.wire) >= rdma_at_least
        result.check_wire(readable)


def test_plaintext_control_shows_the_marker(cluster):
    result = cluster.job(*PLAINTEXT_RC, APP, "one-way", 4 * MIB, seconds=SECONDS)
    check_job(cluster, result, 4 * MIB, readable=True)


@workers
@pytest.mark.parametrize("scenario", ["p2p", "coll", "rma"])
def test_marker(cluster, scenario, threads):
    result = cluster.job(*encrypted(threads), APP, scenario, 2 * MIB, seconds=SECONDS)
    check_job(cluster, result.check_clean(), result.payload)


@workers
def test_all_of_a_large_message_moves_by_rdma(cluster, threads):
    result = cluster.job(*encrypted(threads), APP, "one-way", 16 * MIB, seconds=SECONDS)
    check_job(cluster, result.check_clean(), 16 * MIB)


@workers
@pytest.mark.parametrize("slots", [32, 2])
def test_all_to_all_of_four_ranks(cluster, threads, slots):
    """Twice, 8 of the 16 blocks cross the wire. Two slots cannot hold them all."""
    command = [*env(UCX_CRYPTO_STAGING_SLOTS=slots), *encrypted(threads)]
    result = cluster.job(*command, APP, "alltoall", MIB, per_host=2, seconds=SECONDS)
    crossing = 2 * 8 * MIB
    check_job(cluster, result.check_clean(), 0.99 * crossing if slots == 32 else MIB)


@workers
@pytest.mark.parametrize(
    ("test", "size"),
    [
        ("tag_lat", 8),
        ("tag_bw", MIB),
        ("ucp_put_bw", MIB),
        ("ucp_get", MIB),
        ("ucp_fadd", 8),
    ],
)
def test_perftest_ucp(cluster, test, size, threads):
    reports = check_perftest(cluster, encrypted(threads), ["-t", test], size, 10)
    assert re.search(VERBS, reports[0]["link"])


@workers
@pytest.mark.parametrize(
    ("test", "layout", "size"), [("am_lat", "short", 8), ("am_bw", "zcopy", 65536)]
)
def test_perftest_uct(cluster, fabric, test, layout, size, threads):
    arguments = [
        "-t",
        test,
        "-x",
        "crypto",
        "-d",
        fabric[1].split(",")[0],
        "-D",
        layout,
    ]
    check_perftest(cluster, encrypted(threads), arguments, size, 50)


@workers
def test_unit_tests(cluster, threads):
    run_unit_tests(
        lambda command: cluster.ssh(cluster.hosts[0], *command),
        "main",
        TEST_STEPS=100,
        UCX_CRYPTO_TLS="dc_mlx5,rc_mlx5,rc_verbs,srd",
        UCX_CRYPTO_THREADS=threads,
        UCX_CRYPTO_STAGING_SLOTS=3,
        UCX_CRYPTO_REKEY="1m",
    )


def watch_registration(cluster, *command):
    result = cluster.job(*fault("registration"), *command, watch=False, seconds=SECONDS)
    lines = re.findall(r"registration: (.*)", result.check().output)
    assert len(lines) == 2, result.output
    return [{k: int(v) for k, v in re.findall(r"(\w+)=(\d+)", line)} for line in lines]


def test_plaintext_control_registers_the_marker(cluster):
    counts = watch_registration(cluster, *PLAINTEXT_RC, APP, "one-way", MIB)
    assert any(count["markers_found"] > 0 for count in counts)


@pytest.mark.parametrize(("scenario", "threads"), [("p2p", 0), ("rma", 2)])
def test_no_secret_is_in_registered_memory(cluster, scenario, threads):
    command = [*env(UCX_CRYPTO_REKEY="1m"), *encrypted(threads), APP, scenario, MIB]
    for count in watch_registration(cluster, *command):
        assert count["searches"] > count["keys"] > 8
        assert (count["markers_found"], count["keys_found"]) == (0, 0)


def test_rc_with_no_device_to_wire_it_up(cluster, fabric):
    settings = env(
        UCX_NET_DEVICES=fabric[1].split(",")[0], UCX_CRYPTO_TLS="rc_verbs,sock"
    )
    result = cluster.job(*settings, *ENCRYPTED, APP, "p2p", 1000, seconds=SECONDS)
    result.check_stopped("Add an Ethernet or IPoIB device", "UCX_NET_DEVICES")


def test_ud_when_named(cluster):
    command = [*env(UCX_CRYPTO_TLS="ud_verbs"), *encrypted(0), APP, "p2p", 100000]
    result = cluster.job(*command, seconds=SECONDS)
    assert [report["link"] for report in result.reports] == ["ud_verbs"] * 2
    if cluster.watched:
        result.check_wire(readable=False)


@pytest.mark.parametrize("manager", ["rdmacm", "tcp"])
def test_ucp_with_a_listener(cluster, manager):
    if not cluster.watched:
        pytest.skip("only the guests' addresses are known")

    result = run_unit_tests(
        lambda command: cluster.ssh(cluster.hosts[0], *command),
        "main",
        "--gtest_filter=Sizes/*/2"
        if manager == "rdmacm"
        else "--gtest_filter=*AndServer/2",
        program="ucp",
        TEST_ADDRESS="10.77.0.11",
        UCX_SOCKADDR_TLS_PRIORITY=manager,
        UCX_CRYPTO_REPORT="y",
    )
    assert re.search(VERBS, result.reports[0]["link"])
