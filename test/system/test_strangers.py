"""Others connect to a running job's port. All of it stays inside the test bed."""

import contextlib
import random
import re
import resource
import socket

import pytest
from harness import APP, ENCRYPTED, Process, env, run

PORT = 24000
HOST_A = ("10.77.0.1", PORT)


def talk(data):
    with socket.create_connection(HOST_A, 10) as stranger, contextlib.suppress(OSError):
        stranger.sendall(data)
        stranger.shutdown(socket.SHUT_WR)
        while stranger.recv(4096):
            pass


@contextlib.contextmanager
def running_job(cluster, home, *wrapper):
    settings = env(
        UCX_TCP_PORT_RANGE=PORT, UCX_NET_DEVICES="eth0", UCX_CRYPTO_REPORT="y"
    )
    line = cluster.mpirun(*wrapper, *settings, *ENCRYPTED, APP, "loop", 10000)
    with Process(*line) as job:
        job.expect("connected", 2)
        yield job
        (home / "stop").touch()
        assert job.wait(30).payload > 0


def test_garbage_does_not_disturb_a_job(cluster, home):
    generator = random.Random(1)
    with running_job(cluster, home) as job:
        for data in (
            b"",
            b"GET / HTTP/1.0\r\n\r\n",
            b"\xff\xff\x3f",
            b"\x16\x03\x01\x02\x00",
        ):
            talk(data)
        for _ in range(200):
            body = generator.randbytes(generator.randrange(600))
            header = generator.randrange(5) << 20 | len(body)
            talk(header.to_bytes(3, "little") + body)

    result = job.wait().check_clean()
    assert max(int(report["rejected"]) for report in result.reports) >= 200


def test_idle_connections_take_few_descriptors(cluster, home):
    count = 2000
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < count + 100:
        pytest.skip("this process may not open enough sockets")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count + 100), hard))

    with (
        running_job(cluster, home, "prlimit", "--nofile=256") as job,
        contextlib.ExitStack() as stack,
    ):
        for _ in range(count):
            stack.enter_context(socket.create_connection(HOST_A, 10))
        talk(b"\xff\xff\xff")  # by now it has accepted them all
        for pid in re.findall(r"connected (\d+)", job.output):
            assert len(run("ls", f"/proc/{pid}/fd").check().output.split()) < 100
    job.wait().check_clean()


def test_a_stranger_cannot_stop_a_job_that_has_no_descriptor_left(cluster, home):
    with running_job(cluster, home) as job:
        pids = re.findall(r"connected (\d+)", job.output)
        limits = [resource.prlimit(int(pid), resource.RLIMIT_NOFILE) for pid in pids]
        for pid, (_, hard) in zip(pids, limits, strict=True):
            used = {int(fd) for fd in run("ls", f"/proc/{pid}/fd").output.split()}
            lowest_free = min(set(range(len(used) + 1)) - used)
            resource.prlimit(int(pid), resource.RLIMIT_NOFILE, (lowest_free, hard))
        with socket.create_connection(HOST_A, 10):
            job.expect("ulimit -n")
        for pid, limit in zip(pids, limits, strict=True):
            resource.prlimit(int(pid), resource.RLIMIT_NOFILE, limit)


def test_a_lost_syn_while_both_sides_dial(cluster, home):
    """The side with the lower id turns the other away until its own SYN arrives."""
    settings = env(UCX_TCP_PORT_RANGE=PORT, UCX_NET_DEVICES="eth0")
    rule = f"""
        table ip lossy {{ chain out {{ type filter hook output priority 0;
            tcp dport {PORT} tcp flags syn numgen inc mod 1000 < 1 drop; }}; }}"""
    for host in ("a", "b") * 3:
        (home / "rules").write_text(rule)
        run("ssh", host, "nft -f rules").check()
        try:
            result = cluster.job(
                *settings, *ENCRYPTED, APP, "alltoall", 100, watch=False
            )
        finally:
            run("ssh", host, "nft delete table ip lossy").check()
        assert result.check_clean().payload > 0
