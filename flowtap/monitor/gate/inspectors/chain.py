"""Show one connection's payloads to its inspectors, each in its turn."""

from collections.abc import Callable

from flowtap.monitor.gate.inspectors import base
from flowtap.monitor.gate.inspectors.base import Ends, Inspector, Read
from flowtap.monitor.gate.inspectors.messages import Answer
from flowtap.monitor.gate.inspectors.payloads import Payloads
from flowtap.monitor.gate.inspectors.remote import Remote

#: Takes an inspector's name, its reason, whether that tells of its failure, whether the
#: client has sent the payload, and the time. Gives whether the connection goes on.
Heed = Callable[[str, str, bool, bool, float], bool]
#: Takes whether the client has sent a payload that had to wait, that, and the time.
Resume = Callable[[bool, bytes, float], None]


class Link:
    """One inspector on one connection. With neither kind, the member lacks it."""

    def __init__(
        self, name: str, light: Inspector | None, remote: Remote | None
    ) -> None:
        self.name, self.light, self.remote = name, light, remote
        self.read: Read | None = None
        #: The connection's number in its process, or 0 before the first payload.
        self.number = 0
        self.is_done = False


class _Piece:
    def __init__(self, from_client: bool, data: bytes, turn: int) -> None:
        self.from_client, self.data, self.turn = from_client, data, turn
        self.start = -1
        self.is_late = self.has_passed = False


class Chain:
    def __init__(
        self, links: list[Link], ends: Ends, payloads: Payloads | None
    ) -> None:
        self._links, self._ends, self._payloads = links, ends, payloads
        self.heed: Heed | None = None
        self.resume: Resume | None = None
        self._is_closed = False
        # By whether the client has sent what is still being inspected.
        self._placed: dict[bool, Callable[[int, float], None]] = {}

    def holds(self, from_client: bool) -> bool:
        return from_client in self._placed

    def passes(self, from_client: bool, data: bytes, now: float) -> bool:
        """If not, it is either blocked or given to `resume` later."""
        turn = self._lightly(0, from_client, data, now)
        if turn < 0 or turn == len(self._links):
            return turn >= 0
        piece, payloads = _Piece(from_client, data, turn), self._payloads
        assert payloads is not None

        def placed(start: int, now: float) -> None:
            piece.start = start
            self._ask(piece, now)

        self._placed[from_client] = placed
        payloads.place(data, placed, now)
        piece.is_late = True
        return piece.has_passed

    def _lightly(self, turn: int, from_client: bool, data: bytes, now: float) -> int:
        """Gives the next turn that is a process's, or -1 if the payload is blocked."""
        links = self._links
        while turn < len(links):
            link = links[turn]
            if link.is_done:
                pass
            elif link.remote is not None:
                break
            elif not self._read(link, from_client, data, now):
                return -1
            turn += 1
        return turn

    def _goes_on(
        self, name: str, reason: str, has_failed: bool, from_client: bool, now: float
    ) -> bool:
        heed = self.heed
        return heed is not None and heed(name, reason, has_failed, from_client, now)

    def _read(self, link: Link, from_client: bool, data: bytes, now: float) -> bool:
        try:
            if link.read is None:
                if link.light is None:
                    raise LookupError("it does not run on this member")
                link.read = link.light.open(self._ends)
                link.is_done = link.read is None
            reason = None if link.read is None else link.read(from_client, data)
        except Exception as error:
            link.is_done = True
            return self._goes_on(link.name, base.brief(error), True, from_client, now)
        return not reason or self._goes_on(
            link.name, base.brief(reason), False, from_client, now
        )

    def _ask(self, piece: _Piece, now: float) -> None:
        if self._is_closed or not 0 <= piece.turn < len(self._links):
            self._finish(piece, now)
            return
        link = self._links[piece.turn]
        remote, is_first = link.remote, not link.number
        assert remote is not None
        link.number = link.number or remote.new_number()

        def hear(answer: Answer, now: float) -> None:
            link.is_done |= not answer.wants_more
            way = piece.from_client
            if self._is_closed or (
                answer.reason
                and not self._goes_on(
                    link.name, answer.reason, answer.has_failed, way, now
                )
            ):
                piece.turn = -1
            else:
                piece.turn = self._lightly(piece.turn + 1, way, piece.data, now)
            self._ask(piece, now)

        place = range(piece.start, piece.start + len(piece.data))
        ends = self._ends if is_first else None
        remote.ask(link.number, ends, piece.from_client, place, hear, now)

    def _finish(self, piece: _Piece, now: float) -> None:
        assert self._payloads is not None
        self._placed.pop(piece.from_client, None)
        piece.has_passed = piece.turn >= 0 and not self._is_closed
        if piece.has_passed and piece.is_late and self.resume is not None:
            self.resume(piece.from_client, piece.data, now)
        self._payloads.release(piece.start, now)

    def close(self) -> None:
        self._is_closed = True
        self.heed, self.resume = None, None
        while self._payloads is not None and self._placed:
            self._payloads.withdraw(self._placed.popitem()[1])
        for link in self._links:
            link.read = None
            if link.remote is not None and link.number:
                link.remote.forget(link.number)
