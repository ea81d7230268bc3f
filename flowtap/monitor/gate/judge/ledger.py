"""The requests that a port is serving, and what they still justify.

An incoming request brings a token for each integrity rule, and an outgoing request
spends one. Nothing on the wire says which of two like requests an outgoing one was
made for. So when a request ends, it takes over the earliest spending that it could
have justified, and leaves the later or unspent tokens to the requests that go on.
"""

import heapq
from typing import Final

from flowtap.monitor.gate.judge.claims import Claim
from flowtap.monitor.gate.judge.redeliveries import Redeliveries
from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.findings import OverLimit

# AMQP is sent without waiting for an answer, so TCP can deliver a service's message
# after the response that the service wrote next.
GRACE: Final = 2.0
# Requests that have ended and still count. Beyond that, the oldest stop early.
LINGERING: Final = 12288
_BYTES: Final = 640
_SECONDS_PER_STEP: Final = 2e-7
# So that closing many like requests stays linear.
_SEARCHED: Final = 256


class _Token:
    def __init__(self, claim: Claim, order: int) -> None:
        self.claim = claim
        self.order = order
        self.spending: _Spending | None = None

    def covers(self, spending: "_Spending") -> bool:
        return self.order < spending.order and any(
            self.claim.agrees(claim) for claim in spending.claims
        )


class _Spending:
    def __init__(self, claims: list[Claim], order: int, token: _Token) -> None:
        self.claims = claims
        self.order = order
        self.token = token


class Served:
    """One incoming request."""

    def __init__(self, ledger: "Ledger", fingerprint: int | None) -> None:
        self.ledger = ledger
        # Of a message, which could be delivered again.
        self.fingerprint = fingerprint
        self.kinds: list[str] = []
        # By rule. None: an earlier delivery of the message had it.
        self.tokens: dict[str, _Token | None] = {}
        self.in_grace = False
        self.held = 0


