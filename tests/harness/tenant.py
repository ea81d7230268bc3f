"""One project's networks, VMs and contracts, made for a test and removed after it."""

import contextlib
import functools
import ipaddress
import itertools
import types
import uuid

from flowtap.client.api import Client
from tests.harness import switch
from tests.harness.guest import Guest
from tests.harness.waiting import eventually

_SUBNETS = itertools.count(1)

# What the secured VMs let in. Everything else is for tests of denial.
OPEN_UDP, OPEN_TCP, CLOSED = 5000, 8000, 7000
# All but this may leave them.
BARRED_UDP = 9


class Tenant:
    def __init__(self, lab, user="demo"):
        self.lab = lab
        self.connection = lab.connect(user)
        self.api = self.connection.network
        self.admin = lab.connect("admin").network
        self.client = Client(self.connection)
        self.project_id = self.connection.current_project_id
        self.guests = []
        self._contracts = []
        self.undo = contextlib.ExitStack()

    def close(self):
        self.delete_contracts()
        self.undo.close()

    def network(self, kind=None, dhcp=False, ipv6=True, **attrs):
        kind = kind or self.lab.options.tunnel_type
        physical = {"vlan": "physnet1", "flat": "physnet2"}
        if kind in physical:
            attrs["provider_physical_network"] = physical[kind]
        network = self.admin.create_network(
            project_id=self.project_id, provider_network_type=kind, **attrs
        )
        self.undo.callback(self.admin.delete_network, network)
        number = next(_SUBNETS)
        cidrs = {4: f"10.{number}.0.0/24", 6: f"fd00:{number}::/64"}
        network.subnet_ids = [
            self.api.create_subnet(
                network_id=network.id,
                ip_version=version,
                cidr=cidrs[version],
                is_dhcp_enabled=dhcp and version == 4,
            ).id
            for version in ((4, 6) if ipv6 else (4,))
        ]
        return network

    def router(self, *networks, external=None):
        gateway = (
            {"external_gateway_info": {"network_id": external.id}} if external else {}
        )
        router = self.api.create_router(**gateway)
        self.undo.callback(self.api.delete_router, router)
        for network in networks:
            subnet = network.subnet_ids[0]
            self.api.add_interface_to_router(router, subnet=subnet)
            self.undo.callback(
                self.api.remove_interface_from_router, router, subnet=subnet
            )
        return router

    def outside(self):
        """An external network, and a host on it."""
        network = self.network("flat", ipv6=False, is_router_external=True)
        address = self.api.get_subnet(network.subnet_ids[0]).gateway_ip
        host = self.lab.create_outside_host(uuid.uuid4().hex[:6], f"{address}/24")
        self.undo.callback(host.destroy)
        return network, types.SimpleNamespace(vm=host, ip=address)

    def free_address(self, network):
        """Of IPv4. Neutron gives addresses out at random, so no fixed one is safe."""
        (subnet,) = self.admin.subnets(network_id=network.id, ip_version=4)
        ports = self.admin.ports(network_id=network.id)
        taken = {each["ip_address"] for port in ports for each in port.fixed_ips}
        hosts = map(str, ipaddress.ip_network(subnet.cidr).hosts())
        return next(ip for ip in hosts if ip not in {*taken, subnet.gateway_ip})

    def floating_ip(self, external, guest):
        floating = self.api.create_ip(
            floating_network_id=external.id, port_id=guest.port_id
        )
        self.undo.callback(self.api.delete_ip, floating)
        return floating.floating_ip_address

    @functools.cached_property
    def security_group(self):
        group = self.api.create_security_group(name="flowtap-test")
        self.undo.callback(self.api.delete_security_group, group)
        for rule in group.security_group_rules:
            self.api.delete_security_group_rule(rule["id"])
        ranges = [
            ("ingress", "udp", OPEN_UDP, OPEN_UDP + 999),
            ("ingress", "tcp", OPEN_TCP, OPEN_TCP + 99),
            ("ingress", "icmp", None, None),
            ("egress", "udp", BARRED_UDP + 1, 65535),
            ("egress", "tcp", None, None),
            ("egress", "icmp", None, None),
        ]
        rules = [
            {
                "security_group_id": group.id,
                "direction": direction,
                "ethertype": family,
                "protocol": protocol,
                "port_range_min": low,
                "port_range_max": high,
            }
            for direction, protocol, low, high in ranges
            for family in ("IPv4", "IPv6")
        ]
        list(self.api.create_security_group_rules(rules))
        return group

    def port(self, network, secured=False, **attrs):
        if secured:
            attrs["security_group_ids"] = [self.security_group.id]
        else:
            attrs.update(is_port_security_enabled=False, security_group_ids=[])
        port = self.api.create_port(network_id=network.id, **attrs)
        self.undo.callback(self.admin.delete_port, port)
        return port

    def vms(self, wait=True, **specs):
        """Each is (network, node) or (network, node, port attributes)."""
        unique = uuid.uuid4().hex[:4]
        ports = {
            name: self.port(network, name=name, **(attrs[0] if attrs else {}))
            for name, (network, _, *attrs) in specs.items()
        }
        made = self.lab.create_vms(
            [
                (f"{name}-{unique}".replace("_", "-"), ports[name].id, spec[1])
                for name, spec in specs.items()
            ],
            wait,
        )
        guests = []
        for (name, spec), vm in zip(specs.items(), made, strict=True):
            self.undo.callback(vm.delete)
            guests.append(self.adopt(vm, name, vm.mac, vm.ips, spec[0].mtu, vm.port_id))
        return guests

    def adopt(self, *args, **kwargs):
        guest = Guest(*args, **kwargs)
        self.undo.callback(guest.close)
        self.guests.append(guest)
        return guest

    def tap(self, source, monitor, wait=True, **attrs):
        (contract,) = self.taps([(source, monitor, attrs)], wait)
        return contract

    def redirect(self, source, monitor, **attrs):
        return self.tap(source, monitor, action="redirect", **attrs)

    def taps(self, specs, wait=True):
        contracts = self.client.create_flowtaps(
            {"src_port_id": _id(source), **_destination(monitor), **attrs}
            for source, monitor, attrs in specs
        )
        self._contracts += contracts
        return [self.wait(contract) for contract in contracts] if wait else contracts

    def edit(self, contract, status="ACTIVE", **attrs):
        self.client.update_flowtap(contract, **attrs)
        return self.wait(contract, status)

    def wait(self, contract, status="ACTIVE", detail=""):
        def reached():
            now = self.client.get_flowtap(contract)
            said = (now.status, now.status_detail or "")
            assert said[0] == status and detail in said[1], said
            return now

        return eventually(reached, pause=0.1)

    def assert_counts(self, contract, direction, **wanted):
        def counted():
            stats = self.client.flowtap_stats(contract)[direction]
            flat = {**stats, **stats["dropped"]}
            assert {name: flat[name] for name in wanted} == wanted

        eventually(counted)

    def delete_contracts(self):
        while self._contracts:
            self.client.delete_flowtap(self._contracts.pop())

    def withdraw(self):
        """Delete the contracts, and wait until they have no effect."""
        self.delete_contracts()
        switch.assert_no_contracts(*self.lab.nodes())

    def reset(self):
        """Back to VMs that only listen, and no contracts."""
        self.withdraw()
        for guest in self.guests:
            guest.on_tagged = None
            guest.forget()


def _destination(monitor):
    if monitor is None:
        return {}
    if hasattr(monitor, "monitor_id"):
        return {"monitor_id": monitor.monitor_id}
    return {"dst_port_id": _id(monitor)}


def _id(port):
    return getattr(port, "port_id", None) or port.id
