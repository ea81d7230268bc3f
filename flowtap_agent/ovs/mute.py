"""Keep a newly plugged port silent until its redirects are in the switch.

Neutron wires a port before it calls any extension. But it does so through the OVSDB
connection that tells us of the port, so whatever we do while we are being told comes
first. That leaves no time to compile, only to set two flags on the port.
"""

import threading
from collections.abc import Collection

from flowtap_agent.compile.topology import Bridge
from flowtap_agent.switch.connection import Switch


class Mute:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ofports: set[int] = set()

    @property
    def ofports(self) -> frozenset[int]:
        with self._lock:
            return frozenset(self._ofports)

    def silence(self, switch: Switch, ofport: int) -> None:
        with self._lock:
            self._ofports.add(ofport)
            switch.set_silent([ofport], True)

    def release(self, switch: Switch, ofports: Collection[int]) -> None:
        if ofports:
            with self._lock:
                switch.set_silent(ofports, False)
                self._ofports.difference_update(ofports)

    def adopt(self, switch: Switch, bridge: Bridge) -> None:
        """Take over the ports that an earlier agent left silent."""
        neutrons = {port.ofport for port in bridge.ports if port.port_id}
        with self._lock:
            self._ofports.update(switch.silent_ports() & neutrons)
