"""The ucx-crypto command, the key file and the settings, as people use them."""

import os
import re
import shutil
import signal

import pytest
from harness import BUILD, ENCRYPTED, PLUGIN, TOOL, TOP, UCX_INFO, env, fault, run

DIGITS = "3f9a" * 16


def start_ucx(*wrapper):
    """Opens a UCP context, which reads the settings and the key."""
    return run(*wrapper, *ENCRYPTED, UCX_INFO, "-p", "-u", "t", seconds=10)


def check_starts(*wrapper):
    result = start_ucx(*wrapper, *env(UCX_CRYPTO_REPORT="y")).check_clean()
    assert "crypto/lo" in result.output
    return result.reports[0]


def check_refuses(wrapper, *phrases):
    output = start_ucx(*wrapper).output
    assert "crypto/lo" not in output
    for phrase in phrases:
        assert phrase in output
    return output


def test_keygen_makes_a_private_key(key):
    assert re.fullmatch(r"[0-9a-f]{64}\n", key.read_text())
    assert key.stat().st_mode & 0o777 == 0o600
    assert key.parent.stat().st_mode & 0o777 == 0o700
    assert os.listdir(key.parent) == ["key"]


def test_keygen_replaces_a_key_only_when_asked(key):
    before = key.read_text()
    run(TOOL, "keygen").check_stopped("exists", "--force")
    assert key.read_text() == before
    run(TOOL, "keygen", "--force").check()
    assert key.read_text() != before


@pytest.mark.parametrize(
    ("setting", "path"),
    [
        ("XDG_CONFIG_HOME={}/xdg", "xdg/ucx-crypto/key"),
        ("UCX_CRYPTO_KEY_FILE={}/my keys/k", "my keys/k"),
        ("UCX_CRYPTO_KEY_FILE=~/k\r", "k"),
    ],
)
def test_keygen_writes_where_the_plugin_reads(home, setting, path):
    wrapper = ["env", setting.format(home)]
    run(*wrapper, TOOL, "keygen").check()
    assert (home / path).is_file()
    check_starts(*wrapper)


def test_keygen_refuses_a_network_file_system(home):
    run(*fault("nfs"), TOOL, "keygen").check_stopped("NFS", "keygen --hosts")
    assert os.listdir(home) == []


def test_keygen_on_hosts(home):
    """Each host of the test bed has a /dev/shm of its own."""
    path = f"/dev/shm/{home.name}/it's $(touch owned) key"

    def read(host):
        return run("ssh", host, f"cat /dev/shm/{home.name}/*")

    run(TOOL, "keygen", "--hosts", "a, b", path).check()
    first = read("a").check().output
    assert re.fullmatch(r"[0-9a-f]{64}\n", first)
    assert read("b").output == first
    assert os.listdir(home) == []
    assert not os.path.exists(path)

    run(TOOL, "keygen", "--hosts", "c,b", path).check_stopped("no host was changed")
    run(TOOL, "keygen", "--hosts", "c,nowhere", path).check_stopped("nowhere")
    assert read("c").status != 0

    run(TOOL, "keygen", "--force", "--hosts", "a,b,c", path).check()
    assert read("a").output == read("b").output == read("c").output != first


@pytest.mark.parametrize(
    "text",
    [DIGITS, DIGITS.upper() + "\n", DIGITS + "\r\n", f"\ufeff {DIGITS} \n\n"],
    ids=["bare", "upper", "crlf", "bom-and-blanks"],
)
def test_key_files_as_people_save_them(key, text):
    key.write_bytes(text.encode())
    check_starts()


def test_key_from_openssl(home):
    setting = env(UCX_CRYPTO_KEY_FILE="key")
    run("sh", "-c", "umask 077; openssl rand -hex 32 > key").check()
    check_starts(*setting)

    run("sh", "-c", "rm key; umask 022; openssl rand -hex 32 > key").check()
    check_refuses(setting, "chmod 600")
    run("chmod", 600, "key").check()
    check_starts(*setting)


