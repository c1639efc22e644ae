"""With the site's settings, a job that asks for nothing is encrypted or stopped."""

from pathlib import Path

import pytest
from harness import APP, BED, CAPTURE, MIB, UCX, run
from manual import blocks, shell

# A test bed of its own, in which the folder of settings is a copy.
if UCX == Path("/usr"):
    ETC, INSTALL = "/etc", blocks("docs/operations.md", "Encrypting every job")[0]
else:
    ETC = UCX / "etc"
    INSTALL = f"""cp $PREFIX/share/ucx-crypto/*mca-params*.conf {ETC}
        cp $PREFIX/share/ucx-crypto/ucx.conf {ETC}/ucx\n"""


def job(home, command):
    script = f"""cp -r {ETC} etc 2>/dev/null || true; mount --bind etc {ETC}\n{INSTALL}
        {BED} {CAPTURE} wire {command}"""
    result = run("unshare", "--mount", *shell(home, script))
    result.wire = home / "wire"
    return result


@pytest.mark.parametrize(
    "options",
    ["", "--mca pml ob1 --mca btl tcp,self", "-x UCX_TLS=tcp", "-x LD_PRELOAD="],
)
@pytest.mark.parametrize("stray", [False, True])
def test_mpirun_is_encrypted(key, home, options, stray):
    if stray:
        (home / "ucx.conf").write_text("UCX_TLS=tcp,self\n")
    result = job(home, f"mpirun -H a,b {options} ./app")
    result.check_wire(readable=False)
    assert options or "overrid" not in result.output


def test_rank_that_escapes_the_plugin_is_stopped(key, home):
    (home / "ucx.conf").write_text("UCX_TLS=tcp,self\n")
    result = job(home, "mpirun -H a,b env -u LD_PRELOAD -u UCX_TLS ./app")
    assert not result.check_stopped("pml").on_wire()


def test_mpich_without_run_is_stopped(key, home):
    if UCX != Path("/usr"):
        pytest.skip("only Debian's MPICH is built on UCX")
    result = job(home, f"mpirun.mpich -hosts a,b -n 2 {APP}-mpich p2p {MIB}")
    assert not result.check_stopped("'crypto' is not available").on_wire()
