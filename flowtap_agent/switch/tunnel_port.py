"""Give a node its end of the tunnel once it needs one."""

from collections.abc import Mapping

from flowtap.sync import Source
from flowtap_agent.compile.topology import Settings
from flowtap_agent.switch.ovsdb import Ovsdb


class TunnelPort:
    """Other nodes have none, since it may take a NIC's only offload slot."""

    def __init__(self, ovsdb: Ovsdb, settings: Settings, udp_port: int) -> None:
        self._ovsdb = ovsdb
        self._settings = settings
        self._udp_port = udp_port
        self._is_first = True

    def fit(self, sources: Mapping[str, Source]) -> bool:
        """Return whether the bridge's ports have changed."""
        address, is_first = self._settings.address, self._is_first
        if address is None or not (is_first or self._ovsdb.tunnel() is None):
            return False
        self._is_first = False
        if any(_spans_nodes(each, self._settings.host) for each in sources.values()):
            self._ovsdb.add_tunnel(address, self._udp_port)
        elif is_first:
            self._ovsdb.remove_tunnel()
        else:
            return False
        return True


def _spans_nodes(source: Source, host: str) -> bool:
    nodes = (source.node, *source.standby, *(c.node for c in source.channels))
    return bool(source.channels) and any(node and node.host != host for node in nodes)
