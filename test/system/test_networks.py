"""Networks as sites have them. Each test has a test bed of its own to rewire."""

import re

import pytest
from harness import APP, BED, ENCRYPTED, MIB, env, run, ucx_release

SIZE = 32 * MIB
AWAIT_CARRIERS = """
    for host in a b; do
        while ssh $host ip -brief link show up | grep -qE '^\\S+ +(LOWERLAYER)?DOWN'; do
            sleep 0.05
        done
    done"""
SHOW_TRAFFIC = """
    for device in /sys/class/net/to-a*; do
        echo "${device##*/} carried $(cat "$device/statistics/tx_bytes")"
    done"""


def on(hosts, *commands):
    """In the commands, $n is the host's number."""
    script = "; ".join(commands)
    return "".join(
        f"ssh {host} 'set -e; n={'abcd'.index(host) + 1}; {script}'\n" for host in hosts
    )


def dead_end(address):
    """A device that leads nowhere. A bridge is up only while it has a port that is."""
    return [
        "ip link add extra up type bridge",
        "ip link add port master extra up type veth peer name far",
        "ip link set far up",
        f"ip address add {address} dev extra",
    ]


def job(cluster, wiring, *settings):
    """Returns how much each device of host a received."""
    line = cluster.mpirun(
        *env(UCX_CRYPTO_REPORT="y"), *settings, *ENCRYPTED, APP, "p2p", SIZE
    )
    script = f'{wiring}\n{AWAIT_CARRIERS}\n"$@"\n{SHOW_TRAFFIC}'
    result = run(BED, "bash", "-ec", script, "-", *line, seconds=60).check_clean()
    assert [int(r["sealed"]) > result.payload for r in result.reports] == [True] * 2
    return {k: int(v) for k, v in re.findall(r"(\S+) carried (\d+)", result.output)}


def second_network(prefix):
    return "ip link add br1 mtu 9000 up type bridge\n" + "".join(
        f"""read -r holder _ </run/bed/{host}
        ip link add to-{host}1 mtu 9000 master br1 up type veth \\
            peer name eth1 mtu 9000 netns $holder\n"""
        + on(host, "ip link set eth1 up", f"ip address add {prefix}.$n/16 dev eth1")
        for host in "ab"
    )


@pytest.mark.parametrize("attempt", range(8))
def test_two_nics_share_a_large_transfer(cluster, attempt):
    """The order in which a host lists its devices differs from one bed to the next."""
    carried = job(cluster, second_network("10.79.0"))
    assert min(carried["to-a"], carried["to-a1"]) > SIZE


def test_bridge_with_an_address_that_both_hosts_have(cluster):
    job(cluster, on("ab", *dead_end("172.17.0.1/16")))


def test_bridge_with_the_address_of_the_other_hosts_nic(cluster):
    wiring = on("a", *dead_end("172.17.0.1/16")) + on(
        "b",
        "ip link add eth1 up type veth peer name far",
        "ip link set far up",
        "ip address add 172.17.0.1/16 dev eth1",
    )
    job(cluster, wiring)


def test_link_local_device_that_leads_nowhere(cluster):
    wiring = on(
        "ab",
        "ip link add usb0 up type veth peer name far",
        "ip link set far up",
        "ip address add 169.254.3.$n/16 dev usb0",
    )
    job(cluster, wiring)


def test_link_local_network_when_it_is_the_chosen_one(cluster):
    if ucx_release() >= (1, 21):
        pytest.skip("this UCX lists no such device")

    carried = job(cluster, second_network("169.254.3"), "UCX_NET_DEVICES=eth1")
    assert carried["to-a1"] > SIZE > carried["to-a"]


def test_ipv6_only(cluster):
    wiring = on("ab", "ip -4 address flush eth0", "ip a add fd77::$n/64 dev eth0 nodad")
    wiring += """
        ip -4 address flush br0
        ip address add fd77::fe/64 dev br0 nodad
        printf '%s %s\\n' ::1 localhost fd77::fe login fd77::1 a fd77::2 b >/etc/hosts
    """
    job(cluster, wiring)


def test_firewall_that_leaves_only_the_port_range(cluster, home):
    (home / "rules").write_text("""
        table ip wall { chain in { type filter hook input priority 0;
            iif eth0 ip saddr != 10.77.0.254 tcp flags == syn \
                tcp dport != 24000-24003 drop;
        }; }""")
    job(cluster, on("ab", "nft -f rules"), "UCX_TCP_PORT_RANGE=24000-24003")


def test_mtu_1500(cluster):
    job(cluster, on("ab", "ip link set eth0 mtu 1500"))
