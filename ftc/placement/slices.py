"""A contract's slices: further contracts, each for a range of a hash.

The contract keeps its id and excludes the ranges, so it still takes whatever has no
hash. Being the oldest, it also gets the fragments that ``conn_hash`` cannot place.
To a policy, a contract with its slices is that contract alone.
"""

import contextlib
import dataclasses
import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from flowtap.model import flow, limits
from flowtap.model.contract import Direction, Terms
from flowtap.model.filter.values import Values
from flowtap.model.matching import selection
from flowtap.model.matching.match import Match
from ftc.compile.contract import Contract, Stored
from ftc.placement.model import BUCKETS, HASHES, Layout, Slice

# Tenants read this, so it tells of no member and no load.
_DESCRIPTION = "Slice of contract "
# The range that expands to the most matches.
_AWKWARD = BUCKETS[1:-1]


def term(hash_: str, buckets: Collection[int]) -> str:
    """The filter for these buckets, in canonical form."""
    return str(flow.Flow(((hash_, Values.of(8, buckets)),)))


def describe(layout: Layout, labels: Mapping[str, str]) -> str:
    """For an admin. ``labels`` names the members."""

    def member(id_: str | None) -> str:
        return labels.get(id_, id_) if id_ else "its node's member"

    if not layout.hash:
        return member(layout.member_id)
    parts = (f"{member(id_)} for {term(layout.hash, b)}" for id_, b in layout.slices)
    return ", ".join([*parts, f"{member(layout.member_id)} for the rest"])


def slice_of(
    whole: Contract, whole_id: str, hash_: str, buckets: Collection[int]
) -> Contract:
    """Raises ``FlowError`` if the filter takes no IP, or grows too large."""
    return dataclasses.replace(
        whole,
        flow=_narrowed(whole.flow, term(hash_, buckets)),
        # An empty filter has no mirror image, but a range of a hash would have one.
        replies=whole.replies and bool(whole.flow),
        description=_DESCRIPTION + whole_id,
    )


def excludes(whole: Contract, layout: Layout) -> tuple[str, ...]:
    """What the contract itself must exclude for the layout's slices to get it."""
    if not (layout.hash and layout.slices):
        return whole.exclude
    buckets = [bucket for each in layout.slices for bucket in each.buckets]
    return tuple(sorted((*whole.exclude, term(layout.hash, buckets))))


def is_slice(contract: Contract) -> bool:
    return contract.description.startswith(_DESCRIPTION)


def follows_slices(contract: Contract) -> bool:
    """Whether it can have frames to give to a slice."""
    return contract.admin_state_up and _takes_ip(contract.flow)


def hashes(contract: Contract) -> tuple[str, ...]:
    """Those by which slices take exactly the frames that the contract gives up."""
    # Each slice would have the whole of a rate limit.
    if contract.max_kbps or len(contract.exclude) >= limits.EXCLUDES:
        return ()
    try:
        direction = Direction(contract.direction)
    except ValueError:
        return ()
    return _hashes(contract.flow, contract.exclude, direction, contract.replies)


def fold(contracts: Iterable[Stored]) -> list[Stored]:
    """Each contract as its policy asked for it, with its ``slices``.

    One whose slices leave a gap stays as it is, so that a plan mends it. So does a
    slice that no longer fits its contract, so that a plan deletes it.
    """
    folded = {stored.id: stored for stored in contracts}
    claims = defaultdict(list)
    for stored in folded.values():
        if is_slice(stored.contract):
            claims[stored.contract.description.removeprefix(_DESCRIPTION)].append(
                stored
            )
    for id_, claimants in claims.items():
        if id_ in folded and not is_slice(folded[id_].contract):
            fitting = [each for each in claimants if _fits(each, folded[id_])]
            for each in fitting:
                del folded[each.id]
            if fitting:
                folded[id_] = _joined(folded[id_], fitting)
    return list(folded.values())


def whole_of(stored: Stored) -> Contract:
    """Of a folded contract, also one whose slices leave a gap."""
    if not stored.slices:
        return stored.contract
    return dataclasses.replace(
        stored.contract, exclude=stored.slices[0].contract.exclude
    )


