"""The plugin's phases, run by DevStack's own functions."""

import configparser
import re

import pytest
from packaging.requirements import Requirement

from tests.devstack.machine import (
    AGENT_CONF,
    CHECKOUT,
    FTC_CONF,
    HERE,
    HORIZON_LOCAL,
    ML2_CONF,
    NEUTRON_CONF,
    TEMPEST_CONF,
)

DEFAULT = "local.conf.sample"
SINGLE = "local.conf.ovs.sample"
CONTROLLER = "local.conf.controller.sample"
COMPUTE = "local.conf.compute.sample"
OVS_COMPUTE = "Q_AGENT=openvswitch\nENABLED_SERVICES=n-cpu,placement-client,q-agt\n"


@pytest.fixture(scope="module")
def single(make_machine):
    machine = make_machine(SINGLE, "enable_service q-qos\nFLOWTAP_TEMPEST_IMAGE=noble")
    (machine.root / TEMPEST_CONF).write_text(
        "[network-feature-enabled]\napi_extensions = qos, router\n"
    )
    machine.phases("stack")
    return machine


def test_our_steps_are_in_the_order_of_stack_sh(devstack):
    steps = re.findall(r"^ *(\w.*) # step$", (HERE / "phases.sh").read_text(), re.M)
    text = (devstack / "stack.sh").read_text()
    # An iterator, so each step is looked for after the last.
    lines = (line.strip().removeprefix("async_runfunc ") for line in text.splitlines())
    assert len(steps) > 10
    for step in steps:
        assert step.replace("run_plugins", "run_phase") in lines


def test_neutron_gets_the_plugin_and_the_extension_beside_others(single):
    neutron, ml2 = single.ini(NEUTRON_CONF), single.ini(ML2_CONF)
    assert neutron["DEFAULT"]["service_plugins"] == "router,qos,flowtap"
    assert ml2["ml2"]["mechanism_drivers"] == "openvswitch"
    assert ml2["agent"]["extensions"] == "qos,flowtap"
    assert ml2["flowtap"] == {"udp_port": "4790", "local_ip": "127.0.0.1"}
    assert single.firewall() == []


def test_neutron_and_keystone_start_with_notifications(single):
    for name in (NEUTRON_CONF, "keystone-at-start.conf"):
        options = single.ini(name)["oslo_messaging_notifications"]
        assert (options["driver"], options["retry"]) == ("messagingv2", "0")


def test_all_is_installed_under_constraints_and_before_the_migration(single):
    limit = f"install -c {single.root}/requirements/upper-constraints.txt "
    ours, more = (call.removeprefix(limit) for call in single.calls("pip"))
    assert ours == f"-e {single.root}/networking-flowtap[serve]"
    assert single.calls("edit-constraints")[0].endswith("-- networking-flowtap")
    calls = (single.root / "calls").read_text()
    assert calls.index("\npip ") < calls.index("\nneutron-db-manage ")

    setup = configparser.ConfigParser()
    setup.read(CHECKOUT / "setup.cfg")
    extras = setup["options.extras_require"]
    lines = "\n".join(extras[name] for name in ("server", "agent", "dashboard"))
    needed = {Requirement(line).name for line in lines.splitlines() if line}
    assert needed - {"horizon", "neutron", "neutron-lib"} == set(more.split())


def test_ftc_gets_its_user_and_a_private_file_and_is_started(single):
    calls = "\n".join(single.calls("openstack"))
    assert "role create flowtap_monitor" in calls
    assert set(re.findall(r"role add (\w+) --user ftc", calls)) == {"admin", "service"}
    assert single.ini(FTC_CONF)["service_auth"]["username"] == "ftc"
    assert (single.root / FTC_CONF).stat().st_mode & 0o777 == 0o600
    assert "start devstack@flowtap-ftc.service" in single.calls("systemctl")


def test_horizon_gets_all_of_the_panels_files(single):
    ours = (CHECKOUT / "flowtap/dashboard").glob("*/_[0-9]*.py")
    links = list((single.root / HORIZON_LOCAL).glob("*/*"))
    assert {link.resolve() for link in links} == set(ours) != set()
    assert all(link.parent.name == link.resolve().parent.name for link in links)