def test_key_as_a_kubernetes_secret(key, home):
    key.rename(home / "data")
    (home / "data").chmod(0o440)
    key.symlink_to(home / "data")
    check_starts()


@pytest.mark.parametrize(
    "data",
    [
        b"",
        DIGITS[2:].encode(),
        (DIGITS + "00").encode(),
        f"{DIGITS}\n{DIGITS}\n".encode(),
        b"0" * 64,
        b"P5o/mj+aP5o/mj+aP5o/mj+aP5o/mj+aP5o/mj+aP5o=\n",
        bytes.fromhex(DIGITS),
        DIGITS.encode("utf-16"),
        DIGITS.encode() * 100000,
    ],
    ids="empty short long two zero base64 binary utf16 huge".split(),
)
def test_files_that_hold_no_key(key, data):
    key.write_bytes(data)
    output = check_refuses([], "64 hex digits", "ucx-crypto keygen")
    assert "3f9a" not in output


@pytest.mark.parametrize("mode", [0o644, 0o620])
def test_key_that_others_can_reach(key, mode):
    key.chmod(mode)
    check_refuses([], "other users can read or change", "chmod 600")


@pytest.mark.parametrize("path", ["fifo", ".", "/dev/zero"])
def test_key_that_is_no_file(home, path):
    os.mkfifo("fifo")
    check_refuses(env(UCX_CRYPTO_KEY_FILE=path), "not a regular file")


def test_key_in_the_environment(home):
    output = check_refuses(env(UCX_CRYPTO_KEY_FILE=DIGITS), "instead of a path")
    assert DIGITS not in output


def test_settings_as_people_type_them(key):
    report = check_starts(
        *env(UCX_CRYPTO_CIPHER=" AES128GCM\r", UCX_CRYPTO_LIB="OpenSSL"),
        *env(UCX_CRYPTO_THREADS="3 ", UCX_CRYPTO_TLS="rc_verbs, Sock\r"),
    )
    assert (report["cipher"], report["threads"]) == ("aes128gcm", "3")
    assert report["lib"].startswith("openssl")


@pytest.mark.parametrize(
    ("setting", "phrase"),
    [
        ("CIPHER=none", "aes256gcm|aes128gcm"),
        ("LIB=rot13", "auto|openssl|ipsecmb"),
        ("THREADS=65", "0 to 64"),
        ("THREADS=-1", "0 to 64"),
        ("REKEY=128g", "from 1m to 64g"),
        ("REKEY=inf", "from 1m to 64g"),
        ("STAGING_SLOTS=0", "1 to 32"),
        ("ON_ERROR=ignore", "auto|abort|report"),
        ("AUDIT=xml", "off, syslog, text, json"),
        ("AUDIT=json:/nowhere/log", "that every rank can write"),
        (
            "KEYFILE=key",
            "KEYFILE is not a setting. After UCX_CRYPTO_, write one of: KEY_",
        ),
        ("cipher=aes128gcm", "is not a setting"),
        ("TLS=socket", "'socket', which is not a transport"),
    ],
)
def test_bad_settings(key, setting, phrase):
    check_refuses(["env", f"UCX_CRYPTO_{setting}"], phrase)


def test_libsodium_has_only_aes256(key):
    settings = env(UCX_CRYPTO_LIB="sodium", UCX_CRYPTO_CIPHER="aes128gcm")
    check_refuses(settings, "has only AES-256")


def test_the_manual_lists_every_setting_with_its_default(key):
    listing = run(*ENCRYPTED, UCX_INFO, "-c").check().output
    actual = dict(re.findall(r"^UCX_CRYPTO_(\w+)=(.*)", listing.upper(), re.MULTILINE))
    for inherited in ("ALLOC", "FAILURE", "MAX_NUM_EPS"):
        del actual[inherited]
    manual = (TOP / "docs/settings.md").read_text().upper()
    assert dict(re.findall(r"\| `UCX_CRYPTO_(\w+)` \| `?([^`| ]*)", manual)) == actual


