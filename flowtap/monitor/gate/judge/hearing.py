"""Judge the requests that a connection's reader gives."""

from typing import Final

from flowtap.model.rules import Direction, Protocol
from flowtap.model.rules.connections import FiveTuple
from flowtap.monitor.gate.judge import verdicts
from flowtap.monitor.gate.judge.guard import Guard
from flowtap.monitor.gate.judge.protected import Protected
from flowtap.monitor.gate.judge.readers import reader_of
from flowtap.monitor.gate.judge.scopes import View
from flowtap.monitor.gate.judge.serving import Incoming, Serving
from flowtap.monitor.gate.judge.tally import Ends
from flowtap.monitor.gate.judge.verdicts import Alert, Verdict
from flowtap.monitor.gate.protocols.findings import Finding, Unreadable, encrypted
from flowtap.monitor.gate.protocols.reader import Delivery, Settlement
from flowtap.monitor.gate.protocols.requests import Request

# How long a request counts as being served when no answer will tell: a delivery
# that needs no acknowledgement, and a request whose client has gone.
UNACKNOWLEDGED_SECONDS: Final = 60.0
ABANDONED_SECONDS: Final = 10.0
# So many alerts of one call are given, in audit mode.
_ALERTS: Final = 16
_BYTES: Final = 2048
_TLS: Final = b"\x16"


