"""Where keys may be, and what happens when they change."""

import re
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand
from harness import APP, ENCRYPTED, PLUGIN, TOOL, UCX_INFO, Process, env, fault, run

JOB = [*env(UCX_CRYPTO_AUDIT="text"), *ENCRYPTED, APP]


def writable_memory(pid):
    """Yields each region, and whether a core dump would hold it."""
    pattern = r"^(\w+)-(\w+) rw-p .*?^VmFlags:(.*?)$"
    smaps = Path(f"/proc/{pid}/smaps").read_text()
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end, flags in re.findall(pattern, smaps, re.M | re.S):
            memory.seek(int(start, 16))
            yield memory.read(int(end, 16) - int(start, 16)), " dd" not in flags


def test_keys_stay_out_of_core_dumps(cluster, home, key):
    if "ipsecmb" not in run(*JOB[:-1], UCX_INFO, "-p", "-u", "t").output:
        pytest.skip("OpenSSL keeps its expanded keys in memory of its own")

    with Process(*cluster.mpirun(*fault("reveal"), *JOB, "wait", 1000)) as job:
        job.expect("connected", 2)
        exported = (home / "secrets").read_bytes()[-64:]
        secrets = [bytes.fromhex(key.read_text())]
        for secret in (exported[:32], exported[32:]):
            epoch = HKDFExpand(SHA256(), 76, b"ucx-crypto epoch").derive(secret)
            secrets += [epoch[:32], epoch[32:64]]

        for pid in re.findall(r"connected (\d+)", job.output):
            regions = list(writable_memory(pid))
            places = [
                {dumped for data, dumped in regions if s in data} for s in secrets
            ]
            assert places == [{False}] * len(secrets)
            assert not any(key.read_bytes()[:64] in data for data, _ in regions)


def fingerprints(result):
    return set(re.findall(r" key=(\w+)", result.check_clean().output))


def test_a_running_job_keeps_its_key(cluster, home, key):
    """Even for the connections that it makes after the file has changed."""
    with Process(*cluster.mpirun(*JOB, "late", 1000)) as job:
        job.expect("started", 2)
        run(TOOL, "keygen", "--force").check()
        (home / "stop").touch()
        (home / "go").touch()
        old = fingerprints(job.wait())

    new = fingerprints(cluster.job(*JOB, "p2p", 1000, watch=False))
    assert len(old) == len(new) == 1 and old != new


@pytest.mark.parametrize("path", [PLUGIN, TOOL], ids=["plugin", "command"])
def test_hardening(path):
    listing = run("readelf", "-W", "--segments", "--dynamic", "--dyn-syms", path).output
    for mark in (
        "GNU_RELRO",
        "BIND_NOW",
        "__stack_chk_fail",
        "__snprintf_chk",
        "DYN (",
    ):
        assert mark in listing
    assert re.search(r"GNU_STACK .* RW  ", listing)
