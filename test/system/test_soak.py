"""Memory and descriptors stay level. TEST_SOAK=1 runs both tests at full length."""

import os
import re
import time
from pathlib import Path

from harness import APP, ENCRYPTED, KIB, MIB, PERFTEST, Process, env

FULL = os.environ.get("TEST_SOAK") == "1"
REPORTING = [*env(UCX_CRYPTO_REPORT="y"), *ENCRYPTED]


def usage(pid):
    """KiB of memory, and descriptors."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"RssAnon:\s*(\d+)", status)[1]), len(
        os.listdir(f"/proc/{pid}/fd")
    )


def check_level(samples):
    """The low points are compared, because the programs' own buffers come and go."""
    third = len(samples) // 3
    early, late = min(samples[third : 2 * third]), min(samples[2 * third :])
    print("KiB and descriptors:", min(samples[:third]), early, late)
    assert late[0] <= early[0] + 4 * KIB and late[1] == early[1]


def test_mixed_traffic_with_many_rekeys(cluster, home):
    command = [
        *env(UCX_CRYPTO_REKEY="1m", MALLOC_MMAP_THRESHOLD_=64 * KIB),
        *REPORTING,
        APP,
        "mixed",
        MIB,
    ]
    with Process(*cluster.mpirun(*command)) as job:
        job.expect("connected", 2)
        pids, samples = re.findall(r"connected (\d+)", job.output), []
        for _ in range(6000 if FULL else 45):
            time.sleep(0.1)
            samples.append([usage(pid) for pid in pids])
        (home / "stop").touch()
        reports = job.wait().check_clean().reports

    print(reports)
    for rank in zip(*samples, strict=True):
        check_level(rank)
    assert min(int(report["rekeys"]) for report in reports) > (5000 if FULL else 1)


def test_one_channel_with_the_default_limit(cluster):
    count = 34000 if FULL else 1000
    command = [*env(UCX_NET_DEVICES="eth0"), *REPORTING, "stdbuf", "-oL", PERFTEST]
    command += ["-t", "tag_bw", "-s", 4 * MIB, "-n", count, "-w", 1, "-O", 4]
    shell = ["sh", "-c", 'echo pid $$; exec "$@"', "-"]
    with Process(*cluster.ssh("a", *shell, *command)) as server:
        server.expect("Waiting for connection")
        pid, samples = re.search(r"pid (\d+)", server.output)[1], []
        with Process(*cluster.ssh("b", *command, "a")) as client:
            while True:
                time.sleep(0.01)
                try:
                    samples.append(usage(pid))
                except (OSError, TypeError):
                    break
            report = client.wait().check_clean().reports[0]

    print(report)
    check_level(samples[: -len(samples) // 10])
    assert report["handshakes"] == "1" and int(report["sealed"]) > count * 4 * MIB
    assert int(report["rekeys"]) == count * 4 * MIB >> 36
