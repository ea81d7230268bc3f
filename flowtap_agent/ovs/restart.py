"""Silence the closed ports of a switch that has lost its flows, before Neutron can
give it any.

Neutron gets the switch's connection only from os-ken's ``ofctl_service``, which has
one thread. So what is done in a handler of that service comes first. The marks are in
OVSDB, which outlasts both the switch and the agent. `Mute.adopt` takes the ports over.
"""

import re
from typing import Any

from os_ken.base import app_manager
from os_ken.controller import ofp_event
from oslo_log import log as logging

from flowtap_agent.compile.pipeline import COOKIE
from flowtap_agent.neutron_private import bridge_named
from flowtap_agent.ovs.no_flood import ofctl
from flowtap_agent.ovs.ports import IntegrationBridge
from flowtap_agent.switch.connection import SwitchError

LOG = logging.getLogger(__name__)


def guard(bridge_name: str) -> None:
    """Call before Neutron writes its first flow."""
    ovsdb = IntegrationBridge(bridge_named(bridge_name))

    def connected(event: Any) -> None:
        if event.msg.datapath_id == ovsdb.dpid():
            _silence(ovsdb)

    service = app_manager.lookup_service_brick("ofctl_service")
    service.register_handler(ofp_event.EventOFPSwitchFeatures, connected)
    _silence(ovsdb)


def _silence(ovsdb: IntegrationBridge) -> None:
    if not (names := ovsdb.marks()):
        return
    try:
        count = ofctl(
            ovsdb.name, "dump-aggregate", f"cookie={COOKIE:#x}/-1", version=13
        )
    except SwitchError as error:
        # It is not up yet, and this is called again when it connects.
        LOG.info("FlowTap cannot count its flows: %s", error)
        return
    if not re.search(r"\bflow_count=0\b", count):
        return
    for name in names:
        try:
            for flag in ("no-receive", "no-forward"):
                ofctl(ovsdb.name, "mod-port", name, flag, version=13)
        except SwitchError as error:
            LOG.warning("FlowTap cannot silence port %s: %s", name, error)
