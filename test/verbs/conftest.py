import os

import pytest
from harness import BUILD, TOOL, TOP, Cluster, Process, run


@pytest.fixture(scope="package")
def fabric(request):
    """The two hosts and their devices: a user's own, or else two QEMU guests."""
    hosts, devices = (request.config.getoption(name) for name in ("hosts", "device"))
    if hosts:
        assert devices, "--hosts needs --device, such as mlx5_0:1,eth0"
        yield hosts.replace(",", " ").split(), devices, False
        return

    if not (BUILD / "guest").is_dir() or not os.access("/dev/net/tun", os.W_OK):
        pytest.skip("the guests need Debian on x86-64, and access to /dev/net/tun")

    guests = [TOP / "test/bed/guests", BUILD / "guest", BUILD / "tmp"]
    with Process(*guests, "sh", "-c", "echo up; exec sleep infinity") as process:
        process.expect("up\n")
        yield ["va", "vb"], "rxe0:1,eth0", True


@pytest.fixture(scope="package")
def cluster(fabric):
    hosts, devices, are_guests = fabric
    key = f"/dev/shm/ucx-crypto-test-{os.getuid()}-{os.getpid()}"
    run(TOOL, "keygen", "--hosts", ",".join(hosts), key).check()

    # One rail, so that the second device only wires up.
    settings = {"UCX_CRYPTO_KEY_FILE": key, "UCX_MAX_RNDV_RAILS": 1}
    settings |= {"UCX_NET_DEVICES": devices, "TEST_DEVICE": devices.split(",")[0]}
    settings["UCX_WARN_UNUSED_ENV_VARS"] = "n"  # each job reads only some of these
    if are_guests:
        settings |= {
            "UCX_UD_VERBS_ETH_DGID_CHECK": "n",  # or the plaintext control hangs
            "UCX_FENCE_MODE": "weak",  # rxe fails its strong fence
            "UCX_RC_VERBS_RX_QUEUE_LEN": 256,  # less to register and to search
            "UCX_RC_VERBS_RX_BUFS_GROW": 256,
            "UCX_RC_VERBS_TX_BUFS_GROW": 128,
        }

    yield Cluster(*hosts, watched=are_guests, **settings)
    for host in hosts:
        run("ssh", host, "rm", key).check()
