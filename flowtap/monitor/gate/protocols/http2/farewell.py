"""Tell a client of a denial, and end the connection where the stream cannot be cut out.

The client is then told to go away, as by a server that restarts. It still gets the
answers that are under way, and repeats on a new connection what was not passed on.
"""

import hpack

from flowtap.monitor.gate.protocols.http import refusals
from flowtap.monitor.gate.protocols.http2 import frames as f
from flowtap.monitor.gate.protocols.http2.compression import FIRST_TABLE
from flowtap.monitor.gate.protocols.http2.frames import Frames, frame
from flowtap.monitor.gate.protocols.http2.stream import Stream
from flowtap.monitor.gate.protocols.reader import Farewell


def refusal(stream: Stream, number: int, text: str, table: int) -> bytes:
    """The frames that deny a stream which the server has never had.

    They have no body, since the server would not know what that takes of the window.
    """
    fields, body = refusals.for_http2(text, stream.is_call, False)
    if body:
        fields.append((b"flowtap-alert", b" ".join(body.split())))
    flags = f.END_HEADERS | f.END_STREAM
    told = frame(f.HEADERS, flags, number, _block(fields, table))
    return told + _reset(number, f.NO_ERROR) if stream.is_open else told


def notice(
    stream: Stream, number: int, last_passed: int, text: str, table: int
) -> bytes:
    """The frames that deny a stream, and that say which others the server has."""
    go_away = frame(f.GOAWAY, 0, 0, last_passed.to_bytes(4, "big") + bytes(4))
    fields, body = refusals.for_http2(text, stream.is_call, stream.is_head)
    if stream.is_finished:
        return go_away
    if stream.has_answer_begun and not stream.is_call:
        return _reset(number, f.CANCEL) + go_away
    if stream.has_answer_begun:
        fields = [field for field in fields if field[0].startswith(b"grpc-")]
    flags = f.END_HEADERS | (0 if body else f.END_STREAM)
    data = frame(f.DATA, f.END_STREAM, number, body) if body else b""
    return frame(f.HEADERS, flags, number, _block(fields, table)) + data + go_away


def _block(fields: list[tuple[bytes, bytes]], table: int) -> bytes:
    """A client that has asked for a small table must hear of it in the first block."""
    size = f.table_size(table) if table < FIRST_TABLE else b""
    # Never indexed, so that the client's table stays as the server knows it.
    block: bytes = hpack.Encoder().encode([(*field, True) for field in fields])
    return size + block


def _reset(number: int, code: int) -> bytes:
    return frame(f.RESET, 0, number, code.to_bytes(4, "big"))


class GoingAway(Farewell):
    def __init__(self, frames: Frames, told: bytes, awaited: set[int]) -> None:
        """``frames`` are the server's, and ``awaited`` the streams it can finish."""
        self._frames, self._told, self._awaited = frames, told, awaited
        # A server that has been given nothing may never send its settings.
        self._speaks_first = (
            not (frames.count or awaited) and frames.is_between_frames()
        )
        if self._speaks_first:
            self._told = frame(f.SETTINGS, 0, 0) + told

    def feed(self, data: bytes) -> bytes:
        frames, at, place = self._frames, 0, -1
        while True:
            has_settings = self._speaks_first or frames.count > 0
            if place < 0 and self._told and has_settings and frames.is_between_frames():
                place = at
            if at == len(data):
                break
            at = frames.cut(data, at)
            if frames.has_piece and frames.is_last and frames.ends_stream():
                self._awaited.discard(frames.stream)
        if place < 0:
            return data
        told, self._told = self._told, b""
        return data[:place] + told + data[place:]

    def is_over(self) -> bool:
        return not (self._told or self._awaited) and self._frames.is_between_frames()
