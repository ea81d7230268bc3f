"""Plug a port into a node's switch, as os-vif and libvirt do."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from flowtap.lab.fabric import Fabric, no_offloads
from flowtap.lab.node import Node
from flowtap.sync import PARKING_BRIDGE

_DEAD_VLAN = 4095


@dataclasses.dataclass(frozen=True)
class Vif:
    """The devices of one port on one node."""

    fabric: Fabric
    node: Node
    port_id: str

    def _device(self, prefix: str) -> str:
        return prefix + self.port_id[:11]

    @property
    def tap(self) -> str:
        return self._device("tap")

    @property
    def wire(self) -> str:
        """The tap's other end in the fabric, where a hypervisor would read it."""
        return self._device(f"n{self.node.number}-")

    def plug(self, mac: str, mtu: int, vm_id: str, details: Mapping[str, Any]) -> None:
        """``details`` is the binding's ``vif_details``."""
        bridge = details.get("bridge_name", "br-int")
        if self.node.backend == "ovn":
            self._plug_for_ovn(bridge, self._identity(mac, vm_id), mtu)
            return
        self.fabric.cable(self.wire, self.node, self.tap, mtu)
        devices = [self.tap]
        commands = []
        if details.get("ovs_hybrid_plug"):
            qbr, qvb, qvo = map(self._device, ("qbr", "qvb", "qvo"))
            devices += [qbr, qvb, qvo]
            commands += [
                f"ip link add {qbr} type bridge"
                " forward_delay 0 ageing_time 0 mcast_snooping 0",
                f"ip link add {qvb} mtu {mtu} type veth peer name {qvo} mtu {mtu}",
                f"ip link set {qvb} master {qbr}",
                f"ip link set {self.tap} master {qbr}",
            ]
        self.node.configure(*commands, *_raising(devices))

        port = devices[-1]
        words = [*self.node.add_bridge(bridge), "--", "add-port", bridge, port]
        # A trunk's own bridge must pass the guest's tags.
        if not _is_trunk_bridge(bridge):
            words += [f"tag={_DEAD_VLAN}", "vlan_mode=trunk", f"trunks={_DEAD_VLAN}"]
        self.node.vsctl(
            *words, "--", "set", "Interface", port, *self._identity(mac, vm_id)
        )

    def _plug_for_ovn(self, bridge: str, identity: list[str], mtu: int) -> None:
        """os-vif keeps a row on whatever bridge it is, and the device comes later."""
        words = ["--", "set", "Interface", self.tap, *identity]
        add = [*self.node.add_bridge(bridge), "--", "add-port", bridge, self.tap]
        if self.node.run(["ovs-vsctl", *add, *words]).returncode:
            self.node.vsctl(*words)
        self.fabric.cable(self.wire, self.node, self.tap, mtu)
        self._raise_tap()

    def _raise_tap(self) -> None:
        """The userspace switch, as it opens the tap, may write back stale flags."""
        self.node.configure(*_raising([self.tap]))
        self.node.run(["ovs-appctl", "--timeout=5", "version"])
        self.node.configure(f"ip link set {self.tap} up")

    def _identity(self, mac: str, vm_id: str) -> list[str]:
        return [
            f"external_ids:iface-id={self.port_id}",
            "external_ids:iface-status=active",
            f'external_ids:attached-mac="{mac}"',
            f"external_ids:vm-uuid={vm_id}",
        ]

    def renew(self, mtu: int) -> None:
        """Make the tap anew and leave the switch's port, as libvirt does."""
        self.fabric.remove(self.wire)
        # The userspace datapath would not notice that a device has gone.
        self.node.run(["ovs-vsctl", "set", "Interface", self.tap, "type=gone"])
        self.fabric.cable(self.wire, self.node, self.tap, mtu)
        self.node.configure(*_raising([self.tap]))
        self.node.vsctl("set", "Interface", self.tap, 'type=""')

    def unplug(self) -> None:
        """Remove whatever exists of it, even while ovs-vswitchd is stopped."""
        for port in (self.tap, self._device("qvo")):
            bridge = self.node.run(["ovs-vsctl", "port-to-br", port]).stdout.strip()
            # os-vif looks only in the bridge that it was told of.
            if bridge in ("br-int", PARKING_BRIDGE) or _is_trunk_bridge(bridge):
                # After a migration, Neutron's agent may be the first to delete it.
                self.node.vsctl("--no-wait", "--if-exists", "del-port", port)
            if _is_trunk_bridge(bridge):
                self.node.vsctl("--no-wait", "--if-exists", "del-br", bridge)
        self.fabric.remove(self.wire)
        if self.node.backend == "ovn":
            # A row may be left, and the userspace datapath must be told to look again.
            for kind in ("gone", '""'):
                words = ["--if-exists", "set", "Interface", self.tap, f"type={kind}"]
                self.node.run(["ovs-vsctl", "--timeout=5", *words])
        self.node.configure(
            *(
                f"[ ! -e /sys/class/net/{device} ] || ip link del {device}"
                for device in map(self._device, ("qvb", "qbr"))
            )
        )


def _raising(devices: list[str]) -> Iterator[str]:
    for device in devices:
        yield f"echo 1 > /proc/sys/net/ipv6/conf/{device}/disable_ipv6"
        yield no_offloads(device)
        yield f"ip link set {device} up"


def _is_trunk_bridge(name: str) -> bool:
    return name.startswith("tbr-")
