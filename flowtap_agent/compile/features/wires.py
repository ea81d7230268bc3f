"""Join each port of the front bridge to br-int, where OVN does all the rest.

The wires pass the two tables in which `hooks` catches frames under ML2/OVS. A subport
has no interface, so it gets an ofport that exists only in our flows.
"""

from collections.abc import Iterator

from neutron_lib.plugins.ml2 import ovs_constants as ovs

from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities
from flowtap_agent.compile.flows import (
    Action,
    Output,
    PopVlan,
    PushVlan,
    Resubmit,
    SwitchFlow,
)
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.pipeline import Table, Then
from flowtap_agent.compile.topology import SwitchPort, Wire


def output(port: SwitchPort, max_len: int | None = None) -> list[Action]:
    """To the VM, on either back end."""
    if port.wire is None:
        return [Output(port.ofport, max_len)]
    return [*_tagging(port.wire), Output(port.wire.device, max_len)]


def _tagging(wire: Wire) -> list[Action]:
    if wire.vlan_id is None:
        return []
    return [PushVlan(), p.TCI.load(sum(term[1] for term in p.tagged(wire.vlan_id)))]


def flows(port: SwitchPort, wire: Wire) -> frozenset[SwitchFlow]:
    return frozenset(_flows(port, wire))


def _flows(port: SwitchPort, wire: Wire) -> Iterator[SwitchFlow]:
    start, inward = ovs.LOCAL_SWITCHING, ovs.BASE_INGRESS_TABLE
    outward = [*_tagging(wire), Output(wire.patch)]
    yield flow(start, priorities.WIRE, [p.IN_PORT.equals(port.ofport)], outward)
    to_port = [p.NEUTRON_PORT.equals(port.ofport)]
    yield flow(inward, priorities.WIRE, to_port, output(port))

    from_ovn = p.IN_PORT.equals(wire.patch)
    arrive: list[Action] = [p.NEUTRON_PORT.load(port.ofport), Resubmit(inward)]
    if wire.vlan_id is None:
        yield flow(start, priorities.WIRE, [from_ovn], arrive)
        return
    tag = p.tagged(wire.vlan_id)
    yield flow(start, priorities.SUBPORT, [from_ovn, *tag], [PopVlan(), *arrive])
    yield flow(
        start,
        priorities.SUBPORT,
        [p.IN_PORT.equals(wire.device), *tag],
        [PopVlan(), p.WRITABLE_IN_PORT.load(port.ofport), Resubmit(start)],
    )
    yield flow(
        Table.RESUME,
        priorities.Resume.TO_SUBPORT,
        [p.THEN.equals(Then.OUTPUT), p.SOURCE.equals(port.ofport)],
        output(port),
    )
