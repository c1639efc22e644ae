"""A running job on a network that damages, loses or withholds its traffic."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import APP, BED, ENCRYPTED, MIB, Process, env, fault, run

KEEPALIVE = env(UCX_TCP_KEEPIDLE="2s", UCX_TCP_KEEPINTVL="1s", UCX_TCP_KEEPCNT=3)
PEER = r"the channel to .* \([ab]:\d+, rank [01]\) failed"


@pytest.mark.parametrize("link", ["sock", "tcp"])
@pytest.mark.parametrize("damage", ["flip", "drop", "repeat", "cut"])
def test_damage_ends_the_job(cluster, home, link, damage):
    command = [*env(UCX_CRYPTO_TLS=link), *ENCRYPTED, APP, "loop", 100]
    with Process(*cluster.mpirun(*command, second=[*fault(damage), *command])) as job:
        job.expect("connected", 2)
        (home / "damage").touch()
        output = job.wait(10).check_stopped().output
    assert re.search(PEER, output) and "is wrong" not in output, output


def drop(condition=""):
    """Between the hosts only. The launcher's own connections stay."""
    return "".join(
        f"""ssh {host} nft -f - <<'EOF'
        table ip cut {{ chain in {{ type filter hook input priority 0;
            ip saddr {other} {condition} drop; }}; }}\nEOF\n"""
        for host, other in (("a", "10.77.0.2"), ("b", "10.77.0.1"))
    )


NO_ROUTE = """ssh a ip route add unreachable 10.77.0.2
    ssh b ip route add unreachable 10.77.0.1"""


def during_job(cluster, folder, script, *command):
    """In a test bed of its own. $rank1 is that rank's process."""
    folder.mkdir()
    whole = f"""
        "$@" >log 2>&1 </dev/null & job=$!
        trap 'cat log' EXIT
        until [ "$(grep -c connected log)" = 2 ]; do sleep 0.05; done
        for pid in $(sed -n 's/connected //p' log); do
            ! grep -qxz OMPI_COMM_WORLD_RANK=1 /proc/$pid/environ || rank1=$pid
        done\n{script}\nwait $job"""
    line = cluster.mpirun(*command)
    return run("env", "-C", folder, BED, "bash", "-ec", whole, "-", *line, seconds=180)


@pytest.mark.parametrize(
    ("scenario", "size", "event"),
    [
        ("wait", 100, f"sleep 2.5; {drop()}"),
        ("loop", 100, drop()),
        ("loop", 32 * MIB, drop()),
        ("flood", 1000, f"kill -STOP $rank1; sleep 8; kill -0 $job; {drop()}"),
        ("flood", 1000, f"{drop()}{NO_ROUTE}; kill -STOP $rank1"),
    ],
    ids=["idle", "small", "bulk", "window-shut", "no-route"],
)
def test_host_that_vanishes(cluster, home, scenario, size, event):
    script = f"""{event}
        timeout 8 sh -c 'until grep -q "channel to" log; do sleep 0.05; done' ||
            echo too late
        kill -CONT $rank1 || true"""
    command = [*KEEPALIVE, *ENCRYPTED, APP, scenario, size]
    output = during_job(cluster, home / "job", script, *command).check_stopped().output
    assert re.search(PEER, output) and "too late" not in output, output


@pytest.mark.slow
def test_trouble_that_passes_loses_nothing(cluster, home):
    """All at once, since they mostly wait. The keepalive is the default one."""
    heal = "ssh a nft delete table ip cut; ssh b nft delete table ip cut"
    troubles = {
        "partition": f"{drop()}sleep 20; {heal}; sleep 1",
        "loss": f"{drop('numgen random mod 100 < 5')}sleep 20",
        "stopped": "kill -STOP $rank1; sleep 60; kill -CONT $rank1; sleep 1",
    }

    def endure(name):
        script = f"{troubles[name]}; touch stop"
        return during_job(cluster, home / name, script, *ENCRYPTED, APP, "loop", MIB)

    with ThreadPoolExecutor(len(troubles)) as pool:
        for result in pool.map(endure, troubles):
            assert result.check_clean().payload > 0
