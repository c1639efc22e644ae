"""Set-ups that are broken on purpose. Each repair is what doctor's fix says."""

import json
import re

import pytest
from harness import APP, ENCRYPTED, FAULTS, TOOL, Cluster, env, run
from manual import PREFIX, shell

KEY = ".config/ucx-crypto/key"
PRELOAD = f"export LD_PRELOAD={FAULTS} TEST_FAULT"
OVERRIDE = "openmpi-mca-params-override.conf"


def doctor(home, script):
    result = run(
        *Cluster().ssh("a", *shell(home, f"{script}; ucx-crypto doctor --json"))
    )
    report = json.loads(result.output.splitlines()[-1])
    assert result.status == (report["status"] == "FAILED")
    return report


FAULTS_AND_REPAIRS = [
    (
        "settings",
        "FAILED",
        "export UCX_CRYPTO_AUDIT=json:logs/audit",
        "No such file",
        "every rank can write",
        "mkdir logs",
    ),
    (
        "mpi",
        "FAILED",
        "ln -sf /bin/echo bin/ompi_info; ln -sf /bin/echo bin/mpichversion",
        "does not use UCX",
        "--with-ucx",
        "rm bin/ompi_info bin/mpichversion",
    ),
    (
        "key",
        "FAILED",
        f"rm {KEY}",
        "No such file",
        "ucx-crypto keygen",
        "ucx-crypto keygen",
    ),
    (
        "key",
        "FAILED",
        f"chmod 644 {KEY}",
        "other users",
        "chmod 600",
        f"chmod 600 {KEY}",
    ),
    (
        "key",
        "FAILED",
        f"echo hunter2 >{KEY}",
        "64 hex digits",
        "keygen --force",
        "ucx-crypto keygen --force",
    ),
    (
        "key",
        "FAILED",
        f"{PRELOAD}=nfs",
        "NFS",
        "UCX_CRYPTO_TRUST_FS=y",
        "export UCX_CRYPTO_TRUST_FS=y",
    ),
    (
        "ucx",
        "FAILED",
        f"{PRELOAD}=other-ucx",
        "built for UCX",
        "LD_LIBRARY_PATH",
        "unset LD_PRELOAD",
    ),
    (
        "plugin",
        "FAILED",
        f"cp {TOOL} bin",
        "cannot load",
        "Install ucx-crypto again",
        f"cp -a {PREFIX}/lib .",
    ),
    (
        "settings",
        "FAILED",
        "export UCX_CRYPTO_CYPHER=aes128gcm",
        "CYPHER",
        " CIPHER ",
        "unset UCX_CRYPTO_CYPHER; export UCX_CRYPTO_CIPHER=aes128gcm",
    ),
    (
        "settings",
        "FAILED",
        "echo UCX_CRYPTO_CIPHER=des >ucx.conf",
        "'des'",
        "aes256gcm",
        "echo UCX_CRYPTO_CIPHER=aes256gcm >ucx.conf",
    ),
    (
        "cipher",
        "FAILED",
        "export UCX_CRYPTO_LIB=sodium UCX_CRYPTO_CIPHER=aes128gcm",
        "only AES-256",
        "another library",
        "unset UCX_CRYPTO_LIB",
    ),
    (
        "links",
        "FAILED",
        "export UCX_NET_DEVICES=ib7",
        "no device",
        "Unset UCX_NET_DEVICES",
        "unset UCX_NET_DEVICES",
    ),
    (
        "links",
        "warning",
        "export UCX_CRYPTO_TLS=tcp",
        "from the wire",
        "Unset UCX_CRYPTO_TLS",
        "unset UCX_CRYPTO_TLS",
    ),
    (
        "cores",
        "warning",
        "export UCX_CRYPTO_THREADS=64",
        "64 workers",
        "Unset UCX_CRYPTO_THREADS",
        "unset UCX_CRYPTO_THREADS",
    ),
    (
        "descriptors",
        "warning",
        "ulimit -Sn 200",
        "each peer",
        "ulimit -n",
        "ulimit -Sn 1024",
    ),
    (
        "mpi",
        "FAILED",
        f"echo 'btl = tcp,self' >{OVERRIDE}; export OPAL_SYSCONFDIR=$PWD",
        "btl='tcp,self'",
        OVERRIDE,
        f": >{OVERRIDE}",
    ),
]


@pytest.mark.parametrize(
    ("check", "status", "damage", "cause", "fix", "repair"), FAULTS_AND_REPAIRS
)
def test_names_the_fault_and_its_fix(
    key, home, check, status, damage, cause, fix, repair
):
    finding = doctor(home, damage)[check]
    assert finding["status"] == status
    assert cause in finding["cause"] and fix in finding["fix"]

    report = doctor(home, f"{damage} || true; {repair}")
    assert report[check]["status"] == "ok" and report["status"] != "FAILED"


def test_locked_memory_matters_only_with_rdma(key, home):
    finding = doctor(home, f"ulimit -l 1024; {PRELOAD}=rdma")["memlock"]
    assert finding["value"] == "1 MiB" and "ulimit -l unlimited" in finding["fix"]


def test_vector_aes_left_unused(key, home):
    finding = doctor(home, "export UCX_CRYPTO_LIB=sodium")["cipher"]
    assert ("vector AES" in finding["cause"]) == (" vaes" in run("lscpu").output)


def test_a_path_stays_text(home):
    path = '/a "b"\\\tc'
    result = run(*env(UCX_CRYPTO_KEY_FILE=path), TOOL, "doctor", "--json")
    assert path in json.loads(result.output)["key"]["cause"]


def test_one_line_per_host(cluster):
    def keys(result):
        return sorted(re.findall(r"^host=(\w) .* key=(\w*)", result.output, re.M))

    same = keys(cluster.job(TOOL, "doctor", per_host=2, watch=False).check())
    audit = cluster.job(*env(UCX_CRYPTO_AUDIT="text"), *ENCRYPTED, APP, "p2p", 1)
    fingerprint = re.search(r" key=(\w+)", audit.output)[1]
    assert same == [("a", fingerprint), ("b", fingerprint)]

    other = [*env(UCX_CRYPTO_KEY_FILE="other"), TOOL, "doctor"]
    missing = cluster.job(TOOL, "doctor", second=other).check_stopped("fix=")
    assert keys(missing) == [same[0], ("b", "")]

    run(TOOL, "keygen", "other").check()
    assert len({key for _, key in keys(cluster.job(TOOL, "doctor", second=other))}) == 2
