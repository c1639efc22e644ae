"""Each allocation, thread start and cipher call of the plugin's fails in turn."""

import re

import pytest
from harness import APP, ENCRYPTED, FAULTS, MIB, PLUGIN, env

pytestmark = pytest.mark.slow

OPENSSL = env(UCX_CRYPTO_LIB="openssl", UCX_CRYPTO_REKEY="1m", UCX_CRYPTO_THREADS=1)
VARIANTS = [OPENSSL, env(UCX_CRYPTO_THREADS=1), [*OPENSSL, "UCX_CRYPTO_TLS=tcp"]]


def test_every_place_fails_cleanly(cluster, home, monkeypatch):
    monkeypatch.setenv("OMPI_MCA_odls_base_sigkill_timeout", "0")
    (home / "places").mkdir()
    library = FAULTS.with_name("libfailing.so")
    failing = env(UCX_TLS="crypto", LD_PRELOAD=f"{PLUGIN}:{library}")
    failing += ["UCX_MEM_MMAP_HOOK_MODE=none", "UCX_CRYPTO_AUDIT=text"]  # to reach more
    problems = []

    for settings in VARIANTS:
        send = [*settings, "UCX_NET_DEVICES=eth0", APP, "one-way", 3 * MIB]
        pair = [[*failing, *send], [*ENCRYPTED, *send]]
        for first, second in (pair, pair[::-1]):
            while True:
                result = cluster.job(*first, second=second, seconds=20)
                assert not result.on_wire()
                result.wire.unlink()
                if "failing places/" not in result.output:
                    result.check()
                    break

                crashed = re.search(r"(?i)signal (6|11)|is wrong|Assert", result.output)
                explained = re.search(r"ucx-crypto: |UCX +ERROR", result.output)
                if crashed or not (explained or "ok payload" in result.output):
                    problems.append(result.output)

    assert not problems, "\n=====\n".join(problems)
    failed = {path.name.split("-")[0] for path in (home / "places").iterdir()}
    assert failed >= {"malloc", "mmap", "pthread_create", "EVP_CipherUpdate", "SSL_new"}
