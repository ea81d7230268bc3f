"""Small steps that the lab's own tests share."""

import contextlib
import ipaddress
import socket
import subprocess
import uuid

from flowtap.lab.layout import SCRIPTS
from flowtap.lab.processes import patience, wait_for


class Cloud:
    """Makes Neutron resources and VMs as an admin, and removes them afterwards."""

    def __init__(self, lab):
        self.lab = lab
        self.api = lab.connect().network
        self.undo = contextlib.ExitStack()
        self.group = self.make("security_group", name="open")
        for family in ("IPv4", "IPv6"):
            self.api.create_security_group_rule(
                security_group_id=self.group.id, direction="ingress", ethertype=family
            )

    def make(self, kind, **fields):
        made = getattr(self.api, f"create_{kind}")(**fields)
        self.undo.callback(getattr(self.api, f"delete_{kind}"), made)
        return made

    def network(self, *cidrs, dhcp=False, **fields):
        network = self.make("network", **fields)
        for cidr in cidrs:
            self.api.create_subnet(
                network_id=network.id,
                cidr=cidr,
                ip_version=ipaddress.ip_network(cidr).version,
                is_dhcp_enabled=dhcp,
            )
        return self.api.get_network(network.id)

    def port(self, network, **fields):
        fields.setdefault("security_group_ids", [self.group.id])
        return self.make("port", network_id=network.id, **fields)

    def vms(self, *placed, dhcp=False):
        """One VM for each (port, node)."""
        vms = self.lab.create_vms(
            (uuid.uuid4().hex[:8], port.id, node, dhcp) for port, node in placed
        )
        for vm in vms:
            self.undo.callback(vm.delete)
        return vms


def provider(kind):
    fields = {"provider_network_type": kind}
    if physnet := {"vlan": "physnet1", "flat": "physnet2"}.get(kind):
        fields["provider_physical_network"] = physnet
    return fields


def pings(host, address, *flags):
    return host.run(["ping", "-c1", "-W1", *flags, address]).returncode == 0


def reach(host, address, *flags):
    wait_for(f"an answer from {address}", lambda: pings(host, address, *flags))


@contextlib.contextmanager
def connection(client, server, address):
    """Both ends of a TCP connection."""
    reach(client, address)
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with server.socket(family) as listener, client.socket(family) as near:
        listener.bind(("", 0))
        listener.listen()
        listener.settimeout(patience())
        near.settimeout(patience())
        near.connect((address, listener.getsockname()[1]))
        with listener.accept()[0] as far:
            far.settimeout(patience())
            yield near, far


def exchange(near, far):
    """Several full-size segments each way."""
    data = uuid.uuid4().bytes * 500
    for sender, receiver in ((near, far), (far, near)):
        sender.sendall(data)
        with receiver.makefile("rb") as stream:
            assert stream.read(len(data)) == data


def talk(client, server, address=None):
    """Exchange data by TCP, and return the client's address as the server saw it."""
    with connection(client, server, address or server.ips[0]) as ends:
        exchange(*ends)
        return ends[1].getpeername()[0]


def cli(name, *words, **kwargs):
    return subprocess.run(
        command(name, *words), capture_output=True, text=True, **kwargs
    )


def command(name, *words):
    return ["env", f"FLOWTAP_LAB={name}", SCRIPTS / "flowtap-lab", *words]
