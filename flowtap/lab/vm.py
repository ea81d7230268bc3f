"""A virtual machine on one Neutron port, and Nova's part in its life."""

import contextlib
import json
import urllib.parse
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from flowtap.lab import guest, layout, ovn, processes
from flowtap.lab.errors import LabError
from flowtap.lab.fabric import Fabric
from flowtap.lab.host import Host
from flowtap.lab.node import Node
from flowtap.lab.options import Options
from flowtap.lab.vif import Vif

if TYPE_CHECKING:
    from flowtap.lab.api import Rest

_IDS_IN_A_URL = 100


class Cloud(Protocol):
    """What a VM needs of its lab."""

    name: str
    files: layout.Layout
    fabric: Fabric

    @property
    def options(self) -> Options: ...

    @property
    def neutron(self) -> "Rest": ...

    def node(self, number: int) -> Node: ...

    def vms(self) -> list["Vm"]: ...

    def log_path(self, service: str, node: int) -> Path: ...


class VmSpec(NamedTuple):
    name: str
    #: The port's id, or its name if no other port has that name.
    port_id: str
    node: int = 1
    dhcp: bool = False


class Vm(Host):
    """A host whose eth0 is wired to a tap device on a node."""

    def __init__(self, lab: Cloud, name: str) -> None:
        super().__init__(lab.files, f"vm-{layout.check_name('VM', name)}")
        self.name = name
        self._lab = lab
        self._path = lab.files.vms / f"{name}.json"

    def _load(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._path.read_text()))
        except FileNotFoundError:
            raise LabError(f"lab {self._lab.name} has no VM {self.name}") from None

    def _save(self, **fields: object) -> None:
        known = self._load() if self._path.exists() else {}
        partial = self._path.with_suffix(".partial")
        partial.write_text(json.dumps(known | fields))
        partial.replace(self._path)

    @property
    def port_id(self) -> str:
        return str(self._load()["port_id"])

    @property
    def mac(self) -> str:
        return str(self._load()["mac"])

    @property
    def ips(self) -> list[str]:
        return list(self._load()["ips"])

    @property
    def node(self) -> int:
        """The number of the node that it is on."""
        return int(self._load()["node"])

    def create(self, spec: VmSpec) -> None:
        """Bind the port, boot and plug, or else leave nothing behind."""
        node = self._lab.node(spec.node)
        if self._path.exists():
            raise LabError(f"VM {self.name} exists; delete it or choose another name")
        if spec.dhcp and "dhcp" not in self._lab.options.features:
            raise LabError("this lab has no DHCP agent; bring it up with dhcp")
        port = self._find_port(spec.port_id)
        taken = any(vm.port_id == port["id"] for vm in self._lab.vms())
        if taken or port["device_owner"].startswith(("network:", "trunk:")):
            raise LabError(
                f"port {spec.port_id} is in use by {port['device_owner']} "
                f"{port['device_id']}; choose a free port"
            )
        self._save(
            id=str(uuid.uuid4()),
            port_id=port["id"],
            node=spec.node,
            dhcp=spec.dhcp,
            mac=port["mac_address"],
            ips=[],
        )
        try:
            port = self._update_port(
                {
                    "device_owner": "compute:nova",
                    "device_id": self._load()["id"],
                    "binding:host_id": node.host,
                }
            )
            self._check_bound(port["binding:vif_type"], spec.node)
            self._save(mtu=self._mtu(port))
            self.boot()
            self._lab.fabric.cable(self._wire, self, "eth0", self._load()["mtu"])
            self._configure(port)
            # As Nova does, since the answer to the binding may name another bridge.
            self._plug(self._port())
        except BaseException:
            self.delete()
            raise

    def configure_addresses(self) -> None:
        """Give eth0 the addresses that the port has now."""
        self._configure(self._port())
        self.request_lease()

    def add_subport(self, port_id: str) -> str:
        """Set up the guest's device for a subport of its trunk; return its name."""
        subports = self._port().get("trunk_details", {}).get("sub_ports", [])
        vlans = {sub["port_id"]: sub["segmentation_id"] for sub in subports}
        if port_id not in vlans:
            raise LabError(f"port {port_id} is no subport of VM {self.name}'s trunk")
        port = self._find_port(port_id)
        device = guest.add_vlan_device(self, vlans[port_id], self._mtu(port))
        # The default routes stay on eth0.
        addresses = [guest.Address(a.cidr) for a in self._addresses(port)]
        guest.bring_up(self, device, addresses, port["mac_address"])
        processes.wait_for(
            f"subport {port_id} to be ACTIVE",
            lambda: self._find_port(port_id)["status"] == "ACTIVE",
        )
        return device

    def request_lease(self) -> None:
        """Ask DHCP for the IPv4 address, if the VM was created so."""
        if self._load()["dhcp"]:
            guest.lease(self, self._files.vms)

    def plug(self, wait: bool = True) -> None:
        """Plug the port in again, with new devices on the node, as a reboot does."""
        self.unplug()
        if wait:
            # Otherwise the old plug's ACTIVE would be taken for the new one's.
            processes.wait_for(
                f"the agent to report that port {self.port_id} is unplugged",
                lambda: self._port()["status"] != "ACTIVE",
            )
        self._plug(self._port())
        if wait:
            wait_until_active(self._lab, [self])

    def soft_reboot(self) -> None:
        """Only the tap is made anew. This is not for hybrid plugging."""
        vif = self._vif(self.node)
        vif.renew(self._load()["mtu"])
        self._lab.fabric.splice(self._wire, vif.wire)

    def unplug(self) -> None:
        """Remove the devices on the node. The port stays bound, the guest alive."""
        self._vif(self.node).unplug()

    def migrate(self, node: int, wait: bool = True) -> None:
        """Move to another node as in a live migration; connections survive.

        Without ``wait`` it moves whether or not that node has wired the port.
        """
        source, target = self._vif(self.node), self._vif(node)
        if node == self.node:
            raise LabError(f"VM {self.name} is on node {node} already")
        neutron, bindings = self._lab.neutron, f"/ports/{self.port_id}/bindings"
        port = self._port()
        profile = port["binding:profile"]
        host = target.node.host
        binding = neutron("POST", bindings, {"binding": {"host": host}})["binding"]
        try:
            self._check_bound(binding["vif_type"], node)
            self._update_port({"binding:profile": {**profile, "migrating_to": host}})
            # Nova takes the bridge from what it last saw of the port.
            seen = port["binding:vif_details"]
            bridge = {key: seen[key] for key in seen.keys() & {"bridge_name"}}
            self._plug_vif(target, binding["vif_details"] | bridge)
            if wait and port["admin_state_up"]:
                self._wait_until_wired(target)
        except BaseException:
            target.unplug()
            neutron("DELETE", f"{bindings}/{host}")
            self._update_port({"binding:profile": profile})
            raise
        self._lab.fabric.splice(self._wire, target.wire)
        with contextlib.suppress(LabError):  # It may have been unplugged.
            self._lab.fabric.silence(source.wire)
        self._save(node=node)
        guest.announce(self, self.mac)
        neutron("PUT", f"{bindings}/{host}/activate")
        source.unplug()
        neutron("DELETE", f"{bindings}/{source.node.host}")
        self._update_port({"binding:profile": profile})
        if wait and target.node.backend == "ovs":
            wait_until_active(self._lab, [self])
        elif wait and port["admin_state_up"]:
            # Neutron misses the move if the old node's controller has been restarted.
            processes.wait_for(
                f"OVN to bind port {self.port_id} to {host}",
                lambda: ovn.is_bound(target.node, self.port_id, host),
            )
        # QEMU too repeats it, since the first may precede the agent's work.
        guest.announce(self, self.mac)

    def delete(self) -> None:
        """End its processes, unplug it, and unbind its port if that still exists."""
        if not self._path.exists():
            return
        self.unplug()
        self._lab.fabric.remove(self._wire)
        self.destroy()
        if self._lab.neutron("GET", f"/ports?id={self.port_id}&fields=id")["ports"]:
            self._update_port(
                {"device_owner": "", "device_id": "", "binding:host_id": None}
            )
        self._path.unlink()

    @property
    def _wire(self) -> str:
        return f"vm-{self.port_id[:11]}"

    def _vif(self, node: int) -> Vif:
        return Vif(self._lab.fabric, self._lab.node(node), self.port_id)

    def _find_port(self, wanted: str) -> Any:
        for key in ("id", "name") if wanted else ():
            query = urllib.parse.urlencode({key: wanted})
            ports = self._lab.neutron("GET", f"/ports?{query}")["ports"]
            if len(ports) > 1:
                raise LabError(f"{len(ports)} ports are named {wanted}; give an id")
            if ports:
                return ports[0]
        raise LabError(f"no port has the id or name {wanted!r}; create it first")

    def _port(self) -> Any:
        return self._lab.neutron("GET", f"/ports/{self.port_id}")["port"]

    def _update_port(self, fields: dict[str, Any]) -> Any:
        path = f"/ports/{self.port_id}"
        return self._lab.neutron("PUT", path, {"port": fields})["port"]

    def _check_bound(self, vif_type: str, node: int) -> None:
        if vif_type != "ovs":
            raise LabError(
                f"Neutron could not bind port {self.port_id} on node {node} "
                f"({vif_type}); check that the node's agent is alive and serves "
                "this type of network"
            )

    def _mtu(self, port: Any) -> int:
        path = f"/networks/{port['network_id']}"
        return int(self._lab.neutron("GET", path)["network"]["mtu"])

    def _addresses(self, port: Any) -> list[guest.Address]:
        path = f"/subnets?network_id={port['network_id']}"
        subnets = self._lab.neutron("GET", path)["subnets"]
        return guest.addresses_of(port, {subnet["id"]: subnet for subnet in subnets})

    def _configure(self, port: Any) -> None:
        addresses = self._addresses(port)
        if self._load()["dhcp"]:
            addresses = [address for address in addresses if address.version == 6]
        guest.bring_up(self, "eth0", addresses, port["mac_address"])
        ips = [fixed["ip_address"] for fixed in port["fixed_ips"]]
        self._save(mac=port["mac_address"], ips=ips)

    def _plug(self, port: Any) -> None:
        vif = self._vif(self.node)
        self._plug_vif(vif, port["binding:vif_details"])
        self._lab.fabric.splice(self._wire, vif.wire)

    def _plug_vif(self, vif: Vif, details: dict[str, Any]) -> None:
        state = self._load()
        vif.plug(state["mac"], state["mtu"], state["id"], details)

    def _wait_until_wired(self, vif: Vif) -> None:
        processes.wait_for(
            f"the agent of {vif.node.host} to wire port {self.port_id}",
            lambda: self.port_id in vif.node.wired_ports(),
        )


