"""``flowtap-agent`` as an operator meets it: its link, its metrics and its errors."""

import contextlib

import pytest
from prometheus_client.parser import text_string_to_metric_families

from flowtap import sync
from flowtap.lab import ini
from tests.harness import traffic
from tests.harness.frames import udp
from tests.harness.guest import check

pytestmark = [pytest.mark.ovn, pytest.mark.cross_section]

METRICS_PORT = 9465


@contextlib.contextmanager
def reconfigured(lab, node, settings):
    path, agent = lab.files.config("agent", node), lab.service("agent", node)
    before = path.read_text()
    agent.stop()
    path.write_text(before + ini.render(settings))
    try:
        yield agent
    finally:
        path.write_text(before)
        agent.restart()


def test_a_node_without_a_broker_uses_the_api(lab, demo, tenant, town):
    settings = {
        "DEFAULT": {"transport_url": "fake://"},
        "flowtap": {"link": "api", "metrics_port": METRICS_PORT},
    }
    with reconfigured(lab, 1, settings) as agent:
        agent.start()
        (vm,) = tenant.vms(rover=(town.net, 2))
        town.remote.hand_back()
        contract = demo.redirect(vm, town.remote, flow="udp; tp_dst = 5001")
        vm.vm.migrate(1)
        demo.wait(contract)
        traffic.until_it_passes(vm, town.far)
        check(vm, frame := udp(vm, town.far, 5001), [town.far])
        assert town.remote.copies(frame)
        demo.assert_counts(contract, "egress", packets=1)

        text = lab.node(1).check(["curl", "-s", f"http://127.0.0.1:{METRICS_PORT}"])
        families = {f.name: f.samples for f in text_string_to_metric_families(text)}
        counts = {s.labels["status"]: s.value for s in families["flowtap_contracts"]}
        assert counts["ACTIVE"] == 1


@pytest.mark.parametrize(
    ("user", "call", "status", "words"),
    [
        ("demo", {"method": "guarded", "arguments": {}}, 403, "disallowed"),
        ("service", {"method": "__init__", "arguments": {}}, 400, "one of admit"),
        ("service", {"method": "pull", "arguments": {"host": "a"}}, 400, "port_ids"),
        ("service", {"method": "pull", "arguments": []}, 400, "arguments"),
        (
            "service",
            {"method": "report", "arguments": {"host": "a", "reports": [{}]}},
            400,
            "port_id",
        ),
    ],
)
def test_the_api_refuses_a_wrong_call(lab, user, call, status, words):
    answer = lab.connect(user).network.post(f"/{sync.API_PATH}", json=call)
    assert (answer.status_code, words in answer.text) == (status, True), answer.text


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"flowtap": {"udp_port": 6081}}, "which OVN's own tunnels use"),
        ({"flowtap": {"link": "smoke"}}, "Valid values are [rpc, api]"),
        ({"flowtap": {"ovs_rundir": "/run/nowhere"}}, "cannot reach ovsdb-server"),
        (
            {"flowtap": {"link": "api"}, "service_auth": {"auth_type": ""}},
            "needs an auth_type",
        ),
    ],
)
def test_a_wrong_setting_is_named(lab, tmp_path, settings, words):
    own = tmp_path / "own.conf"
    own.write_text(ini.render({"flowtap": {"state_path": tmp_path}}, settings))
    files = ["--config-file", lab.files.config("agent", 1), "--config-file", own]
    done = lab.node(1).run(["flowtap-agent", *files], timeout=60)
    assert done.returncode == 1 and words in done.stderr
    assert "Traceback" not in done.stderr


def test_a_switch_that_is_too_old_is_refused(lab, tmp_path):
    node, own = lab.node(1), tmp_path / "own.conf"
    own.write_text(ini.render({"flowtap": {"state_path": tmp_path}}))
    files = ["--config-file", lab.files.config("agent", 1), "--config-file", own]
    node.vsctl("set", "Open_vSwitch", ".", 'ovs_version="3.1.0"')
    try:
        assert "Upgrade it" in node.run(["flowtap-agent", *files], timeout=60).stderr
    finally:
        node.vsctl("clear", "Open_vSwitch", ".", "ovs_version")