def layout_of(stored: Stored) -> Layout:
    """Of a folded contract. Slices that it has given no frames do not count."""
    if not (ceded := _range(stored.ceded)):
        return Layout(stored.member_id)
    hash_, left = ceded[0], set(ceded[1])
    slices = []
    for each in stored.slices:
        buckets = _buckets(each.contract.flow, hash_)
        if taken := tuple(bucket for bucket in buckets if bucket in left):
            slices.append(Slice(each.member_id, taken))
            left.difference_update(taken)
    slices.sort(key=lambda each: each.buckets)
    return Layout(stored.member_id, hash_ if slices else None, tuple(slices))


def is_torn(stored: Stored) -> bool:
    return stored.contract != whole_of(stored)


def _fits(candidate: Stored, stored: Stored) -> bool:
    part = candidate.contract
    whole = dataclasses.replace(stored.contract, exclude=part.exclude)
    extra = set(stored.contract.exclude) - set(part.exclude)
    if set(part.exclude) - set(stored.contract.exclude):
        return False
    if len(extra) > 1 or not all(map(_range, extra)):
        return False
    for hash_ in hashes(whole):
        with contextlib.suppress(flow.FlowError):
            buckets = _buckets(part.flow, hash_)
            if buckets and part == slice_of(whole, stored.id, hash_, buckets):
                return True
    return False


def _joined(stored: Stored, slices: list[Stored]) -> Stored:
    own = slices[0].contract.exclude
    ceded = next(iter(set(stored.contract.exclude) - set(own)), "")
    joined = dataclasses.replace(stored, slices=tuple(slices), ceded=ceded)
    whole = whole_of(joined)
    if excludes(whole, layout_of(joined)) != stored.contract.exclude:
        return joined
    # The contract counts as working only if its slices do.
    worst = next((s for s in (stored, *(slices if ceded else ())) if s.idle), stored)
    return dataclasses.replace(
        joined, contract=whole, status=worst.status, status_detail=worst.status_detail
    )


def _range(text: str) -> tuple[str, tuple[int, ...]] | None:
    """The hash and its buckets, if the filter is nothing else."""
    for hash_ in HASHES:
        if (buckets := _buckets(text, hash_)) and text == term(hash_, buckets):
            return hash_, buckets
    return None


@functools.lru_cache(maxsize=4096)
def _buckets(text: str, hash_: str) -> tuple[int, ...]:
    try:
        values = dict(flow.parse(text).terms).get(hash_)
    except flow.FlowError:
        return ()
    return tuple(bucket for bucket in BUCKETS if bucket in values) if values else ()


def _narrowed(text: str, more: str) -> str:
    return str(flow.parse(f"{text}; {more}" if text else more))


@functools.lru_cache(maxsize=4096)
def _takes_ip(text: str) -> bool:
    try:
        _narrowed(text, "dl_type = {IPv4, IPv6}")
    except flow.FlowError as error:
        return "can never match" not in str(error)
    return True


@functools.lru_cache(maxsize=4096)
def _hashes(
    text: str, exclude: tuple[str, ...], direction: Direction, replies: bool
) -> tuple[str, ...]:
    whole = Terms(flow=text, direction=direction, replies=replies)
    found = []
    for hash_ in HASHES:
        if any(_buckets(each, hash_) for each in (text, *exclude)):
            continue
        try:
            _narrowed(text, term(hash_, _AWKWARD))
            narrow = _narrowed(text, term(hash_, [0]))
        except flow.FlowError:
            continue
        part = dataclasses.replace(whole, flow=narrow, replies=replies and bool(text))
        if _takes_no_more(part, whole, hash_):
            found.append(hash_)
    return tuple(found)


def _takes_no_more(part: Terms, whole: Terms, hash_: str) -> bool:
    """A term can widen a filter, by the frames that hide that field from the switch."""
    for way in (Direction.INGRESS, Direction.EGRESS):
        wide = selection.select(whole, way).take
        for match in selection.select(part, way).take:
            unhashed = tuple(each for each in match if each[0] != hash_)
            if unhashed not in wide and not any(_within(match, w) for w in wide):
                return False
    return True


def _within(match: Match, other: Match) -> bool:
    fields = {name: (value, mask) for name, value, mask in match}
    return all(
        name in fields
        and fields[name][1] & mask == mask
        and fields[name][0] & mask == value
        for name, value, mask in other
    )