def test_tempest_gets_the_plugin_and_its_options(single):
    assert single.calls("tox")[0].endswith(f" {single.root}/networking-flowtap")
    assert single.ini(TEMPEST_CONF) == {
        "network-feature-enabled": {"api_extensions": "qos,router,flowtap"},
        "service_available": {"flowtap": "True"},
        "flowtap": {
            "policy_service": "True",
            "image_ref": "id-of-noble",
            "flavor_ref": "id-of-ds1G",
            "image_ssh_user": "ubuntu",
        },
    }


@pytest.mark.slow
def test_a_second_run_changes_nothing_and_clean_removes_all(make_machine):
    machine = make_machine(CONTROLLER, "FLOWTAP_UDP_PORT=4791")
    machine.phases("stack")
    first = machine.state()
    assert first["firewall"] == [
        "-N flowtap-tunnel",
        "-A INPUT -j flowtap-tunnel",
        "-A flowtap-tunnel -s 192.0.2.0/24 -p udp -m udp --dport 4791 -j ACCEPT",
        "-A flowtap-tunnel -p udp -m udp --dport 4791 -j DROP",
    ]
    assert machine.ini(AGENT_CONF)["flowtap"]["udp_port"] == "4791"
    machine.phases("stack")
    assert machine.state() == first

    # The rules go even if the setting has, and a refused setting does not stop us.
    machine.configure(DEFAULT, "FLOWTAP_UDP_PORT=4789")
    for is_first in (True, False):
        machine.phases("unstack")
        assert "stop devstack@flowtap-agent.service" in machine.calls("systemctl")
        assert any("--remove" in call for call in machine.calls("sudo")) == is_first
        assert "stop devstack@flowtap-ftc.service" in machine.calls("systemctl")
        machine.phases("clean")
    left = machine.state()
    assert left["firewall"] == []
    assert not [name for name in left if name.startswith(("horizon", "etc/f"))]
    assert not (machine.root / "data/ftc").exists()


def test_a_compute_node_gets_the_extension_alone(make_machine):
    ipv6 = "TUNNEL_IP_VERSION=6\nHOST_IPV6=2001:db8::12\n"
    peers = "FLOWTAP_TUNNEL_PEERS='2001:db8::11, 2001:db8::12'"
    machine = make_machine(COMPUTE, OVS_COMPUTE + ipv6 + peers)
    machine.phases("stack")
    ml2 = machine.ini(ML2_CONF)
    assert ml2["agent"]["extensions"] == "flowtap"
    assert ml2["flowtap"]["local_ip"] == ml2["ovs"]["local_ip"] == "2001:db8::12"
    assert sum("ACCEPT" in rule for rule in machine.firewall("ip6tables")) == 2
    assert machine.calls("pip")[0].endswith("/networking-flowtap")
    assert machine.calls("openstack") == machine.calls("tox") == []
    assert not any("ftc" in name for name in machine.state())


@pytest.mark.slow
def test_parts_can_be_disabled(make_machine):
    machine = make_machine(
        SINGLE, "disable_service flowtap-ftc flowtap-dashboard\nTEMPEST_PLUGINS=other"
    )
    machine.phases("stack")
    assert not [name for name in machine.state() if re.search("ftc|^horizon", name)]
    assert "ftc" not in " ".join(
        machine.calls("openstack") + machine.calls("systemctl")
    )
    assert machine.ini(TEMPEST_CONF)["flowtap"] == {"policy_service": "False"}
    assert machine.calls("tox")[0].endswith(f"other {machine.root}/networking-flowtap")


