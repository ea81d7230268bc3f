"""The seeded model test. ``tox -e soak`` runs it for longer, with every fault."""

import os

import pytest

from tests.harness import switch
from tests.harness.model import Model

STEPS = int(os.environ.get("FLOWTAP_MODEL_STEPS", "20"))
SEED = int(os.environ.get("FLOWTAP_MODEL_SEED", "1"))
FAULTS = ["agent", "vswitchd", "ovsdb-server"]
if "FLOWTAP_MODEL_STEPS" in os.environ:
    FAULTS += ["neutron-api", "neutron-rpc", "rabbitmq", "mariadb"]


@pytest.mark.slow
@pytest.mark.timeout(300 + 60 * STEPS)
def test_flows_and_packets_follow_the_model(lab, idle):
    theirs = ["ovn-controller"] * (lab.options.backend == "ovn")
    model = Model(lab, SEED, FAULTS + theirs)
    try:
        for _ in range(STEPS):
            model.step()
    finally:
        model.close()
    switch.assert_idle(*lab.nodes())
    done = [name for name, _ in model.history]
    print(f"{model.probes} probes after", {n: done.count(n) for n in sorted(set(done))})
