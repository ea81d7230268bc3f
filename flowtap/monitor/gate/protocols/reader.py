"""The one interface of every protocol: bytes in, events out, and no I/O."""

from collections.abc import Iterable

from flowtap.monitor.gate.protocols.requests import Operation, Request


class Delivery:
    """A message that the protected port is given, and serves until it is settled."""

    def __init__(self, message: Operation, redelivered: bool, receipt: object) -> None:
        self.message = message
        self.redelivered = redelivered
        # What a Settlement will name. None if no acknowledgement is to come.
        self.receipt = receipt


class Settlement:
    """The request or delivery with this receipt is answered or acknowledged."""

    def __init__(
        self, receipt: object, may_return: bool, is_abandoned: bool = False
    ) -> None:
        self.receipt = receipt
        # A broker may deliver the message again.
        self.may_return = may_return
        # Its client has given it up, and the server may still be at it.
        self.is_abandoned = is_abandoned


Event = Request | Delivery | Settlement


class Edit:
    """What becomes of some bytes, on a connection that a request was cut out of."""

    def __init__(self, onward: bytes, back: bytes) -> None:
        self.onward = onward
        # For the client, behind all of the server's bytes that have been read.
        self.back = back


class Farewell:
    """What is left of a connection after a denial. Only the server is heard."""

    def feed(self, data: bytes) -> bytes:
        """Take the server's next bytes, or none, and give those for the client."""
        raise NotImplementedError

    def is_over(self) -> bool:
        raise NotImplementedError


class Reader:
    """Follows both directions of one connection.

    After it has raised ``Unreadable``, it is given no more bytes, unless that was
    ``Encrypted``.
    """

    def feed(self, from_client: bool, data: bytes) -> Iterable[Event]:
        """Take the next bytes, in order but cut anywhere.

        They are passed on whole if every request that they bring is allowed. So
        give each request as soon as a server could act on it. An event is judged
        before the next is taken.
        """
        raise NotImplementedError

    def size(self) -> int:
        """About the bytes that it holds."""
        raise NotImplementedError

    def hang_up(self, from_client: bool) -> None:
        """Raise ``Unreadable`` if this FIN could complete what was not judged."""

    def under_way(self) -> list[Request]:
        """What goes on without being asked for again, for new rules to judge."""
        return []

    def is_http2(self) -> bool:
        return False

    def refusal(self, request: Request | None, text: str) -> bytes:
        """Tell the client why its last bytes were denied, if that is safe now.

        Without ``request``, it was ``feed`` that raised.
        """
        return b""

    def excise(self, text: str) -> bool:
        """Cut the last request out, if that is safe. `feed` can then go on.

        From then on, `edit` must be asked after each `feed`.
        """
        return False

    def edit(self, from_client: bool, data: bytes) -> Edit:
        """Raises ``Unreadable``."""
        raise NotImplementedError

    def farewell(self, request: Request | None, text: str) -> Farewell | None:
        """Like `refusal`, where other requests share the connection."""
        return None

    def close(self) -> None:
        """Let go of what it shares with other readers."""
