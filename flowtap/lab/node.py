"""A compute node: its links, its switch's bridges, and the faults it can suffer."""

import json
import signal
from collections.abc import Sequence

from flowtap.lab import layout, ovn
from flowtap.lab.errors import LabError
from flowtap.lab.fabric import MANAGEMENT, SEGMENTS, UNDERLAY, Fabric, no_offloads
from flowtap.lab.host import Argv, Host
from flowtap.lab.options import Options
from flowtap.lab.processes import patience

_UNDERLAY_BRIDGE = "br-underlay"
_CUTS = {"all": SEGMENTS, "control": (MANAGEMENT,), "underlay": (UNDERLAY,)}


class Node(Host):
    """A host with one device on each physical segment, named after it."""

    #: Hangs its ``vswitchd`` service, until SIGCONT.
    pause_signal = signal.SIGSTOP

    def __init__(self, files: layout.Layout, options: Options, number: int) -> None:
        options.check_node(number)
        self.number = number
        #: Its name in Neutron, as in ``binding:host_id``.
        self.host = layout.host_name(number)
        #: Its tunnel address, the agent's ``local_ip``.
        self.address = layout.tunnel_address(number)
        self.firewall = options.firewall_of(number)
        self.datapath = options.datapath
        self.backend = options.backend
        self.directory = files.node(number)
        self._options = options
        self._fabric = Fabric(files)
        names: tuple[str, ...] = (
            "OVS_RUNDIR",
            "OVS_DBDIR",
            "OVS_LOGDIR",
            "OVS_SYSCONFDIR",
        )
        names += ("OVN_RUNDIR", "OVN_SYSCONFDIR")
        variables = dict.fromkeys(names, str(self.directory))
        if self.backend == "ovn":
            variables |= ovn.variables()
        super().__init__(files, self.host, variables)

    def build(self) -> None:
        self.directory.mkdir()
        self.boot()
        for segment in SEGMENTS:
            self._fabric.cable(self._end(segment), self, segment, self._options.mtu)
        self.reconnect()
        address = layout.management_address(self.number)
        self.configure(
            f"ln -s {self.directory} /run/openvswitch",
            *(no_offloads(name) for name in SEGMENTS if name != MANAGEMENT),
            *(f"ip link set {name} up" for name in SEGMENTS),
            f"ip address add {address}/24 dev {MANAGEMENT}",
            "ovsdb-tool create",
        )

    def switch_command(self) -> Argv:
        return ["ovs-vswitchd", "--pidfile"]

    def check_at_datapath(self, argv: Sequence[str]) -> str:
        """As ``check``, on the kernel and beside the devices that the switch uses."""
        return self.check(argv)

    def vsctl(self, *words: str) -> str:
        return self.check(["ovs-vsctl", f"--timeout={patience()}", *words])

    def add_bridge(self, name: str) -> list[str]:
        """The ``ovs-vsctl`` words that make sure of a bridge on this datapath."""
        return [
            *("--", "--may-exist", "add-br", name),
            *("--", "set", "Bridge", name, f"datapath_type={self.datapath}"),
        ]

    def prepare_switch(self) -> None:
        """Do what an operator's boot scripts do whenever ovs-vswitchd has started."""
        words = []
        if self.backend == "ovn":
            ids = ovn.chassis(self._options, self.number).items()
            words += ["--", "set", "Open_vSwitch", "."]
            words += [f'external_ids:{key}="{value}"' for key, value in ids]
        for physnet in layout.PHYSNETS:
            words += self.add_bridge(f"br-{physnet}")
            # OVN writes no flows there.
            mode = "standalone" if self.backend == "ovn" else "secure"
            words += ["--", "set-fail-mode", f"br-{physnet}", mode]
            words += ["--", "--may-exist", "add-port", f"br-{physnet}", physnet]
        if self.datapath == "system":
            self.vsctl(*words)
            self.configure(f"ip address replace {self.address}/24 dev {UNDERLAY}")
            return
        # Userspace tunnels leave only through a bridge that holds their address.
        bridge = _UNDERLAY_BRIDGE
        mac = layout.tunnel_mac(self.number)
        self.vsctl(
            *words,
            *self.add_bridge(bridge),
            f"other_config:hwaddr={mac}",
            *("--", "--may-exist", "add-port", bridge, UNDERLAY),
        )
        self.configure(
            f"ip address replace {self.address}/24 dev {bridge}",
            f"ip link set {bridge} up",
            # The switch drops the packet that makes it ask for a neighbour.
            "ovs-appctl tnl/neigh/aging 3600",
            *(
                f"ovs-appctl tnl/neigh/set {bridge}"
                f" {layout.tunnel_address(peer)} {layout.tunnel_mac(peer)}"
                for peer in self._options.numbers
                if peer != self.number
            ),
        )

    def wired_ports(self) -> set[str]:
        """The ids of the Neutron ports that the back end has put on their networks."""
        output = self.vsctl(
            "--format=json",
            *("--", "--columns=name,other_config", "list", "Port"),
            *("--", "--columns=name,external_ids", "list", "Interface"),
        )
        ports, interfaces = (
            {name: dict(pairs) for name, (_, pairs) in json.loads(table)["data"]}
            for table in output.splitlines()
        )
        if self.backend == "ovn":
            names = self.vsctl("list-ports", "br-int").split()
            installed = (interfaces.get(name, {}) for name in names)
            return {
                ids["iface-id"]
                for ids in installed
                if {"iface-id", "ovn-installed"} <= ids.keys()
            }
        return {
            ids["iface-id"]
            for name, ids in interfaces.items()
            if "iface-id" in ids and "tag" in ports.get(name, {})
        }

    def cut_off(self, what: str = "all") -> None:
        """Silently lose the ``control`` link, the ``underlay`` or ``all`` links."""
        if what not in _CUTS:
            raise LabError(f"cannot cut off {what!r}; choose from {', '.join(_CUTS)}")
        for segment in _CUTS[what]:
            self._fabric.detach(self._end(segment))

    def reconnect(self) -> None:
        for segment in SEGMENTS:
            self._fabric.attach(self._end(segment), segment)

    def block_udp(self, port: int) -> None:
        """Drop underlay packets for this UDP port, to and from this node."""
        self._fabric.block_udp(self._end(UNDERLAY), port)

    def unblock_udp(self, port: int) -> None:
        self._fabric.unblock_udp(self._end(UNDERLAY), port)

    def set_underlay_mtu(self, mtu: int) -> None:
        self.check(["ip", "link", "set", UNDERLAY, "mtu", str(mtu)])
        if self.datapath == "netdev":
            self.vsctl("set", "Interface", _UNDERLAY_BRIDGE, f"mtu_request={mtu}")

    def _end(self, segment: str) -> str:
        return f"{segment}-{self.number}"
