"""Judge one connection by all the rules of its port."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from flowtap.model.rules import Direction, Protocol, Unseen
from flowtap.monitor.gate.judge import standing
from flowtap.monitor.gate.judge.flows import TCP, Flow
from flowtap.monitor.gate.judge.guard import Guard, View
from flowtap.monitor.gate.judge.ledger import Ledger, Served
from flowtap.monitor.gate.judge.protected import Protected
from flowtap.monitor.gate.judge.verdicts import ALLOW, DENY, Alert, Verdict
from flowtap.monitor.gate.protocols.amqp.session import (
    AmqpSession,
    Delivery,
    Settlement,
)
from flowtap.monitor.gate.protocols.findings import (
    Finding,
    OverLimit,
    Unreadable,
    Violation,
)
from flowtap.monitor.gate.protocols.http.exchange import Exchange
from flowtap.monitor.gate.protocols.http.override import OverrideSearch
from flowtap.monitor.gate.protocols.http.request import HttpHead, HttpRequest
from flowtap.monitor.gate.protocols.mysql.session import MysqlSession
from flowtap.monitor.gate.protocols.requests import Operation, Request

# How long a request counts as being served when no answer will tell: a delivery
# that needs no acknowledgement, and a request whose client has gone.
UNACKNOWLEDGED_SECONDS = 60.0
ABANDONED_SECONDS = 10.0
_BYTES, _DECODER_BYTES = 512, 2048
# So many alerts of one call are given, in audit mode.
_ALERTS = 16
_SECONDS_PER_EVENT = 4e-5


@dataclass(eq=False, slots=True)
class _Incoming:
    """A request that the port serves. It is kept for rules that are loaded later."""

    operation: Operation
    redelivered: bool = False
    fingerprint: int | None = None
    entries: dict[Ledger, Served] = field(default_factory=dict)
    size: int = 0
    is_abandoned: bool = False


class _Denied(Exception):
    pass


class Connection:
    """Made by ``Judge.connect``. Hashable by identity."""

    def __init__(self, port: Protected, flow: Flow, seen_start: bool) -> None:
        self.port_id = port.id
        self.flow = flow
        # What the caller must tell of. None: nothing but ``close``. New rules can
        # change it to None, and to nothing else.
        self.speaks: Protocol | None = None
        self._port = port
        self._seen_start = seen_start or flow.protocol != TCP
        self._is_denied = self._is_closed = False
        # An audit let a statement pass that could have changed how SQL is read.
        self._may_misread = False
        self._reviewed_by = port.guards
        self._views: list[tuple[Guard, View]] = []
        self._reported: set[Finding] = set()
        self._session: MysqlSession | AmqpSession | None = None
        self._http: HttpRequest | None = None
        self._request = Request(())
        self._search: OverrideSearch | None = None
        # HTTP requests without an answer, by their number; deliveries by receipt.
        self._unanswered: deque[int] = deque()
        self._count = 0
        self._incoming: dict[object, _Incoming] = {}
        self._incoming_size = 0
        self._held = 0
        self._exchange = Exchange(self, self._heed)
        self._alerts: tuple[Alert, ...] = ()
        self.buffered = 0

    @property
    def is_stale(self) -> bool:
        """Whether ``refresh`` must be called before any more of it is judged."""
        return self._reviewed_by is not self._port.guards and not self._is_closed

    @property
    def is_serving(self) -> bool:
        return bool(self._incoming)

    @property
    def wants_body(self) -> bool:
        """After ``http_head``: whether this request's body is needed."""
        return self._http is not None and self._http.wants_body

    @property
    def wants_json(self) -> bool:
        """Whether a wanted body must be JSON, and is not merely checked if it is."""
        return self._http is not None and self._http.wants_json

    def stream(self, from_client: bool, data: bytes, now: float) -> Verdict:
        """The next bytes of a connection, in order, cut anywhere."""
        if self.speaks is Protocol.HTTP:
            return self._feed(from_client, data, False, now)
        return self._answer(now, lambda: self._stream(from_client, data))

    def _heed(self, verdict: Verdict) -> None:
        self._alerts += verdict.alerts
        if not verdict.allowed:
            raise _Denied

    def _feed(self, from_client: bool, data: bytes, ended: bool, now: float) -> Verdict:
        self._alerts = ()
        try:
            try:
                self._exchange.feed(from_client, data, ended, now)
            except Unreadable as problem:
                self._heed(self.refuse(str(problem), now))
        except _Denied:
            return Verdict(False, self._alerts)
        self.buffered = self._exchange.size
        return Verdict(True, self._alerts)

    def http_head(self, head: HttpHead, now: float) -> Verdict:
        """A request's line and headers are complete."""
        return self._answer(now, lambda: self._head(head))

    def http_body(self, data: bytes, now: float) -> Verdict:
        """Each decoded piece of a request's body, also after ``http_end``."""
        if self._search is None or not self._search.finds(data):
            return ALLOW
        self._search = None
        return self._answer(now, self._overridden)

    def http_end(
        self, body: bytes | None, now: float, is_whole: bool = True
    ) -> Verdict:
        """The server has enough to act on; called once after each ``http_head``.

        ``body`` is without its chunking and Content-Encoding. It is None if it was
        not kept: because it was not wanted, or was over ``MAX_BODY``. If more
        of the request is to come, ``http_whole`` follows when it has.
        """
        return self._answer(now, lambda: self._end(body, is_whole))

    def http_whole(self) -> None:
        self._request = Request(())

    def http_response(self, status: int, now: float) -> Verdict:
        """A response begins, 1xx included. A final one ends the oldest request."""
        return self._answer(now, lambda: self._response(status))

    def hang_up(self, from_client: bool, now: float) -> Verdict:
        """One end has sent its last byte. The other may never close."""
        self._abandon(from_client, now)
        if self.speaks is Protocol.HTTP:
            return self._feed(from_client, b"", True, now)
        return DENY if self._is_denied else ALLOW

    def _abandon(self, from_client: bool, now: float) -> None:
        if from_client != (self.flow.direction is Direction.IN):
            return
        self._port.advance(now)
        for key, incoming in list(self._incoming.items()):
            if self.speaks is Protocol.AMQP:
                self._finish(key, 0, may_return=True)
            else:
                # It is kept, since a response may end it sooner.
                incoming.is_abandoned = True
                self._end_serving(incoming, ABANDONED_SECONDS)

    def refuse(self, reason: str, now: float) -> Verdict:
        """The caller cannot analyse this connection any further.

        If that is allowed, as in audit mode, ``speaks`` becomes None.
        """
        if self._is_denied:
            return DENY
        self._port.advance(now)
        return self._give_up(Finding(Violation.PROTOCOL, reason))

    def close(self, now: float) -> None:
        """The connection ended or was forgotten. May be called twice."""
        self._port.advance(now)
        self._stop_reading()
        self._is_closed = True
        self._port.connections.discard(self)
        self._hold()

    def deny(self, now: float) -> Verdict:
        """For the judge alone: the port is not, or no longer, assigned."""
        self._port.advance(now)
        return self._stick(DENY)

    def refresh(self, now: float) -> Verdict:
        """Apply the rules that ``Judge.assign`` has given its port."""
        self._port.advance(now)
        return self.review(is_new=False)

    def review(self, is_new: bool) -> Verdict:
        """For the judge alone: apply the port's present rules to the connection."""
        port, flow = self._port, self.flow
        self._reviewed_by = port.guards
        views = [(guard, view) for guard in port.guards if (view := guard.view(flow))]
        if is_new and self._seen_start and views:
            self._start_reading(min(max(views, key=lambda p: p[0].enforces)[1].speaks))
        self._views = [pair for pair in views if pair[1].speaks == {self.speaks}]
        if not self._views:
            self._stop_reading()
        findings = [
            (guard, finding)
            for guard in port.guards
            if (finding := self._objection(guard, dict(views).get(guard), is_new))
            and (guard.enforces or finding not in self._reported)
        ]
        self._reported = {finding for _, finding in findings} | self._reported
        if not any(guard.enforces for guard, _ in findings):
            for incoming in self._incoming.values():
                with contextlib.suppress(Unreadable):
                    self._serve(incoming)
        verdict = port.verdict(findings, flow)
        port.connections.add(self)
        try:
            self._hold()
        except OverLimit as problem:
            verdict = port.verdict([(g, problem.finding) for g in port.guards], flow)
            self.close(port.meter.now)
        if is_new and self._seen_start:
            port.observe(flow, verdict)
        return self._stick(verdict)

    def _objection(
        self, guard: Guard, view: View | None, is_new: bool
    ) -> Finding | None:
        flow, resets = self.flow, guard.rules.unseen is Unseen.RESET
        if not self._seen_start and resets:
            return Finding(Violation.UNSEEN, "the connection's start was not seen")
        if not guard.connects(flow) and (
            self._seen_start or not guard.connects(flow.reversed())
        ):
            port = f" port {flow.dst_port}" if flow.has_ports else ""
            way = "to" if flow.direction is Direction.OUT else "from"
            text = f"no rule allows {flow.transport}{port} {way} {flow.peer_ip}"
            return Finding(Violation.CONNECTION, text)
        if view is None or not self._seen_start:
            return None
        if view.speaks == {self.speaks}:
            return None if is_new else self._under_way(guard, view)
        if is_new:
            return Finding(Violation.PROTOCOL, "rules disagree on what the port speaks")
        if resets:
            return Finding(Violation.UNSEEN, "the connection is older than its rules")
        return None

    def _under_way(self, guard: Guard, view: View) -> Finding | None:
        if self._may_misread and guard.enforces:
            return standing.MISREAD
        request = self._request
        if isinstance(self._session, AmqpSession):
            request = self._session.subscriptions()
        return standing.objection(guard, view, request, self.wants_body)

    def _start_reading(self, protocol: Protocol) -> None:
        self.speaks = protocol
        meter = self._port.meter
        if protocol is Protocol.MYSQL:
            self._session = MysqlSession(meter, self._port.project.plans)
        elif protocol is Protocol.AMQP:
            self._session = AmqpSession(meter, self.flow.direction is Direction.OUT)

    def _stop_reading(self) -> None:
        for key in list(self._incoming):
            self._finish(key, ABANDONED_SECONDS, self.speaks is Protocol.AMQP)
        self.speaks = self._session = self._http = None
        self._request = Request(())
        self._views = []
        self._unanswered.clear()

    def _hold(self) -> None:
        size = 0 if self._is_closed else _BYTES
        if self.speaks:
            size += _DECODER_BYTES + self._incoming_size + 64 * len(self._unanswered)
            size += self._session.size() if self._session else 0
            size += sum(one.size() for one in self._request.operations)
        if size != self._held:
            self._port.meter.budget.hold(size - self._held)
            self._held = size

    def _stick(self, verdict: Verdict) -> Verdict:
        if not verdict.allowed:
            self._is_denied = True
            self.close(self._port.meter.now)
        return verdict

    def _answer(self, now: float, step: Callable[[], Iterator[Verdict]]) -> Verdict:
        if self._is_denied:
            return DENY
        if self.speaks is None:
            return ALLOW
        self._port.advance(now)
        alerts: tuple[Alert, ...] = ()
        verdict = ALLOW
        try:
            for verdict in step():
                if not verdict.allowed:
                    return self._stick(Verdict(False, alerts + verdict.alerts))
                alerts = (alerts + verdict.alerts)[:_ALERTS]
            self._hold()
        except Unreadable as problem:
            verdict = self._give_up(problem.finding)
            alerts += verdict.alerts
        return Verdict(verdict.allowed, alerts) if alerts else ALLOW

    def _give_up(self, finding: Finding) -> Verdict:
        guards = [guard for guard, _ in self._views] or self._port.guards
        verdict = self._port.verdict([(guard, finding) for guard in guards], self.flow)
        self._stop_reading()
        self._hold()
        return self._stick(verdict)

    def _judge(self, request: Request, is_first: bool = True) -> Verdict:
        findings = []
        for guard, view in self._views:
            if guard.ledger in request.reported:
                continue
            try:
                if request.problem:
                    raise request.problem
                finding = guard.allows(view, request) if is_first else None
                finding = finding or guard.justifies(view, request)
                if not finding and (incoming := self._incoming.get(self._count)):
                    self._serve(incoming, [(guard, view)])
            except Unreadable as problem:
                finding = problem.finding
            if finding:
                request.reported.add(guard.ledger)
                findings.append((guard, finding))
        return (
            self._port.verdict(findings, self.flow, str(request)) if findings else ALLOW
        )

    def _observe(self, request: Request, verdict: Verdict) -> Verdict:
        if not request.tentative or verdict.alerts:
            self._port.observe(self.flow, verdict, self.speaks, request.operations)
        return verdict

    def _stream(self, from_client: bool, data: bytes) -> Iterator[Verdict]:
        if self._session is None:
            raise Unreadable("a stream's bytes are given for a port that speaks HTTP")
        for event in self._session.feed(from_client, data):
            self._port.meter.work(_SECONDS_PER_EVENT)
            if isinstance(event, Request):
                self._may_misread |= event.problem is not None
                yield self._observe(event, self._judge(event))
            elif isinstance(event, Settlement):
                self._finish(event.receipt, 0, event.may_return)
            else:
                self._deliver(event)

    def _deliver(self, delivery: Delivery) -> None:
        self._observe(Request([delivery.message]), ALLOW)
        fingerprint = delivery.message.content.fingerprint()
        incoming = _Incoming(delivery.message, delivery.redelivered, fingerprint)
        self._incoming[delivery.receipt] = incoming
        # It justifies nothing then. To deny it would only bring it back.
        with contextlib.suppress(Unreadable):
            self._serve(incoming)
        self._keep(incoming)
        if delivery.receipt is None:
            self._finish(None, UNACKNOWLEDGED_SECONDS)

    def _head(self, head: HttpHead) -> Iterator[Verdict]:
        self._count += 1
        self._http, self._request, self._search = None, Request(()), None
        try:
            self._http = HttpRequest(head, self._port.meter)
            self._search = self._http.search
            self._request.operations = [self._http]
        except Unreadable as problem:
            line = b"%b %b" % (head.method[:32], head.target[:200].partition(b"?")[0])
            self._request = Request((), problem=problem, text=line.decode("latin-1"))
        if self.flow.direction is Direction.IN:
            self._unanswered.append(self._count)
            if self._http:
                self._incoming[self._count] = _Incoming(self._http)
        verdict = self._judge(self._request)
        yield self._observe(self._request, verdict) if verdict.alerts else verdict

    def _overridden(self) -> Iterator[Verdict]:
        request = self._request
        request.problem = Unreadable("the parameter _method overrides the request line")
        verdict = self._judge(request, is_first=False)
        yield self._observe(request, verdict) if verdict.alerts else verdict

    def _end(self, body: bytes | None, is_whole: bool) -> Iterator[Verdict]:
        request, http = self._request, self._http
        self._http = None
        try:
            has_more = http is not None and http.finish(body)
        except Unreadable as problem:
            request.problem, has_more = problem, True
        verdict = self._judge(request, is_first=False) if has_more else ALLOW
        if verdict.alerts or not request.reported:
            self._observe(request, verdict)
        if incoming := self._incoming.get(self._count):
            self._keep(incoming)
        if is_whole:
            self._request = Request(())
        yield verdict

    def _response(self, status: int) -> Iterator[Verdict]:
        if status == 101:
            raise Unreadable("the connection is upgraded from HTTP to another protocol")
        if status >= 200 and self._unanswered:
            self._finish(self._unanswered.popleft(), 0)
        yield ALLOW

    def _serve(
        self, incoming: _Incoming, views: list[tuple[Guard, View]] | None = None
    ) -> None:
        if incoming.is_abandoned:
            return
        for guard, view in views or self._views:
            fresh = Served(incoming.fingerprint)
            served = incoming.entries.setdefault(guard.ledger, fresh)
            guard.serve(view, incoming.operation, served, incoming.redelivered)

    def _keep(self, incoming: _Incoming) -> None:
        incoming.operation.shrink()
        self._incoming_size -= incoming.size
        incoming.size = incoming.operation.size()
        self._incoming_size += incoming.size

    def _finish(self, key: object, seconds: float, may_return: bool = False) -> None:
        incoming = self._incoming.pop(key, None)
        if incoming is None:
            return
        self._incoming_size -= incoming.size
        self._end_serving(incoming, seconds, may_return)

    def _end_serving(
        self, incoming: _Incoming, seconds: float, may_return: bool = False
    ) -> None:
        lingers = {guard.ledger: guard.rules.linger for guard in self._port.guards}
        for ledger, served in incoming.entries.items():
            if may_return or ledger not in lingers:
                ledger.requeue(served)
            else:
                ledger.end(served, self._port.meter.now + max(seconds, lingers[ledger]))
