"""The state of a session that gives a statement's names and values their meaning."""

import re
from typing import Final, NamedTuple

from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable
from flowtap.monitor.gate.protocols.mysql import charsets
from flowtap.monitor.gate.protocols.sql.mysql.literals import OWN_MODES

MAX_CONTEXTS: Final = 8
# The server trims spaces, and converts the rest from the client's character set.
_DATABASE: Final = re.compile(
    r"(?:[^\0-\x20.\x7f\ufffd](?:[^\0-\x1f.\x7f\ufffd]*)(?<! ))?"
)


class Context(NamedTuple):
    # Empty if there is none.
    database: str
    codec: str
    dialect: int


class Contexts:
    """There are several while a change that may have failed has no answer."""

    def __init__(self, each: set[Context]) -> None:
        if len(each) > MAX_CONTEXTS:
            raise OverLimit(
                "the database, character set or sql_mode changes too often at once; "
                "wait for the answer to each change"
            )
        self.each = each
        self.databases = sorted({one.database for one in each})
        some = min(each)
        self.codec, self.dialect = some.codec, some.dialect
        # The bits in which their dialects differ.
        self.doubts = 0
        for one in each:
            self.codec = charsets.either(self.codec, one.codec)
            self.doubts |= one.dialect ^ some.dialect
        self.dialect |= self.doubts & OWN_MODES


def database_name(raw: bytes, codec: str) -> str:
    name = raw[:1024].decode(errors="replace")
    if not _DATABASE.fullmatch(name) or not (name.isascii() or codec == charsets.UTF8):
        raise Unreadable(
            f"{name[:80]!r} is not a database that a rule could name; "
            "rename it without dots, and connect with utf8mb4"
        )
    return name