# As Neutron's own plugin does, and as those do that know nothing of the variable.
BY_VARIABLE = """plugin_agent_add_l2_agent_extension log
iniset /$Q_PLUGIN_CONF_FILE agent extensions $L2_AGENT_EXTENSIONS"""
BY_FILE = "iniset /$Q_PLUGIN_CONF_FILE agent extensions log"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "place"),
    [(BY_VARIABLE, "first"), (BY_VARIABLE, "more"), (BY_FILE, "first")],
    ids=["variable-before", "variable-after", "file-before"],
)
def test_another_plugins_extension_is_kept(make_machine, step, place):
    lines = {"first": "", "more": OVS_COMPUTE}
    lines[place] += "enable_plugin other unused"
    machine = make_machine(COMPUTE, **lines)
    plugin = machine.root / "other/devstack/plugin.sh"
    plugin.parent.mkdir(parents=True)
    plugin.write_text(f"if [[ $2 == post-config ]]; then\n{step}\nfi\n")
    machine.phases("stack")
    extensions = machine.ini(ML2_CONF)["agent"]["extensions"]
    assert sorted(extensions.split(",")) == ["flowtap", "log"]


@pytest.mark.parametrize(
    ("sample", "extras"), [(DEFAULT, "serve,ovn"), (COMPUTE, "ovn")]
)
def test_devstacks_default_of_ovn_gets_the_daemon(make_machine, sample, extras):
    machine = make_machine(sample)
    machine.phases("stack")
    assert machine.calls("pip")[0].endswith(f"/networking-flowtap[{extras}]")
    options = machine.ini(AGENT_CONF)
    neutron = machine.ini(NEUTRON_CONF)["DEFAULT"]
    assert options["DEFAULT"]["transport_url"] == neutron["transport_url"]
    assert options["flowtap"]["ovs_rundir"] == "/var/run/openvswitch"
    assert (machine.root / AGENT_CONF).stat().st_mode & 0o777 == 0o600
    assert "start devstack@flowtap-agent.service" in machine.calls("systemctl")
    assert "flowtap" not in machine.ini(ML2_CONF)
    if sample == DEFAULT:
        assert neutron["service_plugins"] == "ovn-router,flowtap"


def test_an_edge_is_started_on_request(make_machine):
    devices = "FLOWTAP_EDGE_OUTSIDE=eth1\nFLOWTAP_EDGE_INSIDE=eth2"
    machine = make_machine(DEFAULT, f"enable_service flowtap-edge\n{devices}")
    machine.phases("stack")
    assert machine.calls("pip")[0].endswith("[serve,ovn,edge]")
    login = machine.ini("etc/flowtap-edge/flowtap-edge.conf")["service_auth"]
    assert login["username"] == "flowtap-edge"
    assert "start devstack@flowtap-edge.service" in machine.calls("systemctl")
    machine.phases("unstack")
    removal = [call for call in machine.calls("sudo") if "flowtap-edge remove" in call]
    assert removal[0].endswith("--outside eth1 --inside eth2")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("enable_service flowtap-edge", "FLOWTAP_EDGE_OUTSIDE"),
        ("unset Q_ML2_PLUGIN_MECHANISM_DRIVERS", "which is 'ovn'"),
        ("Q_AGENT=macvtap_agent", "with OVN or the Open vSwitch agent"),
        ("disable_service q-agt", "enable_service q-agt"),
        ("disable_service mysql\nDATABASE_TYPE=postgresql", "MySQL or MariaDB"),
        ("FLOWTAP_UDP_PORT=4789", "FLOWTAP_UDP_PORT is '4789'"),
        ("FLOWTAP_UDP_PORT=65536", "FLOWTAP_UDP_PORT is '65536'"),
        ("FLOWTAP_UDP_PORT=vxlan", "FLOWTAP_UDP_PORT is 'vxlan'"),
        ("FLOWTAP_TUNNEL_PEERS=192.0.2.1,::1", "'::1' in FLOWTAP_TUNNEL_PEERS"),
        ("FLOWTAP_TEMPEST_IMAGE=missing", "image 'missing'"),
        (
            "[[post-config|/$Q_PLUGIN_CONF_FILE]]\n[agent]\nextensions = qos",
            "has lost flowtap",
        ),
    ],
)
def test_a_setting_that_cannot_work_stops_the_run(make_machine, lines, cause):
    done = make_machine(SINGLE, lines).phases("stack", check=False)
    assert done.returncode
    assert cause in done.stderr
