"""The marker arrives intact and is nowhere on the wire."""

import re
from pathlib import Path

import pytest
from harness import (
    APP,
    ENCRYPTED,
    KIB,
    MIB,
    MPIRUN,
    PLAINTEXT,
    PLUGIN,
    UCX_INFO,
    env,
    run,
    ucx_release,
)

SCENARIOS = ["p2p", "coll", "rma"]
REPORT = env(UCX_CRYPTO_REPORT="y")


def by_hand(tls):
    return ["--mca", "pml", "ucx", "-x", f"UCX_TLS={tls}", "-x", f"LD_PRELOAD={PLUGIN}"]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_plaintext_control_shows_the_marker(cluster, scenario):
    cluster.job(*PLAINTEXT, APP, scenario, MIB).check_wire(readable=True)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_run(cluster, scenario):
    result = cluster.job(*ENCRYPTED, APP, scenario, 64 * MIB)
    result.check_clean().check_wire(readable=False)


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize(("tls", "size"), [("crypto,sm,self", 64), ("crypto", 4)])
def test_by_hand(cluster, scenario, tls, size):
    result = cluster.job(APP, scenario, size * MIB, options=by_hand(tls))
    result.check_clean().check_wire(readable=False)


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize(
    ("setting", "field", "value"),
    [
        ("UCX_CRYPTO_TLS=tcp", "link", "tcp"),
        ("UCX_CRYPTO_CIPHER=aes128gcm", "cipher", "aes128gcm"),
        ("UCX_CRYPTO_THREADS=2", "threads", "2"),
    ],
)
def test_settings(cluster, scenario, setting, field, value):
    result = cluster.job(*REPORT, setting, *ENCRYPTED, APP, scenario, 4 * MIB)
    result.check_wire(readable=False)
    assert [report[field] for report in result.reports] == [value, value]


@pytest.mark.parametrize("library", ["openssl", "boringssl", "sodium", "cryptopp"])
def test_hosts_may_use_different_libraries(cluster, library):
    rest = [*ENCRYPTED, APP, "p2p", 4 * MIB]
    other = [*REPORT, f"UCX_CRYPTO_LIB={library}", "UCX_CRYPTO_THREADS=1", *rest]
    result = cluster.job(*REPORT, *rest, second=other)
    result.check_clean().check_wire(readable=False)
    assert any(report["lib"].startswith(library) for report in result.reports)


def test_boringssl_beside_jemalloc(cluster):
    (jemalloc,) = Path("/usr/lib").glob("*/libjemalloc.so.2")
    settings = env(LD_PRELOAD=jemalloc, UCX_CRYPTO_LIB="boringssl")
    cluster.job(*settings, *ENCRYPTED, APP, "p2p", 1000).check_wire(readable=False)


def test_two_ranks_on_each_host(cluster):
    result = cluster.job(*ENCRYPTED, APP, "coll", MIB, per_host=2).check_clean()
    result.check_wire(readable=False, payload=8 * MIB)


def on_one_host(cluster, *command):
    return run(MPIRUN, "-H", "a:2", "-n", 2, *cluster.settings, *REPORT, *command)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_ranks_on_one_host_use_shared_memory(cluster, scenario):
    result = on_one_host(cluster, *ENCRYPTED, APP, scenario, 16 * MIB)
    assert result.payload > 16 * MIB
    assert [report["sealed"] for report in result.reports] == ["0", "0"]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_over_posix(cluster, scenario):
    settings = env(UCX_TLS="crypto", UCX_CRYPTO_TLS="posix")
    result = on_one_host(cluster, *settings, *ENCRYPTED, APP, scenario, 16 * MIB)
    assert [report["link"] for report in result.reports] == ["posix", "posix"]
    assert all(int(report["opened"]) > 16 * MIB for report in result.reports)
    assert result.check_clean().payload > 16 * MIB


@pytest.mark.parametrize("size", [8, 1000, 40000])
def test_a_burst_arrives_while_the_sender_computes(cluster, size):
    result = cluster.job(*ENCRYPTED, APP, "burst", size, watch=False, seconds=20)
    assert result.payload >= 64 * size


def test_fork_and_system_during_traffic(cluster):
    result = cluster.job(*REPORT, *ENCRYPTED, APP, "fork", MIB)
    result.check_clean().check_wire(readable=False)
    assert len(result.reports) == 2


@pytest.mark.slow
@pytest.mark.parametrize("threads", [0, 2])
def test_3_gib_in_bounded_memory(cluster, threads):
    size = 3072 * MIB
    wrapper = [*env(UCX_CRYPTO_THREADS=threads), *ENCRYPTED]
    result = cluster.job(*wrapper, APP, "one-way", size, watch=False)
    assert result.payload == size

    # Of the whole process: MPI and UCX count too.
    peaks = [int(kib) * 1024 for kib in re.findall(r"peak=(\d+)", result.output)]
    assert len(peaks) == 2
    assert all(size < peak < size + 64 * MIB for peak in peaks), peaks


def test_not_named_it_needs_no_key_and_changes_nothing(cluster, key):
    def devices(*wrapper):
        listing = run(*cluster.ssh("a", *wrapper, UCX_INFO, "-d")).check_clean().output
        return re.findall(r"(?:Memory domain|Transport|Device): \S+", listing)

    key.unlink()
    preload = env(LD_PRELOAD=PLUGIN)
    assert devices(*preload) == devices()
    assert "Transport: tcp" in devices(*preload)

    # Both with Open MPI's own choice of transport and with UCX.
    for wrapper in ([], PLAINTEXT):
        result = cluster.job(*wrapper, *preload, APP, "p2p", MIB)
        result.check_wire(readable=True)
        assert "ucx-crypto" not in result.output


@pytest.mark.parametrize("ranks_per_host", [1, 64])
def test_rendezvous_starts_near_256_kib(cluster, ranks_per_host):
    if ucx_release() < (1, 17):
        pytest.skip("this UCX does not ask the transport for estimates")

    settings = env(UCX_PROTO_INFO="y", UCX_NUM_PPN=ranks_per_host)
    output = cluster.job(*settings, *ENCRYPTED, APP, "p2p", MIB).check().output
    starts = re.findall(r"(\w+)\.\.inf \| \(\?\) rendezvous.*crypto/eth0", output)
    assert starts and not re.search(r"inf \|.*eager.*crypto/eth0", output), output
    assert all(s == "256K" or 128 * KIB < int(s) < MIB for s in starts), starts


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_found_on_ucx_plugin_path(cluster, scenario):
    if ucx_release() < (1, 22):
        pytest.skip("UCX looks for plugins from release 1.22")

    choices = "pml=ucx osc=ucx,sm btl=self pml_ucx_tls=crypto pml_ucx_devices=any"
    settings = env(UCX_PLUGIN_PATH=PLUGIN.parent, UCX_TLS="crypto,sm,self")
    settings += [f"OMPI_MCA_{choice}" for choice in choices.split()]
    result = cluster.job(*settings, APP, scenario, 4 * MIB)
    result.check_clean().check_wire(readable=False)