class Hearing:
    """Lasts for as long as a connection is read."""

    def __init__(self, port: Protected, flow: FiveTuple, protocol: Protocol) -> None:
        self._port = port
        self._flow = flow
        self._protocol = protocol
        self._is_server = flow.direction is Direction.IN
        self._ends: Ends | None = None
        self.reader = reader_of(protocol, port, flow)
        self.serving = Serving(port)
        # The rules that take the connection for this protocol.
        self.views: list[tuple[Guard, View]] = []
        # An audit let a statement pass that could have changed how SQL is read.
        self.may_misread = False
        # Those of the present call, until they are taken.
        self.alerts: tuple[Alert, ...] = ()
        # Whether a client that speaks first has yet to.
        self._is_silent = (
            protocol is not Protocol.MYSQL and protocol is not Protocol.TLS
        )
        # A request has been cut out, so the ends no longer have the same bytes.
        self.is_edited = False
        # The request that an inspector's objection is about.
        self.is_inspected = False
        self.latest: Request | None = None

    def keys(self, enforcing: bool = False) -> tuple[str, ...]:
        guards = [g for g, _ in self.views if g.enforces or not enforcing]
        return tuple([key for g in guards for key in g.scopes.keys(self._flow)])

    def size(self) -> int:
        return _BYTES + self.serving.size + self.reader.size()

    def hear(self, from_client: bool, data: bytes) -> Verdict | None:
        """Gives the denial, if there is one. Raises ``Unreadable``."""
        if self._is_silent and from_client:
            self._is_silent = False
            if data[:1] == _TLS and self.keys():
                raise encrypted(len(data))
        for event in self.reader.feed(from_client, data):
            if isinstance(event, Request):
                if self.is_inspected:
                    self.latest = event
                denial = self._request(event)
                if denial is not None and not self._excises(event, denial):
                    return denial
            elif isinstance(event, Settlement):
                seconds = ABANDONED_SECONDS if event.is_abandoned else 0.0
                self.serving.finish(event.receipt, seconds, event.may_return)
            else:
                self._deliver(event)
        return None

    def _excises(self, request: Request, denial: Verdict) -> bool:
        if not self.reader.excise(verdicts.notice(denial.alerts[-1])):
            return False
        self.is_edited, self.latest = True, None
        self.alerts += denial.alerts
        self.serving.finish(request.receipt, 0.0, False)
        return True

    def refusal(self, verdict: Verdict, request: Request | None) -> Verdict:
        """A denial of the client's bytes, with the reply that it may be given."""
        if not verdict.alerts:
            return verdict
        text, reader = verdicts.notice(verdict.alerts[-1]), self.reader
        reply = reader.refusal(request, text)
        return Verdict(False, verdict.alerts, reply, reader.farewell(request, text))

    def hang_up(self, from_client: bool) -> None:
        """Raises ``Unreadable``."""
        if from_client == self._is_server:
            if self._protocol is Protocol.AMQP:
                self.serving.finish_all(0.0, True)
            else:
                self.serving.abandon(ABANDONED_SECONDS)
        self.reader.hang_up(from_client)

    def serve_again(self) -> None:
        """Tell new rules what is being served."""
        for incoming in self.serving.by_receipt.values():
            self._port.meter.begin_call(self._port.meter.now)
            self._enter(incoming)

    def close(self) -> None:
        for request in self.reader.under_way():
            if request.receipt is not None:
                self._observe(request)
        self.serving.finish_all(ABANDONED_SECONDS, self._protocol is Protocol.AMQP)
        self.reader.close()

    def _request(self, request: Request) -> Verdict | None:
        if request.receipt is None:
            self.may_misread = self.may_misread or request.problem is not None
        elif request.operations:
            return self._receipted(request)
        denial = self._judge(request, True, None)
        if not request.tentative or request.violation:
            self._observe(request)
        return denial

    def _receipted(self, request: Request) -> Verdict | None:
        operation = request.operations[0]
        incoming: Incoming | None = None
        if self._is_server and request.judged_quirks < 0:
            incoming = Incoming(operation, False, None)
            self.serving.by_receipt[request.receipt] = incoming
        elif self._is_server:
            incoming = self.serving.by_receipt.get(request.receipt)
        is_new = request.judged_quirks != len(operation.quirks)
        request.judged_quirks = len(operation.quirks)
        denial = self._judge(request, is_new, incoming)
        operation.shrink()
        if incoming is not None and not operation.is_partial():
            self.serving.keep(incoming)
        if denial is not None or operation.is_settled():
            self._observe(request)
        return denial

    def _judge(
        self, request: Request, is_new: bool, incoming: Incoming | None
    ) -> Verdict | None:
        findings: list[tuple[Guard, Finding]] | None = None
        for guard, view in self.views:
            if request.reported and guard.ledger in request.reported:
                continue
            finding: Finding | None = None
            try:
                if request.problem is not None:
                    finding = request.problem.finding
                elif is_new:
                    finding = guard.allows(view, request, request.tentative)
                if finding is None:
                    finding = guard.justifies(view, request)
                if finding is None and incoming is not None:
                    incoming.enter(guard, view)
            except Unreadable as problem:
                finding = problem.finding
            if finding is not None:
                request.reported = (*request.reported, guard.ledger)
                findings = [*(findings or []), (guard, finding)]
        return None if findings is None else self._report(request, findings)

    def _report(
        self, request: Request, findings: list[tuple[Guard, Finding]]
    ) -> Verdict | None:
        guard, finding = max(findings, key=lambda pair: pair[0].enforces)
        request.violation = finding.violation.value
        if guard.enforces or len(self.alerts) < _ALERTS:
            verdict = self._port.verdict(findings, self._flow, str(request))
            if not verdict.allowed:
                return self.refusal(verdict, request)
            self.alerts += verdict.alerts
        return None

    def _observe(self, request: Request) -> None:
        if request.is_observed:
            return
        request.is_observed = True
        tally, ends = self._port.tally, self._ends
        if request.problem is not None:
            tally.other(self._flow, self._protocol, request.violation)
            return
        if ends is None or not ends.is_current:
            ends = self._ends = tally.ends(self._flow, self._protocol)
        for operation in request.operations:
            tally.request(ends, operation, request.violation)

    def _deliver(self, delivery: Delivery) -> None:
        message = delivery.message
        self._observe(Request([message]))
        incoming = Incoming(message, delivery.redelivered, message.fingerprint())
        self.serving.finish(delivery.receipt, 0.0, True)
        self.serving.by_receipt[delivery.receipt] = incoming
        self._enter(incoming)
        if delivery.receipt is None:
            self.serving.finish(None, UNACKNOWLEDGED_SECONDS, False)
        else:
            self.serving.keep(incoming)

    def _enter(self, incoming: Incoming) -> None:
        for guard, view in self.views:
            try:
                incoming.enter(guard, view)
            except Unreadable:
                # It justifies nothing then. To deny it would only bring it back.
                continue
        incoming.operation.shrink()
