"""What a shard asks the server next, and what it does with each answer."""

import time
from dataclasses import dataclass

from flowtap.edge import layout
from flowtap.edge.tally import Tally
from flowtap.edge.wall import Wall
from flowtap.edge.wire import Wire
from flowtap.edge_sync import Answer, Call, Report, Subnet
from flowtap.model.contract import FailureMode
from flowtap.model.edge import shard_of
from flowtap.model.rules import Mode

_REPORT_SECONDS = 2
# Events can be lost, so all addresses are read again and again, at this pace.
_PAGE_SECONDS, _REST_SECONDS = 1, 30
# And so slowly that it takes only this share of one of Neutron's workers.
_DUTY = 0.05
_FEWEST_SHARES = 64


@dataclass(frozen=True)
class Identity:
    edge: str
    host: str
    stale_after: int
    """Seconds."""
    announces: bool
    """Whether BGP brings it both directions of its projects' traffic."""


class Shard:
    def __init__(self, identity: Identity, wire: Wire) -> None:
        self._me, self._wire = identity, wire
        self.wall = Wall(wire)
        self.tally = Tally(wire, self.wall)
        self.last: Answer | None = None
        self._asked_at = self.answered_at = 0.0
        #: The mode in force, unless some rules may be missing.
        self.mode: Mode | None = None
        self._reported: tuple[float, Mode | None] = 0, None
        self._after, self._page_at = "", 0.0
        # Subnets that wait for their addresses.
        self._coming: list[Subnet] | None = None
        self._in_this_pass: set[str] = set()

    @property
    def is_in_a_hurry(self) -> bool:
        last = self.last
        return bool(last and (self.mode != last.mode or last.changes or self._coming))

    def call(self) -> Call:
        last, now = self.last, time.monotonic()
        self._asked_at = now
        if last is None:
            return Call(self._me.edge, self._me.host)
        call = Call(last.edge_id, self._me.host, last.session, last.changes)
        if self.mode is None or now >= self._page_at:
            call.after = self._after
        if self.mode and self._coming:
            guarded = {each.id for each in self.wall.subnets}
            call.subnet_ids = [s.id for s in self._coming if s.id not in guarded]
        if now >= self._reported[0] + _REPORT_SECONDS or self.mode != self._reported[1]:
            self._reported = now, self.mode
            addresses, packets = len(self.wall.tables.live()), self.tally.packets()
            hitters = self.tally.hitters()
            call.report = Report(
                self.mode, addresses, packets, self.tally.drops(), hitters
            )
        return call

    def hear(self, call: Call, answer: Answer) -> None:
        if answer.session != call.session:
            self.mode = None
        if answer.session != call.session or call.after == "":
            self.wall.begin_pass()
            self._in_this_pass = {each.id for each in answer.subnets or ()}
        if not self.last or self.last.shards != answer.shards:
            self._divide(answer.shards)
        self.wall.apply(answer.groups, answer.gone)
        if answer.subnets is not None:
            self._coming = answer.subnets
        is_whole = self.mode is not None or answer.cursor == ""
        if is_whole and self._coming is not None:
            known = {*call.subnet_ids, *(each.id for each in self.wall.subnets)}
            if answer.cursor == "":
                known |= self._in_this_pass
            self.wall.guard([each for each in self._coming if each.id in known])
            if len(self.wall.subnets) == len(self._coming):
                self._coming = None
        if is_whole or answer.mode is Mode.AUDIT:
            self._enforce(answer)
        if answer.cursor == "":
            self.wall.end_pass()
        if answer.cursor is not None:
            self._after = answer.cursor
            pause = _PAGE_SECONDS if answer.cursor else _REST_SECONDS
            now = time.monotonic()
            self._page_at = now + max(pause, (now - self._asked_at) / _DUTY)
        self.answered_at = time.time()
        self.last, self.mode = answer, answer.mode if is_whole else None

    def release(self) -> None:
        """Its edge was deleted, so it drops nothing until it has another."""
        self._wire.configure(enforcing=False)
        self.last = self.mode = None

    def routes(self) -> list[str]:
        if not self.last or self._me.host not in self.last.shards:
            return []
        # Every shard has all the rules, so any can stand in for one that has failed.
        cidrs = (subnet.cidr for subnet in self.wall.subnets)
        return sorted({*cidrs, *self.wall.own_addresses()})

    def _divide(self, shards: list[str]) -> None:
        me = self._me
        self._wire.configure(sees_half=not me.announces and bool({*shards} - {me.host}))
        self.wall.projects.divide(
            lambda project_id: (
                not me.announces or shard_of(project_id, shards) == me.host
            )
        )

    def _enforce(self, answer: Answer) -> None:
        lease = time.monotonic_ns() + self._me.stale_after * 10**9
        # Half of the flows are set aside in equal shares, and the rest is for anybody.
        half = self._wire.most_flows // 2
        self._wire.configure(
            lease=layout.NEVER if answer.failure_mode is FailureMode.CLOSED else lease,
            enforcing=answer.mode is Mode.ENFORCE,
            reserve=half // max(len(self.wall.projects.ids) + 1, _FEWEST_SHARES),
            ceiling=half // 2,
            spare=half,
        )
