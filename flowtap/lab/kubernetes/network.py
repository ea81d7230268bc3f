"""The nodes' network: one of Neutron's, or without OpenStack a bridge."""

from typing import TYPE_CHECKING, Protocol

from flowtap.lab import guest, layout
from flowtap.lab.fabric import UNDERLAY
from flowtap.lab.host import Host
from flowtap.lab.kubernetes import plan
from flowtap.lab.options import Options

if TYPE_CHECKING:
    from openstack.connection import Connection


class Cloud(Protocol):
    """What the network needs of its `Lab`."""

    files: layout.Layout

    @property
    def options(self) -> Options: ...

    def attach(
        self, machine: Host, segment: str, *cidrs: str, device: str = ...
    ) -> None: ...

    def connect(self, user: str) -> "Connection": ...

    def create_vm(self, name: str, port_id: str, node: int) -> Host: ...


def _routes(family: int, own: int = 0) -> list[tuple[str, str]]:
    """Each other node's pod range, and its next hop. ``family`` is 0 or 1."""
    return [
        (plan.pod_ranges(number)[family], plan.addresses(number)[family])
        for number in plan.NUMBERS
        if number != own
    ]


def create(lab: Cloud) -> None:
    if not lab.options.has_openstack:
        return
    neutron = lab.connect("demo").network
    network = neutron.create_network(name=plan.NETWORK)
    for family, version in enumerate((4, 6)):
        neutron.create_subnet(
            network_id=network.id,
            name=f"{plan.NETWORK}-v{version}",
            ip_version=version,
            cidr=plan.NODE_RANGES[family],
            is_dhcp_enabled=False,
            host_routes=[{"destination": d, "nexthop": n} for d, n in _routes(family)],
        )


def add_machine(lab: Cloud, name: str, number: int) -> Host:
    """Boot a machine that has the addresses of that number, and routes to the pods."""
    if lab.options.has_openstack:
        machine = _create_vm(lab, name, number)
    else:
        machine = Host(lab.files, plan.machine(name))
        machine.boot()
        lab.attach(machine, UNDERLAY)
        lengths = (cidr.partition("/")[2] for cidr in plan.NODE_RANGES)
        cidrs = map("{}/{}".format, plan.addresses(number), lengths)
        guest.bring_up(machine, "eth0", map(guest.Address, cidrs, plan.GATEWAYS))
    machine.configure(
        *(
            f"ip route add {pods} via {node}"
            for family in (0, 1)
            for pods, node in _routes(family, number)
        )
    )
    return machine


def _create_vm(lab: Cloud, name: str, number: int) -> Host:
    neutron = lab.connect("demo").network
    pods = plan.pod_ranges(number) if number in plan.NUMBERS else ()
    port = neutron.create_port(
        name=name,
        network_id=neutron.find_network(plan.NETWORK, ignore_missing=False).id,
        fixed_ips=[{"ip_address": address} for address in plan.addresses(number)],
        allowed_address_pairs=[{"ip_address": cidr} for cidr in pods],
    )
    return lab.create_vm(name, port.id, (number - 1) % lab.options.nodes + 1)
