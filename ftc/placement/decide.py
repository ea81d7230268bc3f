"""Decide one monitor's moves: home where there is room, and off what is overloaded."""

from collections.abc import Collection

from flowtap.capacity import DROPPING
from flowtap.collector import collector_paused
from ftc.placement import relief
from ftc.placement.board import Board
from ftc.placement.model import (
    COMFORTABLE,
    OVERLOADED,
    RELAXED,
    SETTLE_SECONDS,
    Decision,
    Member,
    PlacedPort,
)
from ftc.placement.survey import survey


def decide(
    members: Collection[Member],
    ports: Collection[PlacedPort],
    now: float,
    settle: float = SETTLE_SECONDS,
) -> Decision:
    """Traffic from other ports than these counts as load, and stays where it is.

    A port whose contracts have changed within ``settle`` seconds stays too.
    """
    with collector_paused():
        board = survey(members, ports, now, settle)
        _bring_home(board)
        for id in _overloaded(board):
            relief.try_connections(board, id)
        reasons = {id: _describe(board, id) for id in _overloaded(board)}
        # A member is filled to the brim only when no other has room.
        for share in (COMFORTABLE, OVERLOADED):
            board.fill_to(share)
            for id in _overloaded(board):
                relief.Relief(board, id, reasons.get(id) or _describe(board, id)).run()
        return Decision(list(board.moves()), _notes(board, now))


def _overloaded(board: Board) -> list[str]:
    """The worst first, as its large pieces need the most room."""
    excess = {id: board.over(id, OVERLOADED) for id in board.capacity}
    # Sums of rates are not exact.
    found = (id for id in excess if excess[id] > 1e-6 and _is_pressed(board, id))
    return sorted(found, key=lambda id: -excess[id])


def _is_pressed(board: Board, id: str) -> bool:
    """By its reports, or by traffic that is about to come to it."""
    arriving = any(piece.traffic.reason for piece in board.pieces[id])
    return arriving or board.members[id].pressed


def _bring_home(board: Board) -> None:
    """Only whole pieces, whose rates are known: a guess at a part could flap."""
    board.fill_to(RELAXED)
    away = [
        piece
        for id, member in board.members.items()
        for piece in board.pieces[id]
        if piece.traffic.port.host != member.host
        and piece.traffic.movable
        and piece.traffic.measured
        and id in board.capacity
        # Where no preference sent it, its node has a reason of its own.
        and id != piece.traffic.default
    ]
    for piece in sorted(away, key=lambda piece: -piece.rate):
        homes = [
            id
            for id in board.local(piece.traffic.port)
            if id in board.capacity and board.members[id].watched_long
        ]
        home = max(homes, key=board.room, default=None)
        if home is not None and board.room(home) >= piece.rate:
            board.move(piece, home)
            piece.traffic.reason = (
                f"{board.members[home].label} has room again: with these "
                f"{piece.rate:,.0f} packets/s it is at {_share(board, home)}"
            )


def _share(board: Board, id: str) -> str:
    capacity = board.capacity[id]
    if not capacity:
        return "no known capacity"
    return f"{board.load[id] / capacity:.0%} of its {capacity:,.0f} packets/s"


def _describe(board: Board, id: str) -> str:
    member = board.members[id]
    text = f"{member.label} is at {_share(board, id)}"
    if member.load and member.load.drops > member.load.offered * DROPPING:
        text += f", and drops {member.load.drops:,.0f} a second"
    return text


def _notes(board: Board, now: float) -> dict[str, str]:
    notes = {}
    for id in _overloaded(board):
        member, pieces = board.members[id], [p for p in board.pieces[id] if p.rate]
        if member.load and not member.load.ports:
            why = "it does not report its traffic by port"
        elif not pieces:
            why = "its traffic is from ports that have rules, or are not ftc's to move"
        elif not any(piece.traffic.movable for piece in pieces):
            why = "its ports are settling after a change"
        else:
            why = "no other member has room for what can be moved"
        notes[id] = f"{member.label} stays at {_share(board, id)}: {why}"
    for id, member in board.members.items():
        if member.load and not member.fault and not member.load.is_fresh(now):
            notes[id] = f"{member.label} has stopped reporting, and is sent no more"
    return notes
