"""Judge one connection by all the rules of its port."""

from typing import Final

from flowtap.model.rules import Direction, Protocol
from flowtap.model.rules.connections import DNS, TCP, FiveTuple
from flowtap.model.rules.lookups import Packet
from flowtap.monitor.gate.judge import lookups, standing
from flowtap.monitor.gate.judge.guard import Guard
from flowtap.monitor.gate.judge.hearing import Hearing
from flowtap.monitor.gate.judge.protected import Protected
from flowtap.monitor.gate.judge.scopes import View
from flowtap.monitor.gate.judge.verdicts import ALLOW, DENY, Verdict
from flowtap.monitor.gate.protocols.findings import (
    Abandoned,
    Encrypted,
    Finding,
    OverLimit,
    Unreadable,
    Violation,
)

_BYTES: Final = 512
_ADVICE: Final = "; its client must connect again. Others like it raise no alert"


class Connection:
    """Made by ``Judge.connect``. Hashable by identity."""

    def __init__(
        self,
        port: Protected,
        flow: FiveTuple,
        seen_start: bool,
        open_: set["Connection"],
    ) -> None:
        """It is in ``open_`` from its first review until it is closed."""
        self._open = open_
        self.port_id = port.id
        self.flow = flow
        # What its bytes are read as. None: the caller need give it nothing but
        # ``close``. It can change to None, and to nothing else.
        self.speaks: Protocol | None = None
        # Those that the caller must show its bytes to, once they are allowed here.
        self.inspectors: tuple[str, ...] = ()
        # Whether each of its packets must be given to ``look_up``.
        self.is_lookup = False
        self._port = port
        self._hearing: Hearing | None = None
        self._is_in_tls = False
        self._seen_start = seen_start or flow.protocol != TCP
        self._is_denied = self._is_closed = False
        self._reviewed_by = port.guards
        self._reported: tuple[Finding, ...] = ()
        self._is_observed = self._is_known_as_older = False
        self._held = 0

    @property
    def is_stale(self) -> bool:
        """Whether ``refresh`` must be called before any more of it is judged."""
        return self._reviewed_by is not self._port.guards and not self._is_closed

    @property
    def is_serving(self) -> bool:
        return self._hearing is not None and bool(self._hearing.serving.by_receipt)

    @property
    def is_http2(self) -> bool:
        return self._hearing is not None and self._hearing.reader.is_http2()

    @property
    def buffered(self) -> int:
        """About the bytes that its reader holds. They count against its port."""
        return 0 if self._hearing is None else self._hearing.reader.size()

    def stream(self, from_client: bool, data: bytes, now: float) -> Verdict:
        """The next bytes of a connection, in order, cut anywhere."""
        hearing = self._hearing
        if hearing is None:
            return DENY if self._is_denied else ALLOW
        self._port.advance(now)
        try:
            verdict = hearing.hear(from_client, data)
            if verdict is None:
                self._hold()
                if hearing.is_edited:
                    return _edited(hearing, from_client, data)
        except Encrypted as start:
            return self._meet_tls(hearing, start)
        except Unreadable as problem:
            verdict = self._give_up(problem.finding, from_client)
        if not hearing.alerts:
            return ALLOW if verdict is None else self._stick(verdict)
        verdict = verdict or ALLOW
        alerts, hearing.alerts = hearing.alerts + verdict.alerts, ()
        reply, farewell = verdict.reply, verdict.farewell
        return self._stick(Verdict(verdict.allowed, alerts, reply, farewell))

    def look_up(self, packet: Packet, now: float) -> Verdict:
        """A denial is only this packet's. With no alert, it has come too early."""
        self._port.advance(now)
        return lookups.hear(self._port, self.flow, packet)

    def _meet_tls(self, hearing: Hearing, start: Encrypted) -> Verdict:
        if self._is_in_tls or not hearing.keys():
            return self._give_up(start.finding, False)
        self._is_in_tls = True
        verdict = Verdict(True)
        verdict.keys, verdict.encrypted = hearing.keys(enforcing=True), start.size
        if not verdict.keys:
            # An audit must do no harm, and TLS that is ended cannot fail open.
            self._is_known_as_older = True
            self._stop_reading()
            self._hold()
        return verdict

    def inspected(
        self, name: str, reason: str, has_failed: bool, replies: bool, now: float
    ) -> Verdict:
        """One of ``inspectors`` objects to the last bytes, or has failed."""
        port, hearing = self._port, self._hearing
        port.advance(now)
        text = f"{name} has failed: {reason}" if has_failed else f"{name}: {reason}"
        finding = Finding(Violation.INSPECTOR, f"the inspector {text}")
        guards = [guard for guard in port.guards if name in guard.rules.inspectors]
        strict = [g for g in guards if not (has_failed and g.rules.fails_open)]
        request = hearing.latest if hearing is not None and replies else None
        findings = [(guard, finding) for guard in strict or guards]
        verdict = port.verdict(findings, self.flow, str(request or ""), bool(strict))
        if hearing is not None and request is not None and not verdict.allowed:
            verdict = hearing.refusal(verdict, request)
        return self._stick(verdict)

    def hang_up(self, from_client: bool, now: float) -> Verdict:
        """One end has sent its last byte. The other may never close."""
        hearing = self._hearing
        if hearing is None:
            return DENY if self._is_denied else ALLOW
        self._port.advance(now)
        try:
            hearing.hang_up(from_client)
        except Abandoned:
            if any(guard.enforces for guard, _ in hearing.views):
                return self._stick(DENY)
        except Unreadable as problem:
            return self._give_up(problem.finding, False, is_observed=False)
        return ALLOW

    def refuse(self, reason: str, now: float) -> Verdict:
        """The caller cannot analyse this connection any further.

        If that is allowed, as in audit mode, ``speaks`` becomes None.
        """
        if self._is_denied:
            return DENY
        self._port.advance(now)
        return self._give_up(Finding(Violation.PROTOCOL, reason), False)

    def close(self, now: float) -> None:
        """The connection ended or was forgotten. May be called twice."""
        self._port.advance(now)
        self._stop_reading()
        self._is_closed = True
        self._open.discard(self)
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
        self.is_lookup = flow.dst_port == DNS and lookups.is_followed(port, flow)
        views = [(guard, guard.scopes.view(flow)) for guard in port.guards]
        declared = [(guard, view) for guard, view in views if view is not None]
        if is_new and self._seen_start and declared:
            enforced = [view for guard, view in declared if guard.enforces]
            self.speaks = (enforced[0] if enforced else declared[0][1]).speaks[0]
            self._hearing = Hearing(port, flow, self.speaks)
            for guard, _ in declared:
                new = [n for n in guard.rules.inspectors if n not in self.inspectors]
                self.inspectors += tuple(new)
            self._hearing.is_inspected = bool(self.inspectors)
        if self._hearing is not None:
            self._hearing.views = [p for p in declared if p[1].speaks == [self.speaks]]
            if not self._hearing.views:
                self._stop_reading()
        findings = self._objections(views, is_new)
        if self._hearing is not None and not any(g.enforces for g, _ in findings):
            self._hearing.serve_again()
        self._open.add(self)
        try:
            self._hold()
        except OverLimit as problem:
            findings = [(guard, problem.finding) for guard in port.guards]
            self.close(port.meter.now)
        verdict = port.verdict(findings, flow)
        is_unread = not is_new and self.speaks is None and bool(declared)
        self._observe(verdict, is_unread or not self._seen_start)
        return self._stick(verdict)

    def _objections(
        self, views: list[tuple[Guard, View | None]], is_new: bool
    ) -> list[tuple[Guard, Finding]]:
        findings = []
        for guard, view in views:
            finding = self._objection(guard, view, is_new)
            if finding and (guard.enforces or finding not in self._reported):
                findings.append((guard, finding))
        self._reported += tuple([finding for _, finding in findings])
        return findings

    def _objection(
        self, guard: Guard, view: View | None, is_new: bool
    ) -> Finding | None:
        flow, scopes = self.flow, guard.scopes
        if not self._seen_start and guard.resets_unseen:
            text = "the connection's start was not seen"
            return Finding(Violation.UNSEEN, text + _ADVICE)
        if not scopes.connects(flow) and (
            self._seen_start or not scopes.connects(flow.reversed())
        ):
            port = f" port {flow.dst_port}" if flow.has_ports else ""
            way = "to" if flow.direction is Direction.OUT else "from"
            text = f"no rule allows {flow.transport}{port} {way} {flow.peer_ip}"
            return Finding(Violation.CONNECTION, text)
        if view is None or not self._seen_start:
            return None
        if self._hearing is not None and view.speaks == [self.speaks]:
            if is_new:
                return None
            lacks = not set(guard.rules.inspectors).issubset(self.inspectors)
            if not (lacks and guard.resets_unseen):
                return _under_way(self._hearing, guard, view)
        if is_new:
            return Finding(Violation.PROTOCOL, "rules disagree on what the port speaks")
        if guard.resets_unseen:
            text = "the connection is older than its rules"
            return Finding(Violation.UNSEEN, text + _ADVICE)
        return None

    def _observe(self, verdict: Verdict, is_older: bool) -> None:
        """Once when it first has rules, and once if it is older than they are."""
        if not self._port.guards:
            return
        if is_older and not self._is_known_as_older:
            self._is_known_as_older = True
            self._port.tally.other(self.flow, None, Violation.UNSEEN.value)
        elif not self._is_observed:
            violation = verdict.alerts[0].rule if verdict.alerts else None
            self._port.tally.other(self.flow, None, violation)
        self._is_observed = True

    def _stop_reading(self) -> None:
        if self._hearing is not None:
            # Its ends could not understand each other.
            self._is_denied = self._is_denied or self._hearing.is_edited
            self._hearing.close()
        self.speaks = self._hearing = None

    def _hold(self) -> None:
        size = 0 if self._is_closed else _BYTES
        if self._hearing is not None:
            size += self._hearing.size()
        if size != self._held:
            self._port.meter.budget.hold(size - self._held)
            self._held = size

    def _stick(self, verdict: Verdict) -> Verdict:
        if not verdict.allowed:
            self._is_denied = True
            self.close(self._port.meter.now)
        return verdict

    def _give_up(
        self, finding: Finding, replies: bool, is_observed: bool = True
    ) -> Verdict:
        """``is_observed``: it shows that the port's traffic cannot be read."""
        port, hearing = self._port, self._hearing
        guards = [guard for guard, _ in hearing.views] if hearing else port.guards
        verdict = port.verdict([(guard, finding) for guard in guards], self.flow)
        if hearing is not None and is_observed:
            port.tally.other(self.flow, self.speaks, finding.violation.value)
        if hearing is not None and replies and not verdict.allowed:
            verdict = hearing.refusal(verdict, None)
        # It is not older than its rules, though it is no longer read.
        self._is_known_as_older = True
        self._stop_reading()
        self._hold()
        return self._stick(verdict)


def _edited(hearing: Hearing, from_client: bool, data: bytes) -> Verdict:
    edit = hearing.reader.edit(from_client, data)
    verdict, hearing.alerts = Verdict(True, hearing.alerts), ()
    verdict.edit = edit
    return verdict


def _under_way(hearing: Hearing, guard: Guard, view: View) -> Finding | None:
    if hearing.may_misread and guard.enforces:
        return standing.MISREAD
    for request in hearing.reader.under_way():
        if finding := standing.objection(guard, view, request):
            return finding
    return None
