"""What the tests share: the built programs, running them, and watching the wire."""

import dataclasses
import itertools
import mmap
import os
import re
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest

TOP = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ["TEST_BUILD"])
UCX = Path(os.environ["TEST_UCX"])

TOOL = BUILD / "install/bin/ucx-crypto"
PLUGIN = BUILD / "install/lib/ucx/libuct_crypto.so.0"
APP = BUILD / "main/test/apps/marker"
SITUATIONS = BUILD / "main/test/apps/situations"
BED = TOP / "test/bed/hosts"
FAULTS = BUILD / "main/test/apps/.libs/libfaults.so"
CAPTURE = BUILD / "main/test/bed/capture"
MPIRUN = next(p for p in (UCX / "bin/mpirun.openmpi", UCX / "bin/mpirun") if p.exists())
PERFTEST = UCX / "bin/ucx_perftest"
UCX_INFO = UCX / "bin/ucx_info"

MARKER = b"PATIENT-4711-IS-POSITIVE"
NUMBERS = itertools.count()
KIB, MIB = 1 << 10, 1 << 20

ENCRYPTED = [TOOL, "run"]
PLAINTEXT = [
    "env",
    "OMPI_MCA_pml=ucx",
    "OMPI_MCA_osc=ucx",
    "OMPI_MCA_btl=self",
    "OMPI_MCA_pml_ucx_tls=any",
    "OMPI_MCA_pml_ucx_devices=any",
]


def env(**variables):
    return ["env", *(f"{name}={value}" for name, value in variables.items())]


def ucx_release():
    header = (UCX / "include/uct/api/version.h").read_text()
    return tuple(map(int, re.search(r'"(\d+)\.(\d+)\.', header).groups()))


def fault(name):
    return env(LD_PRELOAD=FAULTS, TEST_FAULT=name)


@dataclasses.dataclass
class Result:
    status: int
    output: str
    wire: Path | None = None

    def check(self):
        assert self.status == 0, self.output
        return self

    def check_clean(self):
        assert not re.search(r"UCX +(WARN|ERROR)", self.output), self.output
        return self.check()

    def check_stopped(self, *phrases):
        assert self.status != 0, self.output
        for phrase in phrases:
            assert phrase in self.output, self.output
        return self

    @property
    def payload(self):
        return int(re.search(r"ok payload=(\d+)", self.check().output)[1])

    @property
    def reports(self):
        """The lines of UCX_CRYPTO_REPORT, as dictionaries."""
        lines = re.findall(r"ucx-crypto: \S+ (link=.*)", self.output)
        return [dict(item.split("=") for item in line.split()) for line in lines]

    def on_wire(self, secret=MARKER):
        with (
            self.wire.open() as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            return data.find(secret) >= 0

    def check_wire(self, readable, payload=None):
        """The capture holds the whole payload, and the marker only if it should."""
        assert self.wire.stat().st_size >= (payload or self.payload) > 0
        assert self.on_wire() == readable
        self.wire.unlink()


class Process:
    """A command in a process group of its own, which does not outlive the test."""

    def __init__(self, *command, watch=False, stdin=subprocess.DEVNULL):
        folder, number = BUILD / "tmp", next(NUMBERS)
        self.log = folder / f"output-{number}"
        self.wire = folder / f"wire-{number}.pcap" if watch else None
        with self.log.open("w") as log:
            self.popen = subprocess.Popen(
                [*([CAPTURE, self.wire] if watch else []), *map(str, command)],
                stdin=stdin,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, signal.SIGTERM)
            try:
                self.popen.wait(5)
            except subprocess.TimeoutExpired:
                os.killpg(self.popen.pid, signal.SIGKILL)

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def expect(self, text, count=1):
        wait_until(
            lambda: self.output.count(text) >= count or self.popen.poll() is not None
        )
        assert self.output.count(text) >= count, self.output

    def wait(self, seconds=120):
        try:
            return Result(self.popen.wait(seconds), self.output, self.wire)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"no end in {seconds} s:\n{self.output}") from None


def run(*command, seconds=120, **options):
    with Process(*command, **options) as process:
        return process.wait(seconds)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


class Cluster:
    """Hosts that ssh reaches. Every command on them gets `settings`."""

    def __init__(self, *hosts, watched=True, **settings):
        self.watched = watched
        self.hosts = hosts
        self.settings = env(**settings)
        if UCX != Path("/usr"):
            self.settings.append(f"LD_LIBRARY_PATH={UCX}/lib")

    def ssh(self, host, *command):
        return ["ssh", host, shlex.join(map(str, [*self.settings, *command]))]

    def mpirun(self, *command, second=None, per_host=1, options=()):
        """With `second`, the second host runs that instead."""
        line = [MPIRUN, "--mca", "mpi_yield_when_idle", "1", "--oversubscribe"]
        for host in self.hosts:
            words = second if second and host == self.hosts[1] else command
            line += [*options, "-H", f"{host}:{per_host}", "-n", per_host]
            line += [*self.settings, *words, ":"]
        return line[:-1]

    def job(self, *command, watch=True, seconds=120, **options):
        line = self.mpirun(*command, **options)
        return run(*line, watch=watch and self.watched, seconds=seconds)

    def perftest(self, wrapper, *arguments):
        """Returns the server's result and the client's."""
        server, client = self.hosts
        command = [*wrapper, PERFTEST, "-p", 13400 + next(NUMBERS), *arguments]
        with Process(*self.ssh(server, "stdbuf", "-oL", *command)) as listener:
            listener.expect("Waiting for connection")
            result = run(*self.ssh(client, *command, server))
            return listener.wait(), result


def mpich(program, *arguments):
    """An encrypted job on hosts a and b, with the program as built for MPICH."""
    if UCX != Path("/usr"):
        pytest.skip("only Debian's MPICH is built on UCX")
    launch = ["mpirun.mpich", "-hosts", "a,b", "-n", 2]
    return run(*launch, *ENCRYPTED, f"{program}-mpich", *arguments, watch=True)


def check_perftest(cluster, wrapper, arguments, size, count):
    reporting = [*env(UCX_CRYPTO_REPORT="y"), *wrapper]
    results = cluster.perftest(reporting, *arguments, "-s", size, "-n", count, "-w", 2)
    reports = [result.check_clean().reports[0] for result in results]
    assert "Final:" in results[1].output
    assert max(int(report["sealed"]) for report in reports) >= size * count
    return reports


def built(build):
    if UCX != Path("/usr") and not (BUILD / build).is_dir():
        pytest.skip("the sanitizers are built for the first stack only")
    return BUILD / build


def run_unit_tests(wrapper, build, *arguments, program="transport", **settings):
    """A GoogleTest program, on the plugin of one build."""
    folder = built(build)
    preload = [folder / ".libs/libuct_crypto.so.0"]
    if build != "main":
        runtime = {"address": "libasan.so", "thread": "libtsan.so"}[build]
        preload.insert(0, run("gcc", f"-print-file-name={runtime}").output.strip())
        # UCX's hooks and the sanitizers both want mmap and the signal handlers.
        settings |= {"UCX_MEM_EVENTS": "n", "UCX_HANDLE_ERRORS": "none"}

    command = [
        *("setarch", "-R"),  # ThreadSanitizer needs a known address space
        *env(UCX_TLS="crypto", LD_PRELOAD=":".join(map(str, preload)), **settings),
        *(folder / "test/unit" / program, *arguments),
    ]
    result = run(*wrapper(command), seconds=900).check()
    assert re.search(r"PASSED +\] [1-9]", result.output), result.output
    assert "WARN" not in result.output, result.output
    return result
