"""Neutron still has each private name that FlowTap uses.

A failure here names what a new Neutron has moved. The remedy belongs in one of the two
``neutron_private`` modules.
"""

import inspect
import pkgutil

import pytest

from flowtap.server import neutron_private

OVS_AGENT = "neutron.plugins.ml2.drivers.openvswitch.agent"
# Names that exist only at run time, and the source that makes each.
ASSIGNED = [
    ("neutron.pecan_wsgi.controllers.resource", f"'{neutron_private.PATH_IDS}'"),
    ("neutron.pecan_wsgi.hooks.context", "request.context['neutron_context'] ="),
    (f"{OVS_AGENT}.openflow.native.ofswitch:OpenFlowSwitchMixin", "self._app ="),
    (f"{OVS_AGENT}.ovs_agent_extension_api:OVSAgentExtensionAPI", "self.plugin_rpc ="),
    ("neutron.notifiers.nova:Notifier", "self.batch_notifier ="),
    ("neutron.agent.rpc:CacheBackedPluginApi", "self.remote_resource_cache ="),
    ("neutron.agent.resource_cache:RemoteResourceCache", "def get_resource_by_id("),
    ("neutron.agent.ovsdb.impl_idl", "idl_monitor ="),
    ("neutron.agent.ovsdb.native.connection", "self.notify_handler ="),
    ("ovsdbapp.backend.ovs_idl.connection:Connection", "self.lock ="),
]


@pytest.mark.parametrize("name", neutron_private.NAMES)
def test_the_server_finds(name):
    assert getattr(neutron_private, name) is not None


def test_a_name_that_is_gone_is_told_by_its_place(monkeypatch):
    monkeypatch.setitem(neutron_private.NAMES, "Tag", "neutron.objects.base:Gone")
    with pytest.raises(ImportError, match=r"needs neutron\.objects\.base:Gone"):
        from flowtap.server.neutron_private import Tag  # noqa: F401


@pytest.mark.parametrize(("place", "text"), ASSIGNED)
def test_neutron_still_sets(place, text):
    assert text in inspect.getsource(pkgutil.resolve_name(place)), (
        f"{place} no longer has `{text}`"
    )


@pytest.mark.parametrize(
    ("driver", "kind"),
    [("openvswitch", "NATIVE"), ("iptables_hybrid", "HYBRID"), ("noop", "NONE")],
)
def test_the_agent_knows_each_firewall_driver(driver, kind):
    from flowtap_agent.neutron_private import firewall_of

    assert firewall_of(driver).name == kind


def test_the_agent_can_still_run_commands_through_privsep():
    from neutron.agent.common import utils

    taken = inspect.signature(utils.execute).parameters
    assert {"run_as_root", "privsep_exec", "log_fail_as_error"} <= taken.keys()
