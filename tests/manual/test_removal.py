"""The manual's steps for removal leave a plain, working Neutron."""

import re

import pytest

from flowtap.lab.options import Options
from tests.harness import scenarios, switch
from tests.harness.guest import Trial
from tests.harness.tenant import Tenant
from tests.harness.waiting import holds

pytestmark = pytest.mark.slow


def unlist(path, option):
    text, count = re.subn(rf"({option} = .*),flowtap", r"\1", path.read_text())
    assert count == 1
    path.write_text(text)


def test_removal(make_lab, steps):
    lab = make_lab(Options(nodes=2))
    tenant = Tenant(lab)
    net = tenant.network(ipv6=False)
    web, peer, waf = tenant.vms(web=(net, 1), peer=(net, 2), waf=(net, 2))
    tenant.redirect(web, waf)
    tenant.client.create_monitor(name="ids")
    tenant.client.create_policy(name="empty", text="p(1)")
    commands = [step.command for step in steps("how-to/install.rst", "Removing")]

    assert switch.unflooded_ports(lab.node(1))
    lab.service("ftc").stop()
    for command in (c for c in commands if c.startswith("openstack")):
        lab.shell("admin").check(["bash", "-o", "pipefail", "-c", command])
    for node in lab.nodes():
        assert holds(lambda node=node: not switch.unflooded_ports(node))
        unlist(lab.files.config("agent", node.number), "extensions")
        lab.service("agent", node).restart()
        for command in (c for c in commands if c.startswith("ovs-")):
            node.check(command.split())
        assert not switch.flows(node, switch.OURS)
        assert "flowtap" not in node.check(["ovs-vsctl", "list-ports", "br-int"])
    unlist(lab.files.config("neutron"), "service_plugins")
    for name in ("neutron-api", "neutron-rpc", "neutron-periodic"):
        lab.service(name).restart()

    assert not tenant.api.find_extension("flowtap")
    scenarios.introduce(web, [peer])
    with Trial() as trial:
        trial.send(peer, scenarios.broadcast(peer), reaches=[web])
    # Once-watched ports can still be deleted.
    tenant.undo.close()
    assert not list(tenant.api.ports(network_id=net.id))
