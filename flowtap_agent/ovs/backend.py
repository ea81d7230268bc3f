"""Keep what FlowTap needs of a node besides flows: its tunnel, marks and iptables."""

from collections.abc import Collection, Mapping

from flowtap.model.contract import Action, FailureMode
from flowtap.sync import Source
from flowtap_agent.compile.topology import Bridge, Firewall, Settings
from flowtap_agent.ovs.untracked import Untracked
from flowtap_agent.switch.ovsdb import REDIRECTED, WAITING, Ovsdb


class Fittings:
    def __init__(self, ovsdb: Ovsdb, settings: Settings, udp_port: int) -> None:
        self._ovsdb = ovsdb
        self._settings = settings
        self._udp_port = udp_port
        self._untracked = Untracked()
        self._has_fitted_tunnel = False

    def fit_tunnel(self, bridge: Bridge, sources: Mapping[str, Source]) -> bool:
        """Return whether the bridge's ports have changed.

        Only a node that needs a tunnel has one: it may take a NIC's only offload slot.
        """
        address, is_first = self._settings.address, not self._has_fitted_tunnel
        if address is None or not (is_first or bridge.tunnel is None):
            return False
        self._has_fitted_tunnel = True
        if any(_spans_nodes(each, self._settings.host) for each in sources.values()):
            self._ovsdb.add_tunnel(address, self._udp_port)
        elif is_first:
            self._ovsdb.remove_tunnel()
        else:
            return False
        return True

    def fit_ports(
        self, bridge: Bridge, sources: Mapping[str, Source], waiting: Collection[str]
    ) -> None:
        """Call once the flows of these sources are in the switch."""
        if self._settings.firewall is Firewall.HYBRID:
            self._untracked.follow(bridge, sources)
        self._ovsdb.mark(_closed(bridge, sources, waiting))


def _spans_nodes(source: Source, host: str) -> bool:
    nodes = (source.node, *source.standby, *(c.node for c in source.channels))
    return bool(source.channels) and any(node and node.host != host for node in nodes)


def _closed(
    bridge: Bridge, sources: Mapping[str, Source], waiting: Collection[str]
) -> dict[str, str]:
    """The marks that `restart` reads."""
    marks = {}
    for port_id, port in bridge.by_id.items():
        contracts = sources[port_id].all_contracts if port_id in sources else ()
        if port_id in waiting:
            marks[port.name] = WAITING
        elif any(
            (c.terms.action, c.terms.failure_mode)
            == (Action.REDIRECT, FailureMode.CLOSED)
            for c in contracts
        ):
            marks[port.name] = REDIRECTED
    return marks
