"""Find a flow in Neutron's tables that would take frames past FlowTap's hooks."""

from collections.abc import Iterator
from typing import Any

from neutron_lib.plugins.ml2 import ovs_constants as ovs
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as ofpp

from flowtap_agent.compile import priorities
from flowtap_agent.compile.pipeline import COOKIE
from flowtap_agent.compile.topology import Settings
from flowtap_agent.switch.connection import Switch


def rivals(switch: Switch, settings: Settings) -> list[str]:
    """Each as text for the log."""
    return sorted(
        f"table={each.table_id}, priority={each.priority}, cookie={each.cookie:#x}"
        for table, hook, out_port in _hooks(settings)
        for each in switch.dump_all(table, out_port)
        if each.priority >= hook and each.cookie != COOKIE and _passes_on(each)
    )


def _hooks(settings: Settings) -> Iterator[tuple[int, int, int]]:
    """The table, the priority, and the output that a rival must have."""
    yield ovs.LOCAL_SWITCHING, priorities.EGRESS, ofp.OFPP_ANY
    if settings.hooks_ingress:
        yield ovs.BASE_INGRESS_TABLE, priorities.FIREWALL, ofp.OFPP_ANY
    if settings.egress_direct:
        yield priorities.direct_table(settings), priorities.DIRECT, ofp.OFPP_ANY
    for table, priority in priorities.normal_flows(settings).items():
        yield table, priority + 1, ofp.OFPP_NORMAL


def _passes_on(stats: Any) -> bool:
    """One that drops, or comes back to its own table, hides no frame that goes on."""
    return any(
        isinstance(step, ofpp.OFPActionOutput | ofpp.OFPInstructionGotoTable)
        or getattr(step, "table_id", stats.table_id) not in (stats.table_id, 255)
        for instruction in stats.instructions
        for step in (instruction, *getattr(instruction, "actions", ()))
    )
