"""Prepare the member's interfaces, and wire them to the engine by virtual links."""

import contextlib
import ipaddress
import logging
import re
import socket
from collections.abc import Iterable, Sequence
from pathlib import Path

from flowtap.monitor.errors import MonitorError
from flowtap.monitor.host import commands, devices, steering

LOG = logging.getLogger(__name__)

# Merged frames are not what their receiver is meant to see. The offloads for sending
# stay as they are: the kernel does in software what the interface cannot.
# Some drivers, such as e1000, lose the priority of a tag that the NIC has taken off.
_OFFLOADS = ("gro", "lro", "rx-gro-hw", "rx-vlan-filter", "rxvlan")
# For each berth, what ends its table's name and what stands before its lanes' names.
_SUFFIXES = ("", "_second")
_SEPARATORS = ("-", "_")


class Interface:
    def __init__(self, name: str, option: str) -> None:
        self.name = name
        self._sys = Path("/sys/class/net", name)
        if not self.exists(name):
            names = sorted(path.name for path in Path("/sys/class/net").iterdir())
            raise MonitorError(
                f"there is no network interface {name!r}; set [member] {option} to "
                f"one of {', '.join(names)}"
            )

    @staticmethod
    def exists(name: str) -> bool:
        is_name = re.fullmatch(r"\w[\w.-]*", name)
        return bool(is_name) and Path("/sys/class/net", name).exists()

    def read(self, attribute: str) -> str:
        return (self._sys / attribute).read_text().strip()

    def count(self, statistic: str) -> int:
        return int(self.read(f"statistics/{statistic}"))

    def prepare(self) -> None:
        devices.listen(self.name)
        commands.find("ethtool")
        for offload in _OFFLOADS:
            # A device refuses the features that it has not got.
            with contextlib.suppress(MonitorError):
                commands.run("ethtool", "-K", self.name, offload, "off")
        features = commands.run("ethtool", "-k", self.name)
        for name in re.findall(r"(\S+-receive-offload|rx-gro-hw): on", features):
            LOG.warning("Cannot turn off %s on %s", name, self.name)


class Wiring:
    """The lanes of one berth, which is 0 or 1."""

    def __init__(
        self, interface: Interface, way_back: Interface | None, berth: int
    ) -> None:
        self.berth = berth
        self._interface = interface
        self._way_back = way_back
        self._index = interface.read("ifindex")
        self._mac = interface.read("address")
        tables = [f"flowtap_monitor_{self._index}{suffix}" for suffix in _SUFFIXES]
        self._table, self._other_table = tables[berth], tables[1 - berth]
        self._ours: dict[str, Interface] = {}
        self._networks: dict[str, str | None] = {}
        self._addresses: set[str] = set()
        self._opening = ""
        self.mtu = int(interface.read("mtu"))
        # An abstract name belongs to the network namespace, and ends with us.
        self._claim = socket.socket(socket.AF_UNIX)
        try:
            self._claim.bind(f"\0{self._table}")
        except OSError:
            raise MonitorError(
                f"another flowtap-monitor is using {interface.name}; stop it first"
            ) from None

    def near_end(self, lane: str) -> str:
        return f"ft{self._index}{_SEPARATORS[self.berth]}{lane}"

    def far_end(self, lane: str) -> str:
        return self.far_ends(lane)[self.berth]

    def far_ends(self, lane: str) -> list[str]:
        """In each berth."""
        return [f"fe{self._index}{separator}{lane}" for separator in _SEPARATORS]

    def clear_other_berth(self) -> None:
        """Raises `MonitorError` if a daemon is using it."""
        other = Wiring(self._interface, None, 1 - self.berth)
        with other._claim:
            other.remove()

    def build(
        self, path: Sequence[tuple[steering.Lanes, str | None]], tagged: bool
    ) -> None:
        """Each program has its lanes, and its network namespace if it has one."""
        self.remove()
        for interface in filter(None, {self._interface, self._way_back}):
            interface.prepare()
        for lanes, network in path:
            for lane in lanes.names:
                there = None if lane in lanes.own else network
                self._add_lane(lane, there, lanes.takes_offloads)
        order = [lanes for lanes, _ in path]
        ends = {lane: near.name for lane, near in self._ours.items()}
        way_back = self._way_back.name if self._way_back else None
        rules = steering.ruleset(
            self._table, order, ends, self._interface.name, way_back
        )
        commands.run("nft", "-f", "-", input=rules)
        self._opening = steering.opening(self._table, order, ends, tagged)

    def open(self) -> None:
        """Take the frames. The other berth loses them in the same transaction."""
        other = self._other_table
        closing = steering.closing(other) if other in _tables() else ""
        commands.run("nft", "-f", "-", input=closing + self._opening)

    def _add_lane(self, lane: str, network: str | None, offloads: bool) -> None:
        near, far = self.near_end(lane), self.far_end(lane)
        # With room for a second tag. The interface itself limits what returns.
        devices.add_pair(near, far, min(self.mtu + 4, 65535), network)
        self._networks[lane] = network
        # So the kernel finishes the checksums and segments that a sender left.
        finish = () if offloads else ("tx", "off", "tso", "off", "gso", "off")
        for name, there in ((far, network), (near, None)):
            enter = ("nsenter", f"--net={there}") if there else ()
            ethtool = (*enter, commands.find("ethtool"), "-K", name)
            commands.run(*ethtool, *finish, "gro", "off")
            devices.bring_up_silent(name, there)
        self._ours[lane] = Interface(near, "interface")

    def count_addresses(self, addresses: Iterable[str]) -> None:
        wanted = {str(ipaddress.ip_address(address)) for address in addresses}
        if changes := steering.address_changes(self._table, self._addresses, wanted):
            commands.run("nft", "-f", "-", input=changes)
        self._addresses = wanted

    def remove_filters(self, lane: str) -> None:
        """Those that a program has attached to its end, which outlive it."""
        devices.remove_filters(self.far_end(lane), self._networks[lane])

    def way_back(self) -> str:
        """The interface on which an inline member hands frames back."""
        return (self._way_back or self._interface).name

    def offered(self) -> steering.Counts:
        listing = commands.run("nft", "--json", "list", "table", "netdev", self._table)
        return steering.counts(listing)

    def has_interface(self) -> bool:
        """Whether it is still the same device. A new one may get the old index."""
        try:
            now = self._interface.read("ifindex"), self._interface.read("address")
        except OSError:
            return False
        return now == (self._index, self._mac)

    def is_whole(self) -> bool:
        return self._table in _tables()

    def delivered(self, lanes: steering.Lanes) -> int:
        """How many frames have gone down a program's main lane."""
        return self._ours[lanes.names[0]].count("tx_packets")

    def returned(self, lanes: Iterable[str]) -> int:
        """How many frames a program has sent up these lanes."""
        return sum(self._ours[lane].count("rx_packets") for lane in lanes)

    def missed(self) -> int:
        """Frames that the interface had no room for, which `offered` never saw."""
        return sum(map(self._interface.count, ("rx_missed_errors", "rx_fifo_errors")))

    def spilled(self, lanes: steering.Lanes) -> int:
        """Frames that a lane had no room for."""
        return sum(self._ours[lane].count("tx_dropped") for lane in lanes.names)

    def remove(self) -> None:
        """Also what a daemon that was killed has left."""
        commands.run("nft", "-f", "-", input=steering.removal(self._table))
        for path in Path("/sys/class/net").glob(self.near_end("*")):
            devices.remove(path.name)


def _tables() -> list[str]:
    return commands.run("nft", "list", "tables", "netdev").split()
