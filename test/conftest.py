import os

import pytest
from harness import TOOL, Cluster, run


def pytest_addoption(parser):
    parser.addoption("--hosts", help="two real hosts for test/verbs, as A,B")
    parser.addoption("--device", help="their UCX_NET_DEVICES, the RDMA device first")


def pytest_unconfigure(config):
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    count = {kind: len(stats.get(kind, [])) for kind in ("passed", "failed", "error")}
    print(f"{count['passed']} passed, {count['failed'] + count['error']} failed")


@pytest.fixture(scope="session", autouse=True)
def clean_environment(tmp_path_factory):
    """The user's own settings and key must not reach a test."""
    tmp_path_factory.getbasetemp()  # where the harness keeps output and captures
    for name in list(os.environ):
        if name.startswith(("UCX_", "XDG_CONFIG_HOME")):
            del os.environ[name]


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A fresh home and working folder, which every host of the test bed sees."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def key(home):
    run(TOOL, "keygen").check()
    return home / ".config/ucx-crypto/key"


@pytest.fixture
def cluster(key):
    return Cluster("a", "b")
