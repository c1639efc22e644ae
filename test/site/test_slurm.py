"""Debian's Slurm and MUNGE on the test bed, with the shipped hook."""

import re
from pathlib import Path

import pytest
from harness import BED, BUILD, CAPTURE, UCX, Result, run
from manual import PREFIX, blocks, shell

SLURM = BUILD / "slurm/usr"
SETTINGS = """ClusterName=bed
SlurmctldHost=login
SlurmdUser=root
PluginDir={plugins}
AuthInfo=socket=/run/munge
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool-%n
SlurmdPidFile=/run/slurmd-%n.pid
ProctrackType=proctrack/pgid
MailProg=/bin/true
SchedulerParameters=bf_interval=1
TmpFS=/dev/shm
NodeName=a,b
PartitionName=all Nodes=a,b Default=yes
"""

# Each host has a /run/ucx-crypto and an /etc/ucx-crypto of its own.
START = """
    mkdir -p /run/state /run/ucx-crypto /run/munge-files
    head -c 128 /dev/urandom >/run/munge-files/key; chmod 600 /run/munge-files/key
    munged --force --socket=/run/munge --key-file=/run/munge-files/key \\
        --pid-file=/run/munge-files/pid --log-file=/run/munge-files/log \\
        --seed-file=/run/munge-files/seed
    slurmctld-wlm -D >controller.log 2>&1 &
    for host in a b; do
        ssh $host "mount -t tmpfs none /run/ucx-crypto
            mount -t tmpfs none /etc/ucx-crypto
            LD_LIBRARY_PATH=$LD_LIBRARY_PATH SLURM_CONF=$SLURM_CONF \\
            slurmd-wlm -D -d $(command -v slurmstepd-wlm)" >$host.log 2>&1 &
    done
    until [ "$(sinfo -h -t idle -o %D)" = 2 ]; do sleep 0.1; done
"""


def test_each_job_has_a_key_of_its_own(home):
    if not SLURM.is_dir() or UCX != Path("/usr"):
        pytest.skip("./setup fetches Slurm only for Debian's stack")
    if run("chown", 65534, home).status != 0:
        pytest.skip("Slurm needs the real root")

    (plugins,) = SLURM.glob("lib/*/slurm-wlm")
    hooks = blocks("docs/operations.md", "Slurm", "ini")[0].replace("/usr", str(PREFIX))
    (home / "slurm.conf").write_text(SETTINGS.format(plugins=plugins) + hooks)
    (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # which stays idle
    keygen, srun = blocks("docs/operations.md", "Slurm")

    # After its program, each rank leaves its key where the test can see it.
    (home / "inside").write_text(f"""{START}\n{keygen}
        ssh a cat /etc/ucx-crypto/secret >key-secret
        sed -i 's/^exec //' app
        sed -i '$a cp $UCX_CRYPTO_KEY_FILE key-$SLURM_JOB_ID-$SLURM_PROCID' app
        for job in 1 2; do {CAPTURE} wire-$job {srun.strip()}; done
        srun -w a ucx-crypto doctor : -w b ucx-crypto doctor
        until [ -z "$(squeue -h)" ]; do sleep 0.1; done
        echo "left: <$(ssh a ls /run/ucx-crypto)$(ssh b ls /run/ucx-crypto)>"

        hook="env SLURM_SCRIPT_CONTEXT=prolog_slurmd SLURM_CLUSTER_NAME=bed \\
            SLURM_JOB_ID=1 SLURM_JOB_UID=65534 $PREFIX/share/ucx-crypto/slurm-hook"
        ssh a "$hook; getfacl -n /run/ucx-crypto/1"
        ssh a "cp /run/ucx-crypto/1 key-other"
        ssh a "chmod 640 /etc/ucx-crypto/secret; ! $hook"
    """)
    script = f"""cp -r /etc etc; mkdir -p etc/ucx-crypto; mount --bind etc /etc
        export LD_LIBRARY_PATH={plugins} SLURM_CONF={home}/slurm.conf
        {BED} bash -e inside"""
    result = run(
        "unshare", "--mount", *shell(home, script, SLURM / "bin", SLURM / "sbin")
    )

    for text in (
        "left: <>",
        "owner: 0",
        "65534:r--\ngroup::---",
        "must belong to root, with mode 600",
    ):
        assert text in result.check().output
    first, second = re.findall(r"host=[ab] .* (key=\w+)", result.output)
    assert first == second

    keys = {path.name: path.read_bytes().strip() for path in home.glob("key-*")}
    assert keys["key-1-0"] == keys["key-1-1"] and keys["key-2-0"] == keys["key-2-1"]
    assert len(set(keys.values())) == 4
    assert result.output.count("ok payload") == 2
    for job in (1, 2):
        capture = Result(0, result.output, home / f"wire-{job}")
        for key in keys.values():
            assert not capture.on_wire(key) and not capture.on_wire(
                bytes.fromhex(key.decode())
            )
        capture.check_wire(readable=False)