@pytest.mark.parametrize(
    ("wrapper", "threads"),
    [
        ([], 1),
        (env(OMPI_COMM_WORLD_LOCAL_SIZE=1024), 0),
        (env(SLURM_STEP_TASKS_PER_NODE="1(x3),1024"), 0),
        (env(OMP_NUM_THREADS=2), 0),
        (["taskset", "-c", min(os.sched_getaffinity(0))], 0),
    ],
)
def test_auto_threads_use_only_spare_cpus(key, wrapper, threads):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    report = check_starts("taskset", "-c", f"{cpus[0]},{cpus[1]}", *wrapper)
    assert report["threads"] == str(threads)


def variable(name, *wrapper):
    return run(*wrapper, *ENCRYPTED, "printenv", name).output.strip()


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("all", "crypto,sm,self"),
        ("", "crypto,sm,self"),
        ("rc,sm,self", "crypto,sm,self"),
        (" TCP, Posix ,self\r", "crypto,posix,self"),
        ("ib,cuda_copy,\\cuda_ipc", "crypto,cuda_copy,\\cuda_ipc"),
        ("crypto", "crypto"),
        ("^tcp", "crypto,sm,self"),
        ("^crypto,cma,ud", "crypto,posix,sysv,self"),
        ("^sm", "crypto,self"),
        ("some_new_fabric,self", "crypto,self"),
    ],
)
def test_run_keeps_local_transports(home, given, wanted):
    by_device = r",(cuda|rocm|knem|xpmem)\b"
    assert re.sub(by_device, "", variable("UCX_TLS", *env(UCX_TLS=given))) == wanted


def test_run_reads_ucx_conf(home):
    (home / "ucx.conf").write_text("UCX_TLS=tcp,sysv\n")
    assert variable("UCX_TLS") == "crypto,sysv"
    assert variable("UCX_CRYPTO_TLS") == "sock"


def test_run_keeps_other_preloads(home):
    assert re.fullmatch(
        r"\S+/libfaults.so:\S+/libuct_crypto\S+", variable("LD_PRELOAD", *fault("none"))
    )


def test_run_passes_arguments_and_status_through(home):
    result = run(*ENCRYPTED, "sh", "-c", 'echo "$1|$2"; exit 7', "-", "a b", "--help")
    assert (result.status, result.output) == (7, "a b|--help\n")
    assert run(*ENCRYPTED, "no-such-program").check_stopped("cannot run").status == 127


def test_run_without_its_plugin_starts_nothing(home):
    shutil.copytree(BUILD / "install/bin", home / "bin")
    run("bin/ucx-crypto", "run", "touch", "ran").check_stopped("cannot load the plugin")
    assert not (home / "ran").exists()


@pytest.mark.parametrize("words", [[], ["rnu"], ["run"], ["keygen", "--hosts", ","]])
def test_usage(home, words):
    assert run(TOOL, *words).check_stopped("usage:").status == 2
    assert "usage:" in run(TOOL, "--help").check().output


def test_run_leaves_shells_as_they_were(home):
    script = 'echo "<$(env echo word)>"; kill -HUP $$; echo survived'
    result = run(*env(UCX_LOG_LEVEL="debug"), *ENCRYPTED, "sh", "-c", script)
    assert "<word>" in result.output
    assert result.status == -signal.SIGHUP


def test_invalid_ucx_settings_do_not_stop_other_programs(home):
    run(*env(LD_PRELOAD=PLUGIN, UCX_RNDV_THRESH="8kk"), "true").check()


def test_speed(home):
    output = run(TOOL, "speed").check().output
    assert re.match(r"auto picks (openssl|ipsecmb) ", output)
    for library in ("openssl", "boringssl", "sodium", "cryptopp"):
        row = rf"^{library} +aes256gcm +1( +\d+\.\d\d){{4}}$"
        assert len(re.findall(row, output, re.M)) == 2, output
    assert re.search(r"^sodium +aes128gcm .*only AES-256", output, re.M)
