"""Choose the members of a monitor that get a source's frames. Pure."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flowtap.model import rendezvous
from flowtap.model.contract import Status
from flowtap.model.monitor import MemberSelection, Mode
from flowtap.sync import Candidate, Monitor, Source
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile.routes import Route, largest_copy

BUCKETS = 1 << p.BUCKET.width

NO_MEMBER = "No member of the monitor is usable."
UNANSWERED = "The member does not answer probes."


@dataclass(frozen=True)
class Pool:
    """Members that share traffic. Sources that have the same ones share its flows."""

    weights: tuple[tuple[str, int], ...]
    """By member id, in the order of the ids."""

    @property
    def number(self) -> int:
        return int.from_bytes(hashlib.sha256(repr(self.weights).encode()).digest()[:8])

    def buckets(self) -> list[int]:
        """The index of the member that gets each bucket."""
        return rendezvous.divide(self.weights, BUCKETS)


@dataclass(frozen=True)
class Team:
    """Inline members that can stand in for each other, by the ids of their ports."""

    members: frozenset[str]
    used: frozenset[str]
    """Those that get frames, or would if they were not late."""


@dataclass(frozen=True)
class Choice:
    """Where a contract's frames are sent."""

    route: Route
    """How that stands, taken as a whole."""
    channels: tuple[int, ...]
    pool: Pool | None = None
    """Divides the frames, if there are several channels."""
    settling: bool = False
    team: Team | None = None


def choose(
    source: Source, routes: Mapping[int, Route], kernel: bool = False
) -> dict[int, Choice]:
    """By contract number."""
    choices = {
        c.number: Choice(routes[c.channel], (c.channel,)) for c in source.contracts
    }
    in_switch = Choice(Route(Status.ACTIVE), ())
    for contract in (*source.captures, *(each.contract for each in source.isolations)):
        choices.setdefault(contract.number, in_switch)
    for monitor in source.monitors:
        by_preference = {
            member_id: _choose(source, monitor, member_id, routes)
            for member_id in {contract.member_id for contract in monitor.contracts}
        }
        choices.update(
            (c.number, by_preference[c.member_id]) for c in monitor.contracts
        )
    for contract in source.all_contracts:
        ways = [routes[channel] for channel in choices[contract.number].channels]
        if contract.terms.snaplen and (cause := _why_uncut(ways, kernel)):
            detail = f"No copy is sent, as {cause}. Unset snaplen to get whole frames."
            choices[contract.number] = Choice(Route(Status.ERROR, detail), ())
        elif detail := _why_too_large(ways, largest_copy(source, contract.terms)):
            choices[contract.number] = Choice(Route(Status.ERROR, detail), ())
    return choices


def _why_too_large(routes: Sequence[Route], size: int) -> str:
    # The switch would drop the large copies, and count them as delivered.
    room = min((route.exit.room for route in routes if route.exit), default=size)
    if room >= size:
        return ""
    return (
        f"No copy is sent, as the path to the sensor takes frames of {room} bytes, and "
        f"the largest has {size}. Lower the network's MTU by {size - room}, set "
        "snaplen, or ask the cloud's operator for a path with a larger MTU."
    )


def _why_uncut(routes: Sequence[Route], kernel: bool) -> str:
    # The kernel datapath takes many TCP or UDP segments as one frame, and no flow can
    # tell. If such a frame is cut short, it can no longer be segmented, and is dropped.
    if kernel:
        return "the kernel's datapath on the source's node loses large frames if cut"
    if any(route.port and route.port.patch for route in routes):
        return "a trunk's port cannot take cut frames"
    return ""


def _choose(
    source: Source, monitor: Monitor, preferred: str | None, routes: Mapping[int, Route]
) -> Choice:
    def order(candidate: Candidate) -> tuple[bool, float]:
        # This node's own members come first, as the server ranked them. The others
        # divide its sources, so that no one of them inherits all of its load.
        draw = rendezvous.draw(source.port_id, candidate.member_id, candidate.weight)
        local = routes[candidate.channel].port is not None
        return candidate.member_id != preferred, -1.0 if local else draw

    inline = monitor.mode is Mode.INLINE
    ranked = sorted(monitor.candidates, key=order)
    standing = {c: _standing(routes[c.channel], inline) for c in ranked}
    settling = any(route.status is Status.BUILD for route in standing.values())
    serving = [c for c in ranked if standing[c].usable and standing[c].ready]
    if not serving:
        return _without_member(ranked, standing, settling)

    def doubts(candidate: Candidate) -> tuple[bool, bool]:
        return standing[candidate].alive is None, bool(standing[candidate].warning)

    least = min(map(doubts, serving))
    equals = [candidate for candidate in serving if doubts(candidate) == least]

    def taken_of(some: list[Candidate]) -> list[Candidate]:
        is_local = monitor.selection is MemberSelection.LOCAL
        return some[:1] if is_local or some[0].member_id == preferred else some

    best, team = taken_of(equals), None
    # A late member may be only slow, and the next would reset the connections of a port
    # with rules.
    if inline and equals[1:] and not monitor.has_rules:
        best = taken_of([c for c in equals if not standing[c].is_late] or equals)
        used = {*equals[: equals.index(best[0])], *taken_of(equals), *best}
        ports = {channel.number: channel.port_id for channel in source.channels}
        team = Team(
            frozenset(ports[candidate.channel] for candidate in equals),
            frozenset(ports[candidate.channel] for candidate in used),
        )
    best = sorted(best, key=lambda candidate: candidate.member_id)
    return Choice(
        min((standing[c] for c in best), key=lambda r: r.status is not Status.ACTIVE),
        tuple(candidate.channel for candidate in best),
        Pool(tuple((c.member_id, c.weight) for c in best)) if best[1:] else None,
        settling,
        team,
    )


def _standing(route: Route, inline: bool) -> Route:
    """A member's route, judged by all that is known of the member."""
    if not route.usable:
        return route
    if route.alive is False:
        return route.worse(Status.DOWN, UNANSWERED)
    if route.warning and inline:
        return route.worse(Status.ERROR, route.warning)
    if route.status is Status.ACTIVE and not route.ready:
        return route.worse(Status.BUILD, "Waiting for the monitor to expect the port.")
    if route.status is Status.ACTIVE and route.alive is None:
        return route.worse(Status.BUILD, "Probing the monitor.")
    return route


def _without_member(
    ranked: Sequence[Candidate], standing: Mapping[Candidate, Route], settling: bool
) -> Choice:
    """Frames that may not pass go to the likeliest member, in case it is there."""
    if not ranked:
        return Choice(Route(Status.DOWN, NO_MEMBER), ())
    likeliest = min(
        ranked, key=lambda c: (not standing[c].usable, not standing[c].leads_somewhere)
    )
    route = standing[likeliest]
    if not route.usable:
        route = route.worse(route.status, f"{NO_MEMBER} {route.detail}")
    return Choice(route, (likeliest.channel,), settling=settling)
