"""Give an HTTP/2 connection's requests, before a server can act on them.

The ends see to flow control and settings themselves. Of the server's frames, only the
heads are read, to learn when each request is answered.
"""

from collections.abc import Iterator
from typing import Final

from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable, malformed
from flowtap.monitor.gate.protocols.http.framing import MAX_HEAD, too_long
from flowtap.monitor.gate.protocols.http2 import frames as f
from flowtap.monitor.gate.protocols.http2.editor import Editor, Opening
from flowtap.monitor.gate.protocols.http2.farewell import GoingAway, notice, refusal
from flowtap.monitor.gate.protocols.http2.floods import Floods
from flowtap.monitor.gate.protocols.http2.frames import Frames
from flowtap.monitor.gate.protocols.http2.heads import Heads
from flowtap.monitor.gate.protocols.http2.settings import Settings
from flowtap.monitor.gate.protocols.http2.stream import Stream
from flowtap.monitor.gate.protocols.reader import (
    Edit,
    Event,
    Farewell,
    Reader,
    Settlement,
)
from flowtap.monitor.gate.protocols.requests import Request

PREFACE: Final = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
MAX_STREAMS: Final = 4096
MAX_CONTINUATIONS: Final = 64
_PRIORITY_BYTES: Final = 5


class Http2Session(Reader):
    def __init__(self, meter: Meter, is_client: bool, upgraded: int = -1) -> None:
        """``upgraded`` is the receipt of the HTTP/1 request that became stream 1."""
        self._meter = meter
        self._is_client = is_client
        self._upgraded = upgraded
        # A stream's receipt is so much over its number, and so no earlier request's.
        self._base = max(upgraded, 0)
        self._preface_left = len(PREFACE)
        self._of_client, self._of_server = Frames("client"), Frames("server")
        self._heads, self._floods = Heads(meter), Floods(meter)
        self._block = bytearray()
        self._block_flags = self._continuations = 0
        self._streams: dict[int, Stream] = {}
        self._last = 1 if upgraded >= 0 else 0
        # The stream of the last piece, whose news wait for more of it.
        self._current: Stream | None = None
        self._held = 0
        # How many times the client has been heard, and the last stream before that.
        self._pieces = self._last_passed = 0
        # The one stream in its last bytes, or -1 for several.
        self._heard = 0
        self._settings = Settings()
        self._openings: dict[int, Opening] = {}
        self._editor: Editor | None = None
        # How many of the last bytes follow the last gap between frames, or -1.
        self._after_gap = -1
        # How many of them the editor is to be given, or -1 for all.
        self._to_edit = 0

    def is_http2(self) -> bool:
        return True

    def size(self) -> int:
        size = self._held + self._heads.size() + len(self._block)
        return size if self._editor is None else size + self._editor.size()

    def under_way(self) -> list[Request]:
        lasting = (s for s in self._streams.values() if s.is_open or s.is_call)
        return [stream.under_way() for stream in lasting]

    def feed(self, from_client: bool, data: bytes) -> Iterator[Event]:
        return self._requests(data) if from_client else self._answers(data)

    def _requests(self, data: bytes) -> Iterator[Event]:
        self._pieces, self._last_passed = self._pieces + 1, self._last
        self._heard = self._after_gap = 0
        frames, at = self._of_client, self._greet(data) if self._preface_left else 0
        while at < len(data):
            if frames.is_between_frames():
                self._after_gap = len(data) - at
            at = frames.cut(data, at)
            if not frames.has_piece:
                continue
            current, kind = self._current, frames.kind
            if current is not None and (
                kind != f.DATA or current.receipt != self._base + frames.stream
            ):
                yield from self._tell(current)
            if kind == f.DATA:
                yield from self._data(frames, data[frames.start : frames.end])
            elif kind == f.HEADERS or kind == f.CONTINUATION:
                self._headers(frames, data[frames.start : frames.end])
            elif kind == f.RESET and frames.is_last:
                yield from self._cancel(frames.stream)
            elif kind == f.PUSH_PROMISE:
                raise malformed("an HTTP/2 frame that only a server may send")
            elif kind != f.WINDOW_UPDATE:
                self._other(frames, data)
        if self._current is not None:
            yield from self._tell(self._current)
        if self._editor is None:
            self._openings.clear()

    def _other(self, frames: Frames, data: bytes) -> None:
        if frames.kind == f.SETTINGS:
            self._settings.feed(data[frames.start : frames.end], frames.is_last)
        if frames.is_last:
            self._floods.idle_frame()

    def _greet(self, data: bytes) -> int:
        expected = PREFACE[-self._preface_left :][: len(data)]
        if not data.startswith(expected):
            raise malformed("what is not HTTP/2's preface")
        self._preface_left -= len(expected)
        return len(expected)

    def _tell(self, stream: Stream) -> Iterator[Event]:
        news, stream.news = stream.news, None
        if news is not None and not stream.is_denied:
            yield news
        self._current, number = None, stream.receipt - self._base
        self._heard = number if self._heard in (0, number) else -1
        if stream.is_denied or (stream.is_finished and not stream.is_open):
            self._forget(stream)
        else:
            size = stream.size()
            self._held += size - stream.held
            stream.held = size

    def _forget(self, stream: Stream) -> None:
        stream.abandon()
        self._held -= stream.held
        del self._streams[stream.receipt - self._base]

    def _headers(self, frames: Frames, piece: bytes) -> None:
        self._block += piece
        if len(self._block) > MAX_HEAD:
            raise too_long()
        if not frames.is_last:
            return
        if frames.kind == f.HEADERS:
            self._block_flags, self._continuations = frames.flags, 0
            if frames.flags & f.PRIORITY:
                if len(self._block) < _PRIORITY_BYTES:
                    raise malformed("an HTTP/2 frame that is shorter than its fields")
                del self._block[:_PRIORITY_BYTES]
        if frames.flags & f.END_HEADERS:
            block, self._block = bytes(self._block), bytearray()
            self._open(frames.stream, block, not self._block_flags & f.END_STREAM)
            return
        self._continuations += 1
        if self._continuations > MAX_CONTINUATIONS:
            raise malformed(f"HTTP/2 headers in over {MAX_CONTINUATIONS} frames")

    def _open(self, number: int, block: bytes, has_body: bool) -> None:
        if number <= self._last or number % 2 == 0:
            # Some servers add trailers to the headers that we have judged.
            raise malformed("HTTP/2 headers that begin no new request")
        if len(self._streams) >= MAX_STREAMS:
            raise OverLimit(
                f"over {MAX_STREAMS} unfinished requests on one HTTP/2 connection; "
                "have the client open another"
            )
        self._last = number
        head = self._heads.read(block)
        stream = Stream(head, has_body, self._base + number, self._meter)
        self._streams[number] = self._current = stream
        self._openings[number] = Opening(self._heads.fields, has_body, self._after_gap)
        self._floods.progress()
        if not has_body:
            stream.end(self._pieces)

    def _data(self, frames: Frames, piece: bytes) -> Iterator[Event]:
        stream = self._streams.get(frames.stream)
        ends = frames.is_last and bool(frames.flags & f.END_STREAM)
        if piece:
            self._floods.progress()
        elif stream is None or not ends:
            self._floods.idle_frame()
        if stream is None and 0 < frames.stream <= self._last:
            return  # It was under way when the stream was reset.
        if stream is None or not stream.is_open:
            raise malformed("HTTP/2 data that belong to no open request")
        self._current = stream
        stream.count(len(piece))
        if stream.is_call:
            yield from stream.messages(piece, self._is_client)
        elif piece:
            stream.add(piece)
        if ends:
            stream.end(self._pieces)

    def _cancel(self, number: int) -> Iterator[Event]:
        stream = self._streams.get(number)
        if stream is None:
            self._floods.idle_frame()
            return
        if stream.is_awaited():
            raise _given_up()
        self._forget(stream)
        if not stream.is_settled:
            self._floods.reset()
            yield Settlement(stream.receipt, False, is_abandoned=True)

    def _answers(self, data: bytes) -> Iterator[Event]:
        frames, at, self._after_gap = self._of_server, 0, -1
        while at < len(data):
            at = frames.cut(data, at)
            if frames.is_between_frames():
                self._after_gap = len(data) - at
            kind = frames.kind
            if not frames.has_piece or kind not in (f.DATA, f.HEADERS, f.RESET):
                continue
            self._floods.progress()
            ends = frames.ends_stream()
            if frames.stream == 1 and self._upgraded >= 0 and (ends or kind == f.DATA):
                receipt, self._upgraded = self._upgraded, -1
                yield Settlement(receipt, False)
            stream = self._streams.get(frames.stream)
            if stream is None:
                continue
            if kind == f.RESET and not stream.has_answer_begun:
                self._floods.reset()
            elif not stream.has_answer_begun:
                self._floods.answer()
            stream.has_answer_begun = True
            # Headers may be an interim answer's, and a call works until its end.
            if (
                ends or (kind == f.DATA and not stream.is_call)
            ) and not stream.is_settled:
                stream.is_settled = True
                yield Settlement(stream.receipt, False)
            stream.is_finished = ends and frames.is_last
            if stream.is_finished and (kind == f.RESET or not stream.is_open):
                self._forget(stream)

    def hang_up(self, from_client: bool) -> None:
        if from_client and any(each.is_awaited() for each in self._streams.values()):
            raise _given_up()

    def excise(self, text: str) -> bool:
        stream, editor = self._current, self._editor
        if stream is None:
            return False
        number = stream.receipt - self._base
        opening = self._openings.get(number)
        if opening is None or not (opening.left or self._to_edit < 0):
            return False
        if not self._floods.may_go_on_denying():
            return False
        if editor is None:
            editor = self._editor = Editor()
        if self._to_edit >= 0:
            self._to_edit = max(self._to_edit, opening.left)
        stream.is_denied = True
        editor.deny(number, refusal(stream, number, text, self._settings.table))
        return True

    def edit(self, from_client: bool, data: bytes) -> Edit:
        editor, server = self._editor, self._of_server
        assert editor is not None
        if from_client:
            start = 0 if self._to_edit < 0 else len(data) - self._to_edit
            if self._to_edit >= 0:
                later = self._openings.items()
                self._openings = {n: o for n, o in later if 0 < o.left <= self._to_edit}
            self._to_edit, room = -1, self._heads.decoder.room
            data = data[:start] + editor.edit(data[start:], self._openings, room)
        has_gap = server.is_between_frames() if from_client else self._after_gap >= 0
        if not (editor.owed and server.count and has_gap):
            return Edit(data, b"")
        owed, editor.owed = editor.owed, b""
        if from_client:
            return Edit(data, owed)
        gap = len(data) - self._after_gap
        return Edit(data[:gap] + owed + data[gap:], b"")

    def farewell(self, request: Request | None, text: str) -> Farewell | None:
        denied = self._current
        # An inspector objects to all of the last bytes, so they must be one stream's.
        if denied is None and request is not None and self._heard > 0:
            denied = self._streams.get(self._heard)
        if denied is None:
            return None
        awaited = {
            number
            for number, stream in self._streams.items()
            if stream.ended_in < self._pieces and stream is not denied
        }
        number, table = denied.receipt - self._base, self._settings.table
        told = notice(denied, number, self._last_passed, text, table)
        if self._editor is not None:
            told = self._editor.owed + told
        return GoingAway(self._of_server, told, awaited)


def _given_up() -> Unreadable:
    return Unreadable(
        "an HTTP/2 request that ends within its body, before it could be judged; "
        "if the client gave up, nothing need be done"
    )
