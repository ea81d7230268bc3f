"""Keep a node's ports and paths to sensors, for as long as its sources need them."""

from collections.abc import Collection, Iterable
from typing import Any

from flowtap.model.remote import Encapsulation
from flowtap.sync import Source
from flowtap_agent.compile.export import Exits, Path, remotes
from flowtap_agent.compile.topology import Settings
from flowtap_agent.health import sensors
from flowtap_agent.health.sensors import Hop, Verdict
from flowtap_agent.switch.ovsdb import VXLAN_UDP_PORT, Ovsdb

_NO_ROUTE = "The source's node has no route to the sensor. Ask the cloud's operator."
_NO_BRIDGE = (
    "The source's node has the userspace datapath, and its route to the sensor leaves "
    "by no bridge of Open vSwitch. Ask the cloud's operator."
)
_IS_NODE = "The source's node may not export to the sensor's address."


class Exports:
    """The enforcer calls these methods in turn."""

    def __init__(self, ovsdb: Ovsdb, settings: Settings, options: Any) -> None:
        self._ovsdb = ovsdb
        self._settings = settings
        self._options = options
        self._needed: set[Encapsulation] = set()
        self._addresses: set[str] = set()
        self._hops: dict[str, Hop] = {}
        self._verdicts: dict[str, Verdict] = {}

    def fit(self, sources: Iterable[Source]) -> Exits:
        wanted = remotes(sources)
        self._needed = {remote.encapsulation for remote in wanted}
        if self._options.udp_port == VXLAN_UDP_PORT:
            # The tunnel between nodes would then take what a sensor sends.
            self._needed.discard(Encapsulation.VXLAN)
        for encapsulation in self._needed - self._ovsdb.exits().keys():
            self._ovsdb.add_exit(encapsulation)
        addresses = {str(remote.address) for remote in wanted}
        self._probe(addresses - self._addresses)
        for address in self._addresses - addresses:
            self._hops.pop(address, None)
            self._verdicts.pop(address, None)
        self._addresses = addresses
        return self.exits()

    def prune(self) -> None:
        """Call once the flows are in, so that none sends to a port that has gone."""
        for encapsulation in self._ovsdb.exits().keys() - self._needed:
            self._ovsdb.remove_exit(encapsulation)

    def probe(self) -> None:
        """One round."""
        self._probe(self._addresses)

    def exits(self) -> Exits:
        if not self._addresses:
            return Exits()
        ports, nodes = self._ovsdb.exits(), self._ovsdb.tunnel_ends()
        return Exits(
            {each: ofport for each in self._needed if (ofport := ports.get(each))},
            {address: self._path(address, nodes) for address in self._addresses},
        )

    def _probe(self, addresses: Collection[str]) -> None:
        found = sensors.hops(addresses)
        for address in addresses:
            self._hops.pop(address, None)
            before = self._verdicts.pop(address, Verdict())
            if hop := found.get(address):
                misses = self._options.probe_misses
                self._hops[address] = hop
                self._verdicts[address] = before.after(hop.state, misses)
                sensors.solicit(address, hop)

    def _path(self, address: str, nodes: Collection[str]) -> Path:
        # The server refuses these too. But it may be down, and under OVN it knows only
        # the nodes that run FlowTap.
        if address in nodes:
            return Path(obstacle=_IS_NODE)
        if (hop := self._hops.get(address)) is None:
            return Path(obstacle=_NO_ROUTE)
        if not (self._settings.kernel or self._ovsdb.is_on_bridge(hop.device)):
            return Path(obstacle=_NO_BRIDGE)
        return Path(hop.mtu, self._verdicts[address].alive)
