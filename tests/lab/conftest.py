"""Fixtures for the lab's own tests."""

import pytest

from tests.lab.cloud import Cloud


@pytest.fixture(scope="module")
def cloud(lab):
    cloud = Cloud(lab)
    with cloud.undo:
        yield cloud


@pytest.fixture(scope="module")
def network(cloud):
    return cloud.network("10.1.0.0/24")


@pytest.fixture(scope="module")
def pair(cloud, network):
    """VMs on nodes 1 and 2."""
    return cloud.vms((cloud.port(network), 1), (cloud.port(network), 2))
