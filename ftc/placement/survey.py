"""Set the board up: find where each port's traffic goes, and how much it is.

A layout that can no longer hold is mended here, whatever the load.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

from ftc.placement.board import Board, Traffic
from ftc.placement.model import BUCKETS, Layout, Member, PlacedPort, Slice

_DEFAULT = Layout()


def survey(
    members: Collection[Member],
    ports: Collection[PlacedPort],
    now: float,
    settle: float,
) -> Board:
    board = Board(members, now)
    seen: dict[str, dict[str, float]] = defaultdict(dict)
    known = {port.id for port in ports}
    for member in members:
        if member.load and member.load.is_fresh(now):
            others = member.load.offered
            for port_id, rate in member.load.ports.items():
                if rate and port_id in known:
                    seen[port_id][member.id] = rate
                    others -= rate
            board.load[member.id] = max(others, 0)
    for port in ports:
        settled = now - port.changed_at >= settle
        board.traffic.append(_enter(board, port, seen[port.id], settled, now))
    return board


def _enter(
    board: Board, port: PlacedPort, seen: dict[str, float], settled: bool, now: float
) -> Traffic:
    local, layout = board.local(port), port.layout
    parts = _parts(layout)
    lost = {
        id: why for id, _ in parts if id and (why := _objection(board, id, local, now))
    }
    traffic = Traffic(port, None, layout.hash, settled or bool(lost))
    if len(local) == 1:
        traffic.default = local[0]
    elif lost or any(id is None for id, _ in parts):
        traffic.default = _chosen_by_node(board, layout, local, seen)

    for id, why in lost.items():
        member = board.members.get(id)
        traffic.reason = f"{member.label if member else id} {why}"
        if member and member.load and not member.load.is_fresh(now):
            seen[id] = member.load.ports.get(port.id, 0)
    parts = [Slice(None if id in lost else id, buckets) for id, buckets in parts]
    if layout.slices and layout.hash not in port.hashes:
        parts, traffic.hash = [Slice(parts[0].member_id, BUCKETS)], None
        traffic.reason = "a port with a contract that cannot be sliced is kept whole"

    traffic.measured = settled and not traffic.reason
    # Just after a move, the old member's last report and the new one's may overlap.
    once = len(seen) > 1 and not (traffic.measured or layout.slices)
    total = max(seen.values()) if once else sum(seen.values())
    for wanted, buckets in parts:
        share = total * len(buckets) / len(BUCKETS)
        board.put(traffic, wanted or traffic.default, buckets, share)
    if traffic.measured and (len(parts) > 1 or seen.keys() - traffic.pieces.keys()):
        _correct(board, traffic, seen)
    if layout != _DEFAULT or port.untidy:
        _review(board, traffic, settled)
    return traffic


def _parts(layout: Layout) -> list[Slice]:
    if not layout.slices:
        return [Slice(layout.member_id, BUCKETS)]
    sliced = {bucket for each in layout.slices for bucket in each.buckets}
    rest = tuple(bucket for bucket in BUCKETS if bucket not in sliced)
    parts = [Slice(layout.member_id, rest), *layout.slices]
    return [part for part in parts if part.buckets]


def _objection(board: Board, member_id: str, local: list[str], now: float) -> str:
    """Why a port must no longer prefer this member."""
    member = board.members.get(member_id)
    if member is None:
        return "is no longer a member"
    if member.fault:
        return member.fault
    # If the node's own member is silent too, the fault is more likely the server's.
    silent = not (member.load and member.load.is_fresh(now))
    if silent and any(id in board.capacity for id in local):
        return "has stopped reporting"
    return ""


def _chosen_by_node(
    board: Board, layout: Layout, local: list[str], seen: Mapping[str, float]
) -> str | None:
    preferred = {layout.member_id, *(each.member_id for each in layout.slices)}
    reporters = [
        id
        for id in seen
        if id not in preferred
        and not board.members[id].fault
        and (id in local or not local)
    ]
    return max(reporters, key=seen.__getitem__, default=None)


def _correct(board: Board, traffic: Traffic, seen: Mapping[str, float]) -> None:
    """Replace the even shares by what each member reports."""
    for id, piece in traffic.pieces.items():
        rate = seen.get(id or "", 0)
        board.load[id] += rate - piece.rate
        piece.rate = rate
    elsewhere = {id: rate for id, rate in seen.items() if id not in traffic.pieces}
    for id, rate in elsewhere.items():
        board.load[id] += rate
    # Its node has failed over, so a new layout would change nothing there.
    if not traffic.port.untidy and sum(elsewhere.values()) * 2 > sum(seen.values()):
        traffic.movable = False


def _review(board: Board, traffic: Traffic, settled: bool) -> None:
    port = traffic.port
    for id in traffic.pieces:
        load = board.members[id].load if id else None
        if load and load.offered and not load.ports:
            # The port's rate is unknown, which is not the same as 0.
            traffic.movable = False
    if traffic.reason:
        return
    if port.torn:
        traffic.reason = "one of its slices is missing"
    elif port.untidy and settled:
        traffic.reason = "not all of its contracts are placed alike"
    elif settled and traffic.layout != port.layout:
        traffic.reason = "its node's own member needs no preference"
