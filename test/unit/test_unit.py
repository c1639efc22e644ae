"""Runs the GoogleTest programs, under each sanitizer and with each link."""

import re
from pathlib import Path

import cryptography_vectors
import pytest
from harness import BUILD, MIB, built, env, run, run_unit_tests

DEVICES = {"sock": "lo", "tcp": "lo", "posix": "memory"}


@pytest.mark.parametrize("build", ["main", "address"])
def test_channel(build):
    vectors = Path(cryptography_vectors.__file__).parent / "ciphers/AES/GCM"
    program = built(build) / "test/unit/channel"
    settings = env(NIST_GCM_VECTORS=vectors, TEST_MODULES=BUILD / build / ".libs")
    result = run(*settings, "setarch", "-R", program).check()
    # BoringSSL cannot be loaded under a sanitizer.
    for library in ["openssl", "sodium", "cryptopp"] + ["boringssl"] * (
        build == "main"
    ):
        assert f"OK ] Each/Aead.PassesNistVectors/{library}" in result.output


@pytest.mark.parametrize(
    ("build", "link", "threads", "library", "slots"),
    [
        *(("main", "sock", threads, "auto", 32) for threads in (0, 2)),
        *(("main", "posix", threads, "auto", 32) for threads in (0, 2)),
        *(("main", "sock", threads, "openssl", 32) for threads in (0, 1, 3)),
        *(("main", "posix", threads, "openssl", 2) for threads in range(5)),
        ("main", "tcp", 0, "auto", 32),
        ("main", "tcp", 1, "openssl", 32),
        *(("address", link, 0, "openssl", 1) for link in DEVICES),
        *(("address", link, 4, "openssl", 3) for link in ("sock", "posix")),
        *(("thread", "sock", threads, "openssl", 32) for threads in (0, 1, 4)),
        *(("thread", "posix", threads, "openssl", 2) for threads in (2, 3)),
    ],
)
def test_transport(key, build, link, threads, library, slots):
    run_unit_tests(
        list,
        build,
        TEST_DEVICE=DEVICES[link],
        TEST_STEPS=1500 if build == "main" else 300,
        UCX_CRYPTO_TLS=link,
        UCX_CRYPTO_THREADS=threads,
        UCX_CRYPTO_LIB=library,
        UCX_CRYPTO_STAGING_SLOTS=slots,
        UCX_CRYPTO_REKEY="1m",
        UCX_CRYPTO_CIPHER="aes128gcm" if threads == 3 else "aes256gcm",
    )


@pytest.mark.parametrize(
    ("build", "link", "threads"),
    [("main", "sock", 0), ("main", "sock", 2), ("address", "sock", 1)],
)
def test_ucp(key, build, link, threads):
    settings = {"UCX_NET_DEVICES": "lo", "UCX_KEEPALIVE_INTERVAL": "100ms"}
    settings |= {"UCX_CRYPTO_TLS": link, "UCX_CRYPTO_THREADS": threads}
    result = run_unit_tests(
        list, build, program="ucp", UCX_CRYPTO_REPORT="y", **settings
    )
    assert int(result.reports[-1]["sealed"]) > 100 * MIB


def test_scale(key):
    settings = {
        "UCX_CRYPTO_THREADS": 0,
        "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",
    }
    result = run_unit_tests(list, "main", program="scale", **settings)
    assert "out of file descriptors" in result.output and "ulimit -n" in result.output


@pytest.mark.parametrize("link", ["sock", "posix"])
@pytest.mark.parametrize(("build", "cases"), [("main", 10000), ("address", 700)])
def test_tampering(key, build, link, cases):
    settings = {"UCX_CRYPTO_TLS": link, "TEST_DEVICE": DEVICES[link]}
    settings |= {"UCX_CRYPTO_ON_ERROR": "report", "UCX_LOG_LEVEL": "fatal"}
    result = run_unit_tests(list, build, program="tamper", TEST_CASES=cases, **settings)
    assert sum(map(int, re.findall(r"cases: (\d+)", result.output))) > cases + 2000
