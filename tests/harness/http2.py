"""Both ends of an HTTP/2 connection before the judge, frame by frame."""

import json

import hpack
from hyperframe import frame as frames

from tests.harness.court import why

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
SETTINGS = frames.SettingsFrame().serialize()
CALL = [("content-type", "application/grpc"), ("te", "trailers")]
JSON = [("content-type", "application/json")]


def head(line, *more):
    method, path = line.split(" ", 1)
    pseudo = {":method": method, ":scheme": "http", ":authority": "shop", ":path": path}
    return [*pseudo.items(), *more]


def headers(stream, block, ends=True, is_whole=True, **more):
    flags = ["END_STREAM"] * ends + ["END_HEADERS"] * is_whole
    flags += ["PADDED"] * ("pad_length" in more) + ["PRIORITY"] * ("depends_on" in more)
    return frames.HeadersFrame(stream, block, flags=flags, **more).serialize()


def continuation(stream, block, is_last=True):
    flags = ["END_HEADERS"] * is_last
    return frames.ContinuationFrame(stream, block, flags=flags).serialize()


def data(stream, content, ends=True, **more):
    content = json.dumps(content).encode() if isinstance(content, dict) else content
    flags = ["END_STREAM"] * ends + ["PADDED"] * ("pad_length" in more)
    return frames.DataFrame(stream, content, flags=flags, **more).serialize()


def reset(stream):
    return frames.RstStreamFrame(stream, 8).serialize()


def field(number, text):
    """Of protobuf, for a short string or message."""
    raw = text.encode() if isinstance(text, str) else text
    return bytes([number << 3 | 2, len(raw)]) + raw


def grpc_message(content, is_compressed=False):
    return bytes([is_compressed]) + len(content).to_bytes(4) + content


class Http2:
    def __init__(self, court, direction="out", size=1 << 30):
        self.court, self.size = court, size
        self.connection = court.connect(direction, "http")
        self.encode = hpack.Encoder().encode
        self.stream, self.verdict = -1, None
        assert self.send(PREFACE + SETTINGS) is None
        assert self.server(SETTINGS) is None

    def send(self, *pieces):
        self.verdict = self.court.drip(self.connection, b"".join(pieces), self.size)
        return why(self.verdict)

    def server(self, *pieces):
        return why(self.court.drip(self.connection, b"".join(pieces), self.size, False))

    def opening(self, fields, ends=True, **more):
        self.stream += 2
        return headers(self.stream, self.encode(fields), ends, **more)

    def ask(self, line, body=None, fields=()):
        opening = self.opening(head(line, *fields), body is None)
        return self.send(opening, b"" if body is None else data(self.stream, body))

    def answer(self, stream):
        assert self.server(headers(stream, b"\x88")) is None
