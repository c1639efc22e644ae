"""Where the benchmark runs: two hosts, their key, and the test bed's links."""

import contextlib
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(os.environ["TEST_BUILD"])
UCX = Path(os.environ["TEST_UCX"])
TOOL = BUILD / "install/bin/ucx-crypto"
TIMEOUT = 1800


def capture(command: Sequence[object], text: str = "", cwd: str | None = None) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, input=text, cwd=cwd, capture_output=True, text=True, timeout=TIMEOUT
    )
    if done.returncode != 0:
        sys.exit(f"{shlex.join(words)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def ssh(host: str, *command: object) -> list[str]:
    return ["ssh", "--", host, shlex.join(map(str, command))]


@dataclass
class Site:
    """Two hosts, with a throw-away key on each."""

    hosts: list[str]
    key: str
    is_test_bed: bool

    @classmethod
    @contextlib.contextmanager
    def open(cls, hosts: list[str] | None) -> Iterator["Site"]:
        key = f"/dev/shm/ucx-crypto-bench-{os.getuid()}-{os.getpid()}"
        site = cls(hosts or ["a", "b"], key, hosts is None)
        holders = hosts or site.three().hosts
        capture([TOOL, "keygen", "--hosts", ",".join(holders), key])
        try:
            yield site
        finally:
            for host in holders:
                capture(ssh(host, "rm", key))

    def three(self) -> "Site":
        """On the test bed only."""
        return Site(["a", "b", "c"], self.key, True)

    def spare(self) -> "Site":
        """The test bed's other pair: on the same two CPUs, and never shaped."""
        return Site(["c", "d"], self.key, True) if self.is_test_bed else self

    def one_machine(self) -> "Site":
        """A pair with no wire between them, so that TCP's work sets the pace."""
        return (
            self.spare()
            if self.is_test_bed
            else Site(self.hosts[:1] * 2, self.key, False)
        )

    @contextlib.contextmanager
    def shaped(self, gigabits: int | None) -> Iterator[None]:
        hosts = self.hosts if gigabits else []
        root = ["dev", "eth0", "root"]
        burst = "128kb" if gigabits == 1 else "2mb"
        bucket = ["tbf", "rate", f"{gigabits}gbit", "burst", burst, "latency", "10ms"]
        for host in hosts:
            capture(ssh(host, "tc", "qdisc", "add", *root, *bucket))
        try:
            yield
        finally:
            for host in hosts:
                capture(ssh(host, "tc", "qdisc", "del", *root))

    @contextlib.contextmanager
    def tunnel(self) -> Iterator[None]:
        """Joins the hosts by wireguard-go, as the device wg0."""
        secrets = [capture(["wg", "genkey"]) for _ in self.hosts]
        cpus = ",".join(map(str, os.sched_getaffinity(0)))
        with contextlib.ExitStack() as stack:
            for i, host in enumerate(self.hosts):
                peer, public = (
                    self.hosts[1 - i],
                    capture(["wg", "pubkey"], secrets[1 - i]),
                )
                # Its control socket is under /run, which the hosts share.
                capture(ssh(host, "mkdir", "-p", "/run/wireguard"))
                capture(ssh(host, "mount", "-t", "tmpfs", "tmpfs", "/run/wireguard"))
                stack.callback(capture, ssh(host, "umount", "/run/wireguard"))
                daemon = ssh(
                    host, "exec", "taskset", "-c", cpus, "wireguard-go", "-f", "wg0"
                )
                quiet = subprocess.DEVNULL
                process = subprocess.Popen(daemon, stdout=quiet, stderr=quiet)
                stack.callback(process.wait)
                stack.callback(process.terminate)
                while not capture(ssh(host, "ls", "/run/wireguard")):
                    if process.poll() is not None:
                        sys.exit("wireguard-go did not start")
                    time.sleep(0.02)

                settings = (
                    f"[Interface]\nPrivateKey={secrets[i]}ListenPort=51820\n[Peer]\n"
                    f"PublicKey={public}Endpoint={peer}:51820\nAllowedIPs=10.78.0.0/24\n"
                )
                capture(ssh(host, "wg", "setconf", "wg0", "/dev/stdin"), settings)
                capture(
                    ssh(host, "ip", "addr", "add", f"10.78.0.{i + 1}/24", "dev", "wg0")
                )
                capture(ssh(host, "ip", "link", "set", "wg0", "mtu", 8920, "up"))
            yield
