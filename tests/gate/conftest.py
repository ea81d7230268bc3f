"""One network and one gate for most tests, and gates of their own for the rest."""

import pytest

from tests.gate.rig import Gate, Network, running


@pytest.fixture(scope="session")
def shared_gate(tmp_path_factory):
    yield from running(tmp_path_factory.mktemp("gate"))


@pytest.fixture
def gate(shared_gate):
    for tenant in (shared_gate.network.red, shared_gate.network.blue):
        for web in (tenant.web, tenant.other):
            web.begun.clear()
            web.requests.clear()
            web.ends.clear()
    yield shared_gate
    shared_gate.network.impair()


@pytest.fixture
def red(gate):
    return gate.network.red


@pytest.fixture
def blue(gate):
    return gate.network.blue


@pytest.fixture
def own_gate(tmp_path):
    network, gates = Network(), []

    def start(*options):
        gates.append(Gate(network, tmp_path, *options))
        return gates[-1]

    start.network = network
    yield start
    for started in gates:
        started.stop()
    network.close()
