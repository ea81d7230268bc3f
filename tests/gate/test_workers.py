"""Several workers on one interface act as one gate."""

import signal
from pathlib import Path

import psutil
import pytest

from tests.gate import policy
from tests.gate.rig import PATIENCE
from tests.gate.servers import ask, is_refused, request
from tests.harness.waiting import holds


def family(gate):
    """The workers, and any Zeeks."""
    workers = psutil.Process(gate.process.pid).children()
    return workers, [zeek for worker in workers for zeek in worker.children()]


def are_gone(processes):
    def lives(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return holds(lambda: not any(map(lives, processes)), PATIENCE)


def test_each_port_has_one_worker_and_probes_need_all(own_gate):
    gate = own_gate("--workers", "2")
    gate.assign({10: policy.web("out"), 11: policy.web("in"), 21: policy.web("in")})
    for tenant in (gate.network.red, gate.network.blue):
        with tenant.connect() as client:
            ask(client, request("GET", "/ok"))
            assert is_refused(client, request("DELETE", "/ok"))
        assert tenant.web.begun == [("GET", "/ok")]
    gate.find("worker-1/flowtap_alerts", vlan=10)
    gate.find("worker-2/flowtap_alerts", vlan=21)
    assert holds(lambda: all(gate.status()["ports"].values()), PATIENCE)
    status = gate.status()
    assert len(status["ports"]) == 4
    assert status["packets"] == sum(status["ports"].values())

    workers, _ = family(gate)
    for worker in workers:
        assert gate.network.probe()
        worker.suspend()
        try:
            assert not gate.network.probe(seconds=0.3)
        finally:
            worker.resume()
    assert gate.stop() == 0
    assert are_gone(workers)


@pytest.mark.zeek
def test_each_worker_has_its_own_zeek(own_gate):
    gate = own_gate("--workers", "2", "--zeek", "zeek")
    gate.assign({10: policy.web("out"), 21: policy.web("in")})
    for tenant in (gate.network.red, gate.network.blue):
        with tenant.connect() as client:
            ask(client, request("GET", "/ok"))
    for worker, tags in (("worker-1", (10, 20)), ("worker-2", (11, 21))):
        for tag in tags:
            gate.find(f"{worker}/http", uri="/ok", **{"id.ctx.vlan": tag})
        assert {r["id.ctx.vlan"] for r in gate.log(f"{worker}/http")} == set(tags)


@pytest.mark.parametrize(
    "victim", [pytest.param("zeek", marks=pytest.mark.zeek), "worker", "gate"]
)
def test_when_one_ends_all_do(own_gate, victim):
    script = ["--script", Path(__file__).with_name("operator.zeek")]
    gate = own_gate("--workers", "2", *(script if victim == "zeek" else ()))
    workers, zeeks = family(gate)
    victims = {"zeek": zeeks, "worker": workers, "gate": [gate.process]}
    victims[victim][-1].send_signal(signal.SIGKILL)
    status = gate.process.wait(PATIENCE)
    assert are_gone([*workers, *zeeks])
    if victim != "gate":
        assert status == 1
        assert "worker-2 ended with status" in gate.errors
