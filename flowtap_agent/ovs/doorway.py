"""Meet each newly plugged port, and silence it if it may need flows first."""

import contextlib
from collections.abc import Callable

from oslo_log import log as logging

from flowtap_agent.ovs.mute import Mute
from flowtap_agent.switch.connection import Connector, SwitchError
from flowtap_agent.sync.state import State

LOG = logging.getLogger(__name__)


class Doorway:
    """Neutron's OVSDB connection waits for it, so it never waits for the enforcer."""

    def __init__(
        self,
        connector: Connector,
        mute: Mute,
        state: State,
        ask_server: Callable[[], None],
        ports_changed: Callable[[], None],
    ) -> None:
        self._connector = connector
        self._mute = mute
        self._state = state
        self._ask_server = ask_server
        self._ports_changed = ports_changed

    def port_plugged(self, port_id: str, ofport: int, is_new: bool) -> None:
        arrivals, switch = self._state.arrivals, self._connector.latest
        may_be_guarded = is_new and bool(arrivals.guarded)
        if switch and (may_be_guarded or self._state.is_intercepted(port_id)):
            if may_be_guarded:
                arrivals.plugged(port_id)
                self._ask_server()
            try:
                self._mute.silence(switch, ofport)
            except SwitchError as error:
                LOG.warning("FlowTap cannot silence new port %s: %s", port_id, error)
            self._ports_changed()

    def let_in(self, port_id: str, ofport: int) -> None:
        """The port needs nothing of us, whether or not the server is there."""
        self._state.arrivals.let_in(port_id)
        if (switch := self._connector.latest) and ofport in self._mute.ofports:
            with contextlib.suppress(SwitchError):
                self._mute.release(switch, [ofport])
        self._ask_server()
