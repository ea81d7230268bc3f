"""The connections that a client may KILL: its own, to the same server."""

from flowtap.monitor.gate.protocols.findings import Unreadable

# The protected port, the client's address, and the server's address and port.
Ends = tuple[str, str, str, int]
# Each with the server's number for the connection.
Open = set[tuple[Ends, int]]


class Threads:
    """One connection's entry among those that are open."""

    def __init__(self, all_open: Open, ends: Ends) -> None:
        self._open = all_open
        self._ends = ends
        self._own = -1

    def enter(self, number: int) -> None:
        self._own = number
        self._open.add((self._ends, number))

    def leave(self) -> None:
        self._open.discard((self._ends, self._own))

    def check(self, written: str) -> None:
        is_number = len(written) < 20 and written.isdecimal()
        if not is_number or (self._ends, int(written)) not in self._open:
            raise Unreadable(
                "KILL may only name an open connection of the same client; "
                "give a client that administers the server a tcp rule"
            )
