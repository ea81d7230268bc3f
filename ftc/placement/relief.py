"""Take as little traffic off an overloaded member as relieves it."""

import math

from ftc.placement.board import Board, Piece
from ftc.placement.model import ADDR_HASH, BUCKETS, CONN_HASH, OVERLOADED

# A member that shed only down to the threshold would cross it at the next ripple. So it
# sheds a margin too: this share of its excess, or of its capacity if that is less.
_MARGIN = 0.12
# Noisy load gets a further margin of twice its ripple, up to this.
_NOISE_MARGIN = 0.1
# A port that makes up less than this share of the excess is the last to be moved.
_TRIFLE = 0.005
MOST_PIECES = 16

# A hash does not divide a port if one piece's buckets are this much busier than the
# others, of which there are enough to tell.
_LUMPY = 4
_ENOUGH_BUCKETS = 64


class Relief:
    def __init__(self, board: Board, member_id: str, reason: str) -> None:
        self._board = board
        self._id = member_id
        self._reason = reason
        capacity = board.capacity[member_id]
        noise = min(2 * board.members[member_id].ripple, _NOISE_MARGIN)
        self._margin = max(_MARGIN * min(self._excess, capacity), noise * capacity)
        self._moved: list[Piece] = []

    @property
    def _excess(self) -> float:
        return self._board.over(self._id, OVERLOADED)

    @property
    def _wanted(self) -> float:
        return self._excess + self._margin

    def run(self) -> None:
        trifle = self._excess * _TRIFLE
        for piece in self._pieces():
            if self._wanted <= self._margin / 2:
                break
            if trifle <= piece.rate <= self._wanted:
                self._move(piece)
        self._move_smallest_enough()
        for piece in sorted(self._pieces(), key=lambda piece: -piece.rate):
            if self._excess > 0 and piece.rate >= trifle:
                self._slice(piece)
        self._move_smallest_enough()
        for piece in self._pieces():
            if self._excess > 0:
                self._move(piece)
        # A large piece that went last may have made the small ones' moves needless.
        for piece in reversed(self._moved):
            if self._wanted + piece.rate <= 0:
                piece.traffic.shed -= piece.rate
                self._board.move(piece, self._id)

    def _pieces(self) -> list[Piece]:
        """Guests first, which cross nodes as it is."""
        host = self._board.members[self._id].host
        return sorted(
            (p for p in self._board.pieces[self._id] if p.rate and p.traffic.movable),
            key=lambda p: (p.traffic.port.host == host, -p.rate),
        )

    def _move(self, piece: Piece) -> bool:
        traffic = piece.traffic
        target = self._board.target(traffic.port, piece.rate)
        if target is None:
            return False
        merges = target in traffic.pieces
        moved = self._board.move(piece, target)
        if not merges:
            self._moved.append(moved)
        traffic.shed += piece.rate
        traffic.reason = f"{self._reason}; this takes off {traffic.shed:,.0f} packets/s"
        return True

    def _move_smallest_enough(self) -> None:
        if (excess := self._excess) > 0:
            enough = (p for p in self._pieces() if p.rate >= excess)
            any(map(self._move, sorted(enough, key=lambda piece: piece.rate)))

    def _slice(self, piece: Piece) -> None:
        board, traffic = self._board, piece.traffic
        hash_ = traffic.hash or next(iter(traffic.port.hashes), None)
        if hash_ not in traffic.port.hashes or is_undivided(piece):
            return
        each = piece.rate / len(piece.buckets)
        # Rather than creep up on the buckets that carry the traffic.
        fewest = _ENOUGH_BUCKETS - _others(piece) if _is_lumpy(piece) else 1
        while self._excess > 0 and self._id in traffic.pieces:
            count = max(math.floor(self._wanted / each), math.ceil(self._excess / each))
            count = min(max(count, fewest), len(piece.buckets))
            target = board.target(traffic.port, count * each) or board.target(
                traffic.port, each * max(count // MOST_PIECES, 1)
            )
            if target is None:
                break
            if target not in traffic.pieces and len(traffic.pieces) >= MOST_PIECES:
                break
            count = min(count, max(int(board.room(target) / each), 1))
            board.move(piece, target, count)
            traffic.shed += count * each
            traffic.hash, traffic.measured = hash_, False
            traffic.reason = (
                f"{self._reason}; no whole port suffices and fits elsewhere, and "
                f"slicing this one by {hash_} takes off about "
                f"{traffic.shed:,.0f} packets/s"
            )


def is_undivided(piece: Piece) -> bool:
    """Whether the reports show that slicing has left the port's traffic together."""
    return _is_lumpy(piece) and _others(piece) >= _ENOUGH_BUCKETS


def try_connections(board: Board, member_id: str) -> None:
    """Gather the member's heaviest port to slice it anew, if addresses do not do."""
    piece = max(board.pieces[member_id], key=lambda piece: piece.rate, default=None)
    if piece is None or not is_undivided(piece):
        return
    traffic = piece.traffic
    if not (traffic.movable and traffic.hash == ADDR_HASH):
        return
    if CONN_HASH not in traffic.port.hashes:
        return
    home = traffic.default if traffic.default in board.capacity else member_id
    for other in [p for p in traffic.pieces.values() if p.member_id != home]:
        board.move(other, home)
    traffic.hash, traffic.measured = CONN_HASH, False
    traffic.reason = "addr_hash does not divide its traffic"


def _others(piece: Piece) -> int:
    return len(BUCKETS) - len(piece.buckets)


def _is_lumpy(piece: Piece) -> bool:
    if not (piece.traffic.measured and _others(piece)):
        return False
    rest = sum(each.rate for each in piece.traffic.pieces.values()) - piece.rate
    return piece.rate / len(piece.buckets) > _LUMPY * rest / _others(piece)
