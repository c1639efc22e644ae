"""Others connect to a running job's port. All of it stays inside the test bed."""

import contextlib
import os
import random
import re
import resource
import socket
import ssl
import struct
import time
from collections import defaultdict

import pytest
from harness import APP, ENCRYPTED, MARKER, MIB, PLAINTEXT, Process, env, run
from packets import tcp_segments

PORT = 24000
HOST_A = ("10.77.0.1", PORT)
RESET = struct.pack("ii", 1, 0)


def talk(data):
    with socket.create_connection(HOST_A, 10) as stranger, contextlib.suppress(OSError):
        stranger.sendall(data)
        stranger.shutdown(socket.SHUT_WR)
        while stranger.recv(4096):
            pass


@contextlib.contextmanager
def running_job(cluster, home, *wrapper, scenario="loop"):
    settings = env(
        UCX_TCP_PORT_RANGE=PORT, UCX_NET_DEVICES="eth0", UCX_CRYPTO_REPORT="y"
    )
    line = cluster.mpirun(*wrapper, *settings, *ENCRYPTED, APP, scenario, 10000)
    with Process(*line) as job:
        job.expect("connected" if scenario == "loop" else "started", 2)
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


def plaintext_ucx_bytes(cluster):
    """What UCX's own tcp sends when it connects."""
    wire = cluster.job(*PLAINTEXT, APP, "one-way", 1000).check().wire
    streams = defaultdict(bytes)
    for source, destination, _, data in tcp_segments(wire):
        if "10.77.0.254" not in (source[0], destination[0]):
            streams[source, destination] += data
    assert any(MARKER in stream for stream in streams.values())
    return streams.values()


def test_scans_and_other_protocols(cluster, home):
    others = plaintext_ucx_bytes(cluster)
    with running_job(cluster, home) as job:
        for port in range(PORT - 500, PORT + 500):
            with socket.socket() as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET)
                probe.connect_ex((HOST_A[0], port))
        with socket.create_connection(HOST_A, 10) as plain, pytest.raises(OSError):
            ssl.create_default_context().wrap_socket(plain, server_hostname="a")
        for data in others:
            talk(data)
    job.wait().check_clean()


@pytest.mark.parametrize("descriptors", [256, 4096])
def test_job_connects_through_a_crowd(cluster, home, descriptors):
    """Of 5,000 connections, half stay silent and half drip the longest hello."""
    count = 5000
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < count + 100:
        pytest.skip("this process may not open enough sockets")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count + 100), hard))

    limits = ["prlimit", f"--nofile={descriptors}", f"--data={128 * MIB}"]
    wrapper = [*limits, *env(UCX_LOG_LEVEL="diag")]
    start = time.monotonic()
    with (
        running_job(cluster, home, *wrapper, scenario="late") as job,
        contextlib.ExitStack() as stack,
    ):
        crowd = []
        for number in range(count):
            crowd.append(stack.enter_context(socket.create_connection(HOST_A, 10)))
            if number % 2:
                with contextlib.suppress(OSError):
                    crowd[-1].send(b"\xfd\x1f\x10")
            if number == count // 2:
                (home / "go").touch()
        for stranger in crowd[1::2] * 5:
            with contextlib.suppress(OSError):
                stranger.send(b"x")

        job.expect("connected", 2)
        for _ in range(100):
            talk(b"\xff\xff\xff")  # by now it has accepted them all
        for pid in re.findall(r"connected (\d+)", job.output):
            assert len(os.listdir(f"/proc/{pid}/fd")) < 70 + min(256, descriptors / 8)

    complaints = job.wait().check_clean().output.count("turned away")
    assert 1 <= complaints <= 1 + (time.monotonic() - start) / 10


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