def wait_until_active(lab: Cloud, vms: Iterable[Vm]) -> None:
    """Wait until agents have wired the VMs' ports and Neutron calls them ACTIVE."""
    pending = {vm.port_id: vm for vm in vms}

    def settle(ids: list[str], **state: object) -> None:
        for start in range(0, len(ids), _IDS_IN_A_URL):
            batch = ids[start : start + _IDS_IN_A_URL]
            filters = {"id": batch, "fields": "id", **state}
            query = urllib.parse.urlencode(filters, doseq=True)
            for port in lab.neutron("GET", f"/ports?{query}")["ports"]:
                del pending[port["id"]]

    def none_pending() -> bool:
        # The status alone may still be that of the node which a port has left.
        nodes = {vm.node for vm in pending.values()}
        wired = {n: lab.node(n).wired_ports() for n in nodes}
        ids = [id for id, vm in pending.items() if id in wired[vm.node]]
        settle(ids, status="ACTIVE")
        return not pending

    # A disabled port never becomes ACTIVE.
    settle(list(pending), admin_state_up=False)
    if not processes.holds_within(processes.patience(), none_pending):
        vm = next(iter(pending.values()))
        raise LabError(
            f"the port of VM {vm.name} is not ACTIVE after {processes.patience()} s; "
            f"see {lab.log_path('agent', vm.node)}"
        )
