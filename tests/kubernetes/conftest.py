"""A cluster for each module, and a shop of pods in it."""

import pytest

from flowtap.lab.errors import LabError
from flowtap.lab.kubernetes.cluster import Cluster, check_machine
from flowtap.lab.kubernetes.deployment import Deployment
from flowtap.lab.lab import Lab
from tests.kubernetes.shop import ALONE, Shop


@pytest.fixture(scope="session", autouse=True)
def _programs():
    try:
        check_machine()
    except LabError as error:
        pytest.skip(f"run by tox -e kubernetes: {error}")


@pytest.fixture(scope="module")
def options():
    return ALONE


@pytest.fixture(scope="module")
def cluster(make_lab, options):
    """That of the running lab which FLOWTAP_LAB names, if it is of the right kind."""
    lab = Lab()
    if not (
        lab.is_up()
        and "kubernetes" in lab.options.features
        and lab.options.without == options.without
    ):
        lab = make_lab(options)
    return Cluster(lab)


@pytest.fixture(scope="module")
def shop(cluster):
    made = Shop(cluster)
    yield made
    made.close()


@pytest.fixture(scope="module")
def flowtap(cluster):
    """Not deployed yet. It is removed after the module."""
    deployment = Deployment(cluster)
    yield deployment
    if cluster.get("daemonsets", "--all-namespaces"):
        deployment.remove()
