"""What a job leaves for an auditor."""

import json
import re
import socket

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand
from harness import APP, ENCRYPTED, MIB, TOOL, UCX_INFO, Process, env, fault, run

START_UCX = [*ENCRYPTED, UCX_INFO, "-p", "-u", "t"]


def derive(key, label, length):
    return (
        HKDFExpand(SHA256(), length, label).derive(bytes.fromhex(key.read_text())).hex()
    )


def records(home):
    return [json.loads(line) for line in (home / "my log").read_text().splitlines()]


def test_records_of_a_job(cluster, home, key):
    job = 'x"\n y=\\'
    settings = env(
        UCX_CRYPTO_AUDIT=" JSON: my log\r", UCX_CRYPTO_REKEY="1m", PBS_JOBID=job
    )
    payload = cluster.job(*settings, *ENCRYPTED, APP, "fork", MIB).payload

    found = {
        (each["event"], each["host"], each["rank"]): each for each in records(home)
    }
    assert len(records(home)) == len(found) == 4
    for each in found.values():
        assert each["key"] == derive(key, b"ucx-crypto fingerprint", 8)
        assert (each["job"], each["user"], each["cipher"]) == (job, "root", "aes256gcm")

    a, b = found["exit", "a", "0"], found["exit", "b", "1"]
    assert found["start", "a", "0"]["sealed"] == 0
    assert payload < a["opened"] <= b["sealed"] < 1.1 * payload
    assert 0 < a["records_opened"] <= b["records_sealed"]
    assert a["handshakes"] >= a["peers"] == 1 and a["rejected"] == 0
    assert a["rekeys"] >= 2 * payload // MIB


def test_record_of_a_failure(cluster, home):
    command = [*env(UCX_CRYPTO_AUDIT="json:my log"), *ENCRYPTED, APP, "loop", 100]
    with Process(*cluster.mpirun(*command, second=[*fault("flip"), *command])) as job:
        job.expect("connected", 2)
        (home / "damage").touch()
        job.wait().check_stopped()
    ends = {each["host"]: (each["event"], each["rejected"]) for each in records(home)}
    assert ends["a"] == ("failure", 1)


def test_syslog(key, home):
    """With a /dev of its own, whose log is this test's socket."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as log:
        log.bind("log")
        log.settimeout(10)
        script = 'mount -t tmpfs none /dev; mkdir /dev/shm; ln -s "$PWD/log" /dev; "$@"'
        command = [*env(UCX_CRYPTO_AUDIT="syslog"), *START_UCX]
        run("unshare", "--mount", "sh", "-ec", script, "-", *command).check()
        for event in (b"start", b"exit"):
            assert re.match(rb"<14>.*ucx-crypto: .* event=" + event, log.recv(4096))


def test_a_process_that_cannot_write_its_record_stops(key):
    output = run(*env(UCX_CRYPTO_AUDIT="text:/dev/full"), *START_UCX).output
    assert "No space left" in output and "crypto/lo" not in output


def test_info_log(cluster):
    result = cluster.job(*env(UCX_LOG_LEVEL="info"), *ENCRYPTED, APP, "p2p", 1).check()
    for line in (
        r"with the key \w{16}",
        "eth0 carries ciphertext over sock",
        r"rank 1\) is open",
    ):
        assert re.search(line, result.output)


def test_derived_keys(key, home):
    def keygen(purpose):
        with key.open() as secret:
            return run(TOOL, "keygen", "--derive", purpose, "job", stdin=secret)

    keygen("x" * 201).check_stopped("at most 200")
    keygen("job 7").check()
    assert (home / "job").read_text() == derive(
        key, b"ucx-crypto key for job 7", 32
    ) + "\n"
