"""The requests that a port is serving, and what they still justify.

An incoming request brings a token for each integrity rule, and an outgoing request
spends one. Nothing on the wire says which of two like requests an outgoing one was
made for. So when a request ends, it takes over the earliest spending that it could
have justified, and leaves the later or unspent tokens to the requests that go on.
"""

import hashlib
import heapq
import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from flowtap.monitor.gate.judge.redeliveries import Redeliveries
from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.findings import OverLimit
from flowtap.monitor.gate.protocols.requests import Type, Value

# AMQP is sent without waiting for an answer, so TCP can deliver a service's message
# after the response that the service wrote next.
GRACE = 2.0
# Requests that have ended and still count. Beyond that, the oldest stop early.
LINGERING = 12288
T = TypeVar("T")
_BYTES = 640
_SECONDS_PER_STEP = 2e-6


class Claim(NamedTuple):
    """The values that a request has for one integrity rule."""

    # The rule, and a digest of the values' texts.
    key: tuple[Hashable, int]
    types: tuple[Type, ...]
    graced: bool

    @classmethod
    def of(cls, rule: Hashable, values: Sequence[Value], graced: bool) -> "Claim":
        text = repr([value.text for value in values])
        digest = hashlib.blake2b(text.encode(), digest_size=16).digest()
        key = (rule, int.from_bytes(digest))
        return cls(key, tuple(value.type for value in values), graced)

    def agrees(self, other: "Claim") -> bool:
        return self.key == other.key and all(
            mine is theirs or Type.TEXT in (mine, theirs)
            for mine, theirs in zip(self.types, other.types, strict=True)
        )


@dataclass(eq=False, slots=True)
class _Spending:
    claims: Sequence[Claim]
    order: int
    token: "_Token"


@dataclass(eq=False, slots=True)
class _Token:
    claim: Claim
    order: int
    spending: _Spending | None = None

    def covers(self, spending: _Spending) -> bool:
        return self.order < spending.order and any(
            map(self.claim.agrees, spending.claims)
        )


@dataclass(eq=False, slots=True)
class Served:
    """One incoming request."""

    # Of a message, which could be delivered again.
    fingerprint: int | None = None
    kinds: set[str] = field(default_factory=set)
    # By rule. None: an earlier delivery of the message had it.
    tokens: dict[Hashable, _Token | None] = field(default_factory=dict)
    in_grace: bool = False
    held: int = 0


class Ledger:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._order = itertools.count()
        # By kind and by whether they are only in their grace.
        self._serving: Counter[tuple[str, bool]] = Counter()
        # By key, oldest first.
        self._free: dict[Hashable, dict[_Token, None]] = {}
        self._spendings: dict[Hashable, dict[_Spending, None]] = {}
        self._endings: list[tuple[float, int, Served, bool]] = []
        self._redeliveries = Redeliveries(meter)

    def admit(
        self,
        served: Served,
        kinds: Iterable[str],
        claims: Iterable[Claim],
        redelivered: bool = False,
    ) -> None:
        """Add what is new about a request, which may have been admitted before."""
        for kind in kinds:
            if kind not in served.kinds:
                self._hold(served)
                served.kinds.add(kind)
                self._serving[kind, False] += 1
        for claim in claims:
            rule = claim.key[0]
            if rule in served.tokens:
                continue
            self._hold(served)
            if served.fingerprint is not None and not self._redeliveries.grants(
                (claim.key, served.fingerprint), redelivered
            ):
                served.tokens[rule] = None
            else:
                served.tokens[rule] = token = _Token(claim, next(self._order))
                self._release(token)

    def end(self, served: Served, when: float) -> None:
        """Of several times that are given for one request, the earliest counts."""
        if not served.in_grace:
            self._schedule(served, when)

    def requeue(self, served: Served) -> None:
        """End a delivery that may come again, and must not justify more then."""
        while served.held:
            self._close(served, requeued=True)

    def expire(self, now: float) -> None:
        while self._endings and (
            self._endings[0][0] <= now or len(self._endings) > LINGERING
        ):
            self._close_next()

    def clear(self) -> None:
        while self._endings:
            self._close_next()

    def is_serving(self, kind: str, graced: bool) -> bool:
        return bool(
            self._serving[kind, False] or (graced and self._serving[kind, True])
        )

    def spend(self, claims: Sequence[Claim]) -> bool:
        """Spend a token for any one of ``claims``, the first if possible."""
        token = next(self._free_for(claims), None) or self._make_room(claims)
        if token is None:
            return False
        spending = _Spending(claims, next(self._order), token)
        self._assign(spending, token)
        for claim in claims:
            self._spendings.setdefault(claim.key, {})[spending] = None
        return True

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

    def _free_for(self, claims: Sequence[Claim]) -> Iterator[_Token]:
        for claim in claims:
            tokens = self._free.get(claim.key, ())
            for index, token in enumerate(tokens):
                if index == 1:
                    self._meter.work(len(tokens) * _SECONDS_PER_STEP)
                if token.claim.agrees(claim):
                    yield token

    def _make_room(self, claims: Sequence[Claim]) -> _Token | None:
        """Move a spending that has an alternative off a token that is needed."""
        for claim in claims:
            spendings = self._spendings.get(claim.key, ())
            self._meter.work(len(spendings) * _SECONDS_PER_STEP)
            for spending in spendings:
                token = spending.token
                if not token.claim.agrees(claim):
                    continue
                for other in self._free_for(spending.claims):
                    if other.covers(spending):
                        self._assign(spending, other)
                        self._release(token)
                        return token
        return None

    def _assign(self, spending: _Spending, token: _Token) -> None:
        _discard(self._free, token.claim.key, token)
        token.spending, spending.token = spending, token

    def _release(self, token: _Token) -> None:
        token.spending = None
        self._free.setdefault(token.claim.key, {})[token] = None

    def _schedule(self, served: Served, when: float) -> None:
        if served.held:
            ending = (when, next(self._order), served, served.in_grace)
            heapq.heappush(self._endings, ending)

    def _close_next(self) -> None:
        when, _, served, in_grace = heapq.heappop(self._endings)
        if served.held and served.in_grace is in_grace:
            self._close(served)
            self._schedule(served, when + GRACE)

    def _close(self, served: Served, requeued: bool = False) -> None:
        """The first call starts the grace, and the second ends it."""
        for kind in served.kinds:
            self._serving[kind, served.in_grace] -= 1
            if not served.in_grace:
                self._serving[kind, True] += 1
            elif not self._serving[kind, True] + self._serving[kind, False]:
                del self._serving[kind, True], self._serving[kind, False]
        for token in served.tokens.values():
            if token is None or token.claim.graced is not served.in_grace:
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
        _discard(self._free, token.claim.key, token)
        own = token.spending
        # The search is cut short, so that closing many like requests stays linear.
        for spending in itertools.islice(self._spendings.get(token.claim.key, ()), 256):
            if spending is own:
                break
            holder = spending.token
            if token.covers(spending) and (own is None or holder.covers(own)):
                self._release(holder)
                if own:
                    self._assign(own, holder)
                own = spending
                break
        if own is None:
            return False
        for claim in own.claims:
            _discard(self._spendings, claim.key, own)
        return True


def _discard(index: dict[Hashable, dict[T, None]], key: Hashable, item: T) -> None:
    if (items := index.get(key)) is not None:
        items.pop(item, None)
        if not items:
            del index[key]
