"""A job is encrypted, or it stops with the cause and the fix."""

import re
from pathlib import Path

import pytest
from harness import (
    APP,
    ENCRYPTED,
    MIB,
    PERFTEST,
    PLAINTEXT,
    PLUGIN,
    TOOL,
    UCX,
    Process,
    env,
    fault,
    run,
    wait_until,
)

SECONDS = 10
SEND = [APP, "one-way", MIB]  # from the second host to the first
NAMED = env(UCX_TLS="crypto,sm,self", LD_PRELOAD=PLUGIN)


def check_stops(cluster, command, *phrases, **options):
    result = cluster.job(*command, seconds=SECONDS, **options)
    assert not result.check_stopped("ucx-crypto: ", *phrases).on_wire()


@pytest.mark.parametrize("wrapper", [ENCRYPTED, NAMED], ids=["run", "by-hand"])
def test_no_key(cluster, key, wrapper):
    key.unlink()
    check_stops(
        cluster, [*wrapper, *SEND], str(key), "No such file", "ucx-crypto keygen"
    )


def test_key_on_a_network_file_system(cluster):
    command = [*fault("nfs"), *ENCRYPTED, *SEND]
    check_stops(cluster, command, "network file system (NFS)", "keygen --hosts")
    cluster.job(*env(UCX_CRYPTO_TRUST_FS="y"), *command).check_wire(readable=False)


@pytest.mark.parametrize("link", ["sock", "tcp"])
@pytest.mark.parametrize(
    ("setting", "phrase"),
    [
        ("UCX_CRYPTO_KEY_FILE=other", "different key. Put the same key file"),
        ("UCX_CRYPTO_REKEY=1m", "another interval. Give UCX_CRYPTO_REKEY"),
        ("UCX_CRYPTO_CIPHER=aes128gcm", "another cipher. Give UCX_CRYPTO_CIPHER"),
    ],
)
def test_hosts_differ(cluster, link, setting, phrase):
    run(TOOL, "keygen", "other").check()
    command = [*env(UCX_CRYPTO_TLS=link), *ENCRYPTED, *SEND]
    check_stops(cluster, command, phrase, second=["env", setting, *command])


@pytest.mark.parametrize("link", ["sock", "tcp"])
def test_hosts_agree_on_segments_and_threads(cluster, link):
    command = [*env(UCX_CRYPTO_TLS=link), *ENCRYPTED, APP, "p2p", MIB]
    other = env(UCX_TCP_TX_SEG_SIZE="256k", UCX_TCP_RX_SEG_SIZE="256k")
    other += ["UCX_CRYPTO_THREADS=2", "UCX_CRYPTO_LIB=openssl"]
    result = cluster.job(*command, second=[*other, *command])
    result.check_clean().check_wire(readable=False)


def test_misspelt_setting(cluster):
    command = [*env(UCX_CRYPTO_CYPHER="aes128gcm"), *ENCRYPTED, *SEND]
    check_stops(cluster, command, "UCX_CRYPTO_CYPHER is not a setting", " CIPHER ")


def test_different_keys_without_mpi(cluster):
    """With no launcher to end the job, each side has to say what is wrong."""
    run(TOOL, "keygen", "other").check()
    command = [*ENCRYPTED, "stdbuf", "-oL", PERFTEST, "-t", "tag_lat"]
    with Process(*cluster.ssh("a", *command)) as server:
        server.expect("Waiting for connection")
        other = env(UCX_CRYPTO_KEY_FILE="other")
        with Process(*cluster.ssh("b", *other, *command, "a")) as client:
            server.expect("different key")
            client.expect("different key")
            if UCX == Path("/usr"):  # later releases hide that nobody took the error
                wait_until(lambda: server.popen.poll() or client.popen.poll(), SECONDS)


def test_peer_offers_a_certificate(cluster, home):
    run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=a"),
        *("-keyout", "impostor.pem", "-out", "impostor.pem"),
    ).check()

    # Even one that this host's OpenSSL is told to trust.
    sender = [*env(SSL_CERT_FILE=home / "impostor.pem"), *ENCRYPTED, *SEND]
    impostor = [*fault("certificate"), *ENCRYPTED, *SEND]
    check_stops(cluster, impostor, "10.77.0.1", "certificate", "proxy", second=sender)


@pytest.mark.parametrize("sender_has_it", [True, False])
@pytest.mark.parametrize(
    "without",
    [[], PLAINTEXT, [*PLAINTEXT, "UCX_TLS=crypto,sm,self"]],
    ids=["stock", "plain-ucx", "named-but-missing"],
)
def test_plugin_on_one_host_only(cluster, without, sender_has_it):
    first, second = [*without, *SEND], [*ENCRYPTED, *SEND]
    if not sender_has_it:
        first, second = second, first
    check_stops(cluster, first, "every rank with 'ucx-crypto run'", second=second)


def test_plugin_for_another_ucx(cluster):
    command = [*fault("other-ucx"), *ENCRYPTED, *SEND]
    check_stops(cluster, command, "built for UCX", "release 1.99.0", "Rebuild")


