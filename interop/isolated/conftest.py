"""Replicas on machines of their own."""

import os
import secrets

import pytest

from harness.apogee import Apogee
from harness.cluster import Cluster
from harness.machines import machines


def pytest_configure():
    if "APOGEE_ISOLATED" not in os.environ:
        pytest.exit("these change the network that they run in; start them with interop/isolate")


@pytest.fixture
def hosts():
    with machines(int(os.environ.get("NODES", "3"))) as made:
        yield made


@pytest.fixture
def make_cluster(hosts, tmp_path):
    def make(floating=None):
        (tmp_path / "secret").write_text(secrets.token_hex())
        nodes = [
            Apogee(it.host, tmp_path / it.name, "--allow-anonymous", prefix=it.prefix)
            for it in hosts
        ]
        cluster = Cluster(nodes, "--peer-secret-file", str(tmp_path / "secret"), floating=floating)
        cluster.hasty = True
        return cluster

    return make
