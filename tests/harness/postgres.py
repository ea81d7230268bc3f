"""Both ends of a PostgreSQL connection before the judge, message by message."""

import struct

from tests.harness.court import why


def message(kind, *fields):
    """A text gets its terminator."""
    body = b"".join(f.encode() + b"\0" if isinstance(f, str) else f for f in fields)
    return kind.encode() + (len(body) + 4).to_bytes(4) + body


def startup(**settings):
    pairs = [word for pair in {"user": "postgres", **settings}.items() for word in pair]
    return message("", b"\0\3\0\0", *pairs, "")


def parse(sql, name="", types=()):
    return message("P", name, sql, struct.pack(f"!H{len(types)}I", len(types), *types))


def bind(*values, name=""):
    """Bytes are sent as binary, and texts as text."""
    formats = [isinstance(value, bytes) for value in values]
    raw = [value if isinstance(value, bytes) else value.encode() for value in values]
    head = struct.pack(f"!{len(values) + 2}H", len(values), *formats, len(values))
    return message("B", "", name, head, *(len(r).to_bytes(4) + r for r in raw), b"\0\0")


EXECUTE, SYNC = message("E", "", bytes(4)), message("S")
READY, ERROR, DONE = message("Z", b"I"), message("E", "Mno", ""), message("C", "OK")
WELCOME = message("R", bytes(4)) + message("S", "standard_conforming_strings", "on")


class Postgres:
    def __init__(self, court, size=1 << 30, **settings):
        self.court, self.size = court, size
        self.connection = court.connect("out", "postgres")
        self.login = self.send(startup(**settings)) or self.server(WELCOME, READY)

    def send(self, *messages):
        return why(self.court.drip(self.connection, b"".join(messages), self.size))

    def server(self, *messages):
        data = b"".join(messages)
        return why(self.court.drip(self.connection, data, self.size, False))

    def query(self, sql):
        return self.send(message("Q", sql)) or self.server(DONE, READY)

    def run(self, sql, *values, types=()):
        cause = self.send(parse(sql, types=types), bind(*values), EXECUTE, SYNC)
        return cause or self.server(message("1"), message("2"), DONE, READY)