def test_reset_while_both_ranks_wait(cluster):
    command = cluster.mpirun(*ENCRYPTED, APP, "wait", MIB)
    with Process(*command, watch=True) as job:
        job.expect("connected", 2)
        killed = run(*cluster.ssh("a", "ss", "--kill", "--tcp", "dst", "10.77.0.2"))
        if "10.77.0.2" not in killed.output:
            pytest.skip("this kernel cannot reset a socket (CONFIG_INET_DIAG_DESTROY)")
        result = job.wait(SECONDS)
    result.check_stopped("the channel to 10.77.0.", "was reset", "check the network")
    assert not result.on_wire()


@pytest.mark.parametrize("scenario", ["p2p", "rma"])
@pytest.mark.parametrize(
    "settings",
    [
        ["UCX_TLS=crypto,tcp"],
        ["OMPI_MCA_pml=ob1", "OMPI_MCA_btl=tcp,self"],
        ["OMPI_MCA_osc=rdma,pt2pt", "OMPI_MCA_btl=^openib"],
        [],
    ],
    ids=["ucx-tcp", "ob1", "osc-rdma", "no-options"],
)
def test_ways_around_are_closed(cluster, settings, scenario):
    cluster.job(*NAMED, *settings, APP, scenario, MIB).check_wire(readable=False)


def test_named_in_ucx_conf(cluster, home):
    (home / "ucx.conf").write_text("UCX_TLS=crypto,sm,self\n")
    result = cluster.job(*env(LD_PRELOAD=PLUGIN), APP, "p2p", MIB)
    result.check_wire(readable=False)


@pytest.mark.parametrize(
    ("override", "phrase"),
    [
        ("pml = ob1\nbtl = tcp,self", "did not open the crypto transport"),
        ("osc = rdma\nbtl = tcp,self", "osc='rdma' lets it send outside UCX"),
        ("btl = ^openib", "btl='^openib' lets it send outside UCX"),
    ],
)
def test_open_mpi_forced_around_ucx(cluster, home, override, phrase):
    (home / "openmpi-mca-params-override.conf").write_text(override + "\n")
    command = [*env(OPAL_SYSCONFDIR=home), *ENCRYPTED, APP, "rma", MIB]
    check_stops(cluster, command, phrase)


@pytest.mark.parametrize("tls", ["Crypto,sm,self", "sm, crypto", "crypto\r"])
def test_name_that_ucx_would_not_match(cluster, tls):
    command = [*env(UCX_TLS=tls, LD_PRELOAD=PLUGIN), *SEND]
    check_stops(cluster, command, "lower case")


def test_spawn_without_the_plugin(cluster):
    check_stops(cluster, [*ENCRYPTED, APP, "spawn"], "Spawn 'ucx-crypto' with")


@pytest.mark.parametrize("change", ["export UCX_TLS=tcp,sm,self", "unset UCX_TLS"])
def test_script_that_changes_ucx_tls(cluster, change):
    script = ["sh", "-c", f'{change}; exec "$@"', "-"]
    cluster.job(*ENCRYPTED, *script, *SEND).check_clean().check_wire(readable=False)


def test_program_that_names_it_itself(cluster):
    command = [*env(LD_PRELOAD=PLUGIN, MARKER_SETS_TLS="crypto,sm,self"), *SEND]
    cluster.job(*command).check_clean().check_wire(readable=False)


def test_run_in_front_of_the_launcher(cluster):
    line = cluster.mpirun(*SEND)
    run(*ENCRYPTED, *line).check_stopped("not the ranks", "ucx-crypto run PROGRAM")

    # From a script it cannot be seen, but the ranks must not start without it.
    result = run(
        *ENCRYPTED, "sh", "-c", '"$@"', "-", *line, watch=True, seconds=SECONDS
    )
    assert not result.check_stopped().on_wire()


def test_mpi_library_that_is_preloaded_too(cluster):
    library = re.search(
        r"/\S+/libmpi\.so\S*", run(*cluster.settings, "ldd", APP).output
    )[0]
    spawn = [APP, "spawn"]
    check_stops(cluster, [*env(LD_PRELOAD=library), *ENCRYPTED, *spawn], "Spawn")
    first = [*NAMED, f"LD_PRELOAD={library}:{PLUGIN}", *spawn]
    check_stops(cluster, first, "Put the plugin first")


def test_one_rank_has_it_and_its_neighbour_is_local(cluster):
    line = cluster.mpirun(*PLAINTEXT, APP, "p2p", 1000, per_host=2)
    first = ["-H", "a:2", "-n", 1, *cluster.settings, *ENCRYPTED, APP, "p2p", 1000, ":"]
    line[line.index("-n") + 1] = 1
    start = line.index("-H")
    result = run(*line[:start], *first, *line[start:], seconds=SECONDS)
    result.check_stopped("every rank with 'ucx-crypto run'")
