"""Keep NORMAL's floods away from the ports that have an ingress redirect."""

import re
from collections.abc import Collection

from neutron_lib import exceptions

from flowtap_agent.compile.topology import Bridge, SwitchPort
from flowtap_agent.neutron_private import run_as_root
from flowtap_agent.ovs.ports import IntegrationBridge
from flowtap_agent.switch.connection import SwitchError

_FLAGGED = re.compile(r"^ *(\d+)\(.*\n +config:.*\bNO_FLOOD\b", re.MULTILINE)


def ofctl(bridge: str, command: str, *arguments: object, version: int = 10) -> str:
    argv = ["ovs-ofctl", "-O", f"OpenFlow{version}", "--timeout=10", command]
    argv += [bridge, *map(str, arguments)]
    try:
        return run_as_root(argv)
    except exceptions.ProcessExecutionError as error:
        raise SwitchError(str(error)) from error


class NoFlood:
    """Sets the ports' ``no-flood`` flag.

    Only OpenFlow 1.0 has that flag, so it takes ovs-ofctl and cannot be part of a
    bundle. Set after the flows and cleared before them, it is never on a port whose
    broadcasts we do not deliver.
    """

    def __init__(self, ovsdb: IntegrationBridge) -> None:
        self._ovsdb = ovsdb
        self._known: set[int] | None = None

    def doubt(self) -> None:
        """Ask the switch for the flags before relying on them again."""
        self._known = None

    @property
    def _flagged(self) -> set[int]:
        if self._known is None:
            listing = ofctl(self._ovsdb.name, "dump-ports-desc")
            self._known = {int(ofport) for ofport in _FLAGGED.findall(listing)}
        return self._known

    def lower(self, bridge: Bridge, keep: Collection[SwitchPort]) -> None:
        # The flags of ports that are not Neutron's are somebody else's business.
        self._flagged.intersection_update(p.ofport for p in bridge.ports if p.port_id)
        for ofport in self._flagged - {port.ofport for port in keep}:
            ofctl(self._ovsdb.name, "mod-port", ofport, "flood")
            self._flagged.remove(ofport)

    def raise_for(self, ports: Collection[SwitchPort]) -> None:
        new = [port for port in ports if port.ofport not in self._flagged]
        for port in new:
            ofctl(self._ovsdb.name, "mod-port", port.ofport, "no-flood")
        if new:
            # NORMAL would go on delivering to a MAC that the guest adopted earlier.
            self._ovsdb.forget_macs([port.name for port in new])
        self._flagged.update(port.ofport for port in new)
