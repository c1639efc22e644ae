"""Each way to install runs the encrypted two-host job, with the checkout hidden."""

import re
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import APP, BUILD, CAPTURE, MARKER, TOP, UCX, env, run
from manual import blocks

pytestmark = pytest.mark.skipif(
    UCX != Path("/usr"), reason="needs Debian's UCX and MPI"
)

BY_HAND = blocks("docs/install.md", "From source")[0]
JOB = """ucx-crypto keygen; ucx-crypto doctor
    ./capture wire mpirun.openmpi -H a:2,b:2 --mca mpi_yield_when_idle 1 \
        ucx-crypto run --coll ./marker coll 100000"""


@pytest.fixture
def place():
    """All that a job needs, in the test bed's own /run."""
    with tempfile.TemporaryDirectory(dir="/run") as name:
        folder = Path(name)
        source = re.search(
            r"^UCX_SOURCE = (.*)", (BUILD / "main/Makefile").read_text(), re.M
        )
        shutil.copytree(Path(source[1], "src"), folder / "ucx/src")
        shutil.copytree(TOP / "test/bed", folder / "bed")
        for file in (APP, CAPTURE):
            shutil.copy(file, folder)
        shutil.copy(Path(source[1], "configure.ac"), folder / "ucx")
        yield folder


def check_job(place, install, prefix, *as_user):
    """The new test bed has a /run of its own, so the place moves to /mnt."""
    hide = f"mount --bind {place} /mnt"
    hide += "".join(f"; mount -t tmpfs none {folder}" for folder in (BUILD, TOP))
    script = f"({install})\nPATH=/mnt/{prefix}/bin:$PATH bed/hosts sh -ec '{JOB}'"
    result = run(
        *(
            "unshare",
            "--mount",
            "sh",
            "-ec",
            f'{hide}; cd /mnt; exec "$@"',
            "-",
            *as_user,
        ),
        *env(HOME="/mnt", TMPDIR="/mnt", UCX_PREFIX=UCX, UCX_SOURCE="/mnt/ucx"),
        *("bash", "-ec", script),
        seconds=600,
    )
    result.wire = place / "wire"
    assert result.payload > len(MARKER)
    result.check_wire(readable=False)


def test_debian_package(place):
    script = blocks("docs/install.md", "Debian package")[0]
    run("env", "-C", TOP, "sh", "-ec", script, seconds=600).check()
    (package,) = (BUILD / "deb").glob("ucx-crypto_*.deb")
    ucx = run("dpkg-query", "-W", "-f", "${Version}", "libucx0").output
    assert f"libucx0 (= {ucx})" in run("dpkg-deb", "--field", package, "Depends").output
    shutil.copy(package, place / "package.deb")
    check_job(place, "dpkg-deb --extract package.deb .", "usr")


def test_tarball(place):
    run("make", "-C", BUILD / "main", "-j2", "distcheck", seconds=1200).check()
    (tarball,) = (BUILD / "main").glob("ucx-crypto-*.tar.gz")
    shutil.move(tarball, place)
    commands = BY_HAND.split("\n", 1)[1]
    check_job(place, f"tar xf *.tar.gz; cd ucx-crypto-*/\n{commands}", ".local")


def test_clone_without_root(place):
    if not (TOP / ".git").exists():
        pytest.skip("this tree is not a clone")

    run(
        "git",
        "-c",
        "safe.directory=*",
        "clone",
        "--bare",
        "--no-local",
        TOP,
        place / "origin",
    ).check()
    # In a user namespace, whoever runs the tests has no root to give up.
    nobody = []
    if run("chown", "-R", "65534:65534", place).status == 0:
        nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        if run(*nobody, "unshare", "--user", "true").status != 0:
            pytest.skip("the test bed needs root here, for lack of user namespaces")
    check_job(
        place,
        f"git clone file:///mnt/origin clone; cd clone\n{BY_HAND}",
        ".local",
        *nobody,
    )


def test_configure_names_the_source_to_get(home):
    version = re.search(r"\d+\.\d+\.\d+", run("ucx_info", "-v").output)[0]
    run(TOP / "configure").check_stopped(f"the tag v{version}", "--with-ucx-source=DIR")
