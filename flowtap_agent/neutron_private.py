"""All that the agent uses of Neutron beyond neutron-lib.

Neutron may change any of this in any release. The priorities of its flows, which are
as private, stand in `flowtap_agent.compile.priorities` and are checked at run time.
"""

from collections.abc import Sequence
from typing import Any

from neutron.agent import firewall
from neutron.agent.common import ovs_lib, utils
from neutron.agent.linux.openvswitch_firewall import OVSFirewallDriver
from neutron.api.rpc.callbacks import resources

from flowtap_agent.compile.topology import Firewall


def run_as_root(argv: Sequence[str], *, log_failure: bool = True) -> str:
    """Through the agent's privileged helper. Raises ``ProcessExecutionError``."""
    options = {"run_as_root": True, "privsep_exec": True}
    return str(utils.execute(argv, log_fail_as_error=log_failure, **options))


def firewall_of(driver_name: str) -> Firewall:
    driver = firewall.load_firewall_driver_class(driver_name)
    if issubclass(driver, OVSFirewallDriver):
        return Firewall.NATIVE
    hybrid = getattr(driver, "OVS_HYBRID_PLUG_REQUIRED", False)
    return Firewall.HYBRID if hybrid else Firewall.NONE


def bridge_named(name: str) -> Any:
    """For the time before the agent offers its bridges to extensions."""
    return ovs_lib.OVSBridge(name)


def openflow_app(bridge: Any) -> Any:
    """The os-ken application that holds the agent's connection to the switch."""
    return bridge._app


def project_of(agent_api: Any, port_id: str) -> str | None:
    """From the agent's cache, which has every port that it is wiring."""
    cache = agent_api.plugin_rpc.remote_resource_cache
    port = cache.get_resource_by_id(resources.PORT, port_id)
    return str(port.project_id) if port else None


def watch_rows(ovsdb_api: Any, events: Sequence[Any]) -> None:
    """Show the events each change, in the thread of the agent's OVSDB connection."""
    ovsdb_api.idl_monitor.notify_handler.watch_events(events)
