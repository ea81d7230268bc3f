"""Several workers on one interface act as one gate."""

import signal

import psutil
import pytest

from tests.gate import policy
from tests.gate.rig import PATIENCE
from tests.gate.servers import ask, is_refused, request
from tests.harness.waiting import holds

pytestmark = pytest.mark.slow


def family(gate):
    """The workers, and the Zeek of each."""
    workers = psutil.Process(gate.process.pid).children()
    return workers, [worker.children()[0] for worker in workers]


def are_gone(processes):
    def lives(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return holds(lambda: not any(map(lives, processes)), PATIENCE)


def test_each_port_has_one_worker_and_probes_need_all(own_gate):
    gate = own_gate("--workers", "2")
    gate.assign({10: policy.web("out"), 21: policy.web("in")})
    for tenant in (gate.network.red, gate.network.blue):
        with tenant.connect() as client:
            ask(client, request("GET", "/ok"))
            assert is_refused(client, request("DELETE", "/ok"))
        assert tenant.web.begun == [("GET", "/ok")]
    for worker, tags in (("worker-1", (10, 20)), ("worker-2", (11, 21))):
        for tag in tags:
            gate.find(f"{worker}/http", uri="/ok", **{"id.ctx.vlan": tag})
        assert {r["id.ctx.vlan"] for r in gate.log(f"{worker}/http")} == set(tags)
    gate.find("worker-1/flowtap_alerts", vlan=10)
    gate.find("worker-2/flowtap_alerts", vlan=21)
    assert holds(lambda: all(gate.status()["ports"].values()), PATIENCE)
    status = gate.status()
    assert len(status["ports"]) == 4
    assert status["packets"] == sum(status["ports"].values())

    workers, zeeks = family(gate)
    for zeek in zeeks:
        assert gate.network.probe()
        zeek.suspend()
        try:
            assert not gate.network.probe(seconds=0.3)
        finally:
            zeek.resume()
    assert gate.stop() == 0
    assert are_gone([*workers, *zeeks])


@pytest.mark.parametrize("victim", ["zeek", "worker", "gate"])
def test_when_one_ends_all_do(own_gate, victim):
    gate = own_gate("--workers", "2")
    workers, zeeks = family(gate)
    victims = {"zeek": zeeks[1], "worker": workers[1], "gate": gate.process}
    victims[victim].send_signal(signal.SIGKILL)
    status = gate.process.wait(PATIENCE)
    assert are_gone([*workers, *zeeks])
    if victim != "gate":
        assert status == 1
        assert "worker-2 ended with status" in gate.errors