class Ledger:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        # Whether the rules let the port send anything that a grace is for.
        self.has_grace = False
        self._order = 0
        # By kind: how many are being served, and how many are only in their grace.
        self._serving: dict[str, int] = {}
        self._graced: dict[str, int] = {}
        # By key, oldest first.
        self._free: dict[str, dict[_Token, None]] = {}
        self._spendings: dict[str, dict[_Spending, None]] = {}
        self._endings: list[tuple[float, int, Served, bool]] = []
        self._redeliveries = Redeliveries(meter)

    def admit(self, served: Served, kind: str) -> None:
        """This and ``grant`` may be repeated, and add only what is new."""
        if kind not in served.kinds:
            self._hold(served)
            served.kinds.append(kind)
            _count(self._serving, kind, 1)

    def grant(self, served: Served, claim: Claim, redelivered: bool) -> None:
        if claim.rule in served.tokens:
            return
        self._hold(served)
        if served.fingerprint is not None and not self._redeliveries.grants(
            (claim.key, served.fingerprint), redelivered
        ):
            served.tokens[claim.rule] = None
        else:
            token = _Token(claim, self._next())
            served.tokens[claim.rule] = token
            self._release(token)

    def end(self, served: Served, when: float) -> None:
        """Of several times that are given for one request, the earliest counts."""
        if served.in_grace or not served.held:
            return
        if when > self._meter.now:
            self._schedule(served, when)
        else:
            self._close_at(served, when)

    def requeue(self, served: Served) -> None:
        """End a delivery that may come again, and must not justify more then."""
        while served.held:
            self._close(served, True)

    def expire(self, now: float) -> None:
        while self._endings and (
            self._endings[0][0] <= now or len(self._endings) > LINGERING
        ):
            self._close_next()

    def clear(self) -> None:
        while self._endings:
            self._close_next()

    def is_serving(self, kind: str, graced: bool) -> bool:
        return kind in self._serving or (graced and kind in self._graced)

    def spend(self, claims: list[Claim]) -> bool:
        """Spend a token for any one of ``claims``, the first if possible."""
        token = self._free_for(claims, None) or self._make_room(claims)
        if token is None:
            return False
        spending = _Spending(claims, self._next(), token)
        self._assign(spending, token)
        for claim in claims:
            self._spendings.setdefault(claim.key, {})[spending] = None
        return True

    def _next(self) -> int:
        self._order += 1
        return self._order

    def _hold(self, served: Served) -> None:
        while True:
            try:
                self._meter.budget.hold(_BYTES)
            except OverLimit:
                if not self._endings:
                    raise
                self._close_next()
            else:
                served.held += _BYTES
                return

    def _free_for(self, claims: list[Claim], moved: _Spending | None) -> _Token | None:
        for claim in claims:
            tokens = self._free.get(claim.key)
            if tokens is None:
                continue
            for token in tokens:
                if token.claim.agrees(claim) and (moved is None or token.covers(moved)):
                    return token
                self._meter.work(_SECONDS_PER_STEP)
        return None

    def _make_room(self, claims: list[Claim]) -> _Token | None:
        """Move a spending that has an alternative off a token that is needed."""
        for claim in claims:
            for spending in self._spendings.get(claim.key, {}):
                self._meter.work(_SECONDS_PER_STEP * len(spending.claims))
                token = spending.token
                if token.claim.agrees(claim) and (
                    other := self._free_for(spending.claims, spending)
                ):
                    self._assign(spending, other)
                    self._release(token)
                    return token
        return None

    def _assign(self, spending: _Spending, token: _Token) -> None:
        self._take(token)
        token.spending, spending.token = spending, token

    def _take(self, token: _Token) -> None:
        tokens = self._free.get(token.claim.key)
        if tokens is not None and token in tokens:
            del tokens[token]
            if not tokens:
                del self._free[token.claim.key]

    def _release(self, token: _Token) -> None:
        token.spending = None
        self._free.setdefault(token.claim.key, {})[token] = None

    def _schedule(self, served: Served, when: float) -> None:
        heapq.heappush(self._endings, (when, self._next(), served, served.in_grace))

    def _close_next(self) -> None:
        when, _, served, in_grace = heapq.heappop(self._endings)
        if served.held and served.in_grace == in_grace:
            self._close_at(served, when)

    def _close_at(self, served: Served, when: float) -> None:
        self._close(served, False)
        if served.held and self.has_grace:
            self._schedule(served, when + GRACE)
        elif served.held:
            self._close(served, False)

    def _close(self, served: Served, requeued: bool) -> None:
        """The first call starts the grace, and the second ends it."""
        for kind in served.kinds:
            _count(self._graced, kind, -1 if served.in_grace else 1)
            if not served.in_grace:
                _count(self._serving, kind, -1)
        for token in served.tokens.values():
            if token is None or token.claim.graced != served.in_grace:
                continue
            if not self._retire(token) and requeued:
                self._redeliveries.return_unspent((token.claim.key, served.fingerprint))
        if not served.in_grace:
            served.in_grace = True
            return
        self._meter.budget.hold(-served.held)
        served.held = 0

    def _retire(self, token: _Token) -> bool:
        """Take a token out, with a spending if it can. True if it took one."""
        self._take(token)
        own, token.spending = token.spending, None
        for searched, spending in enumerate(self._spendings.get(token.claim.key, {})):
            if spending is own or searched == _SEARCHED:
                break
            holder = spending.token
            if token.covers(spending) and (own is None or holder.covers(own)):
                self._release(holder)
                if own is not None:
                    self._assign(own, holder)
                own = spending
                break
        if own is None:
            return False
        for claim in own.claims:
            spendings = self._spendings.get(claim.key)
            if spendings is not None and own in spendings:
                del spendings[own]
                if not spendings:
                    del self._spendings[claim.key]
        return True


def _count(counts: dict[str, int], kind: str, change: int) -> None:
    count = counts.get(kind, 0) + change
    if count:
        counts[kind] = count
    else:
        del counts[kind]
