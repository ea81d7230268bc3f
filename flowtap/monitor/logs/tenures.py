"""Who held which tag when, and so whose a record is.

A poll only brackets a change, and an engine writes of a connection long after it
began. So each assignment is kept with the times between which it may have held.
"""

import collections
import dataclasses
import ipaddress
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

# How far the frames may run ahead of the API's answer, and behind it.
LEAD_SECONDS = 5.0
LINGER_SECONDS = 60.0
# In a longer gap between two polls, a holder may have come and gone unseen.
_GAP_SECONDS = 30.0
_KEPT_SECONDS = 2 * 24 * 3600.0


class Clue(NamedTuple):
    """What a record says of where it came from."""

    vlan: int | None
    #: When its connection began, and the latest time that the record speaks of.
    first: float
    last: float
    #: How much earlier than ``first`` the connection may have begun.
    vague: float = 0.0
    macs: Sequence[str] = ()
    addresses: Sequence[str] = ()
    port_id: str | None = None


class Owner(NamedTuple):
    project_id: str
    port_id: str | None


@dataclasses.dataclass(frozen=True)
class Tenure:
    vlan: int | None
    port_id: str
    project_id: str
    mac: str
    addresses: Sequence[str]
    #: It began after the first of these times, and by the second.
    after: float
    seen: float
    #: The last poll that showed it, and when its frames had ended at the latest.
    last: float = math.inf
    until: float = math.inf

    @property
    def key(self) -> tuple[int | None, str, str]:
        return self.vlan, self.port_id, self.project_id

    def is_named_in(self, clue: Clue) -> bool:
        return self.port_id == clue.port_id or self.mac in clue.macs

    def has_address_in(self, clue: Clue) -> bool:
        return any(_canonical(each) in self.addresses for each in clue.addresses)


class Tenures:
    """Immutable, so that one thread may read it while another makes the next."""

    def __init__(self, tenures: Iterable[Tenure], confirmed: float) -> None:
        self.all = tuple(tenures)
        #: When the last request that Neutron answered was sent.
        self.confirmed = confirmed
        self._by_tag: dict[int | None, list[Tenure]] = collections.defaultdict(list)
        for tenure in self.all:
            self._by_tag[tenure.vlan].append(tenure)

    def unchanged(self, asked: float) -> "Tenures":
        same = Tenures((), asked)
        same.all, same._by_tag = self.all, self._by_tag
        return same

    def changed(
        self, assignments: Iterable[Mapping[str, Any]], asked: float, answered: float
    ) -> "Tenures":
        """Take in the answer to a request that was sent at the time ``asked``."""
        now = {t.key: t for t in (self._new(a, answered) for a in assignments)}
        held = {tenure.vlan for tenure in now.values()} - {None}
        result = []
        for old in self.all:
            if old.last == math.inf and old.key in now:
                new = now.pop(old.key)
                result.append(dataclasses.replace(new, after=old.after, seen=old.seen))
            elif old.until > asked - _KEPT_SECONDS:
                until = answered + (0 if old.vlan in held else LINGER_SECONDS)
                last, until = min(old.last, self.confirmed), min(old.until, until)
                result.append(dataclasses.replace(old, last=last, until=until))
        return Tenures([*result, *now.values()], asked)

    def _new(self, assignment: Mapping[str, Any], answered: float) -> Tenure:
        vlan = assignment["vlan_id"]
        earlier = (min(t.last, self.confirmed) for t in self._by_tag.get(vlan, ()))
        return Tenure(
            vlan,
            assignment["port_id"],
            assignment["project_id"],
            (assignment["mac_address"] or "").lower(),
            [_canonical(address) for address in assignment["ip_addresses"]],
            after=max([self.confirmed - LEAD_SECONDS, *earlier]),
            seen=answered,
        )

    def owners(self, clue: Clue) -> list[Owner] | None:
        """Empty if nobody can be sure of it; None if a later poll may tell."""
        same_tag = self._by_tag.get(clue.vlan, ())
        found = [
            tenure
            for tenure in same_tag
            if tenure.after < clue.first
            and clue.first - clue.vague <= tenure.until
            and clue.port_id in (None, tenure.port_id)
        ]
        if not found:
            return None if self.confirmed < clue.first + LEAD_SECONDS else []
        named = [tenure for tenure in found if tenure.is_named_in(clue)]
        if clue.vlan is None:
            return _untagged(found, named, clue)
        # Projects share addresses, so these do not show that a tag is still theirs.
        if self.confirmed < clue.first and not named:
            return None
        if _holders(found) > 1 or not any(_is_sure(t, clue) for t in found):
            found = named or [
                t for t in found if not clue.macs and t.has_address_in(clue)
            ]
        if _holders(found) != 1:
            return []
        holder = found[0]
        # The engine has joined a later holder's packets to this connection.
        if not clue.vague and any(
            other.key != holder.key and holder.seen < other.seen <= clue.last
            for other in same_tag
        ):
            return []
        return [Owner(holder.project_id, holder.port_id)]


def _untagged(found: list[Tenure], named: list[Tenure], clue: Clue) -> list[Owner]:
    """Without tags a monitor is not shared, and the port is known by its addresses."""
    if len({tenure.project_id for tenure in found}) != 1:
        return []
    ports = named or [tenure for tenure in found if tenure.has_address_in(clue)]
    if len(ports) > 1 and clue.addresses:
        source = _canonical(clue.addresses[0])
        ports = [tenure for tenure in ports if source in tenure.addresses] or ports
    if not ports and _holders(found) == 1:
        ports = found
    return [Owner(found[0].project_id, ports[0].port_id if ports else None)]


def _is_sure(tenure: Tenure, clue: Clue) -> bool:
    latest = tenure.last + _GAP_SECONDS + LINGER_SECONDS
    return tenure.seen - _GAP_SECONDS <= clue.first <= latest + clue.vague


def _holders(tenures: Iterable[Tenure]) -> int:
    return len({tenure.key for tenure in tenures})


def _canonical(address: str) -> str:
    try:
        return str(ipaddress.ip_address(address)) if ":" in address else address
    except ValueError:
        return address
