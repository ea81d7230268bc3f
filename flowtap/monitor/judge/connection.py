"""Judge one connection."""

from flowtap.model.rules import Protocol
from flowtap.monitor.judge.flows import Flow
from flowtap.monitor.judge.http import HttpHead
from flowtap.monitor.judge.verdicts import Verdict


class Connection:
    """Made by ``Judge.connect``. Hashable by identity."""

    port_id: str
    flow: Flow
    # What the caller must tell of. None: nothing but ``close``. New rules can
    # change it to None, and to nothing else.
    speaks: Protocol | None
    # After ``http_head``: whether ``http_end`` needs this request's body.
    wants_body: bool

    def stream(self, from_client: bool, data: bytes, now: float) -> Verdict:
        """The next bytes of a MySQL or AMQP connection, in order, cut anywhere."""
        raise NotImplementedError

    def http_head(self, head: HttpHead, now: float) -> Verdict:
        """A request's line and headers are complete."""
        raise NotImplementedError

    def http_end(
        self, body: bytes | None, now: float, *, inflated: bool = True
    ) -> Verdict:
        """The request is complete; called once after each ``http_head``.

        ``body`` is without its chunking, and None if it was not kept: because it
        was not wanted, or was over ``MAX_BODY``. With ``inflated`` false, its
        Content-Encoding is undone here.
        """
        raise NotImplementedError

    def http_response(self, status: int, now: float) -> Verdict:
        """A response begins, 1xx included. A final one ends the oldest request."""
        raise NotImplementedError

    def refuse(self, reason: str, now: float) -> Verdict:
        """The caller cannot analyse this connection any further.

        If that is allowed, as in audit mode, ``speaks`` becomes None.
        """
        raise NotImplementedError

    def close(self, now: float) -> None:
        """The connection ended or was forgotten. May be called twice."""
        raise NotImplementedError
