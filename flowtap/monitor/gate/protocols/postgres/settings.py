"""The settings that give a text its meaning, and those that need a rule."""

import re
from typing import Final

from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable
from flowtap.monitor.gate.protocols.requests import Operation
from flowtap.monitor.gate.protocols.sql.lexing import words
from flowtap.monitor.gate.protocols.sql.postgres.tokens import NAME_BYTES

PATH: Final = "search_path"
MAX_SCHEMAS: Final = 64
FREE: Final = words("""
    application_name bytea_output client_min_messages datestyle
    default_transaction_deferrable default_transaction_isolation
    default_transaction_read_only extra_float_digits idle_in_transaction_session_timeout
    intervalstyle jit lc_monetary lc_numeric lc_time lock_timeout statement_timeout
    timezone transaction_isolation transaction_read_only transaction_timeout
""")
_STRINGS: Final = "standard_conforming_strings"
_ENCODING: Final = "client_encoding"
USERS: Final = ("role", "session_authorization")
FOLLOWED: Final = (PATH, _STRINGS, _ENCODING)

_UTF8: Final = ("utf8", "unicode")
# In these, no byte of another character is also a quote or a backslash.
_KEEPS_ASCII: Final = re.compile(
    r"sqlascii|latin\d+|iso8859\d+|koi8[ru]?|win(?:dows)?(?:866|874|125\d)|euc\w+"
).fullmatch
_SCHEMA: Final = re.compile(
    r'\s*+(?:((?:"[^"]*+")++)|([^\s,"]*+))\s*+(?:,|\Z)|(.+)', re.S
)
# The gate knows the catalog's tables by their names.
_LEFT_OUT: Final = ("pg_catalog", "pg_temp", "")
# The schema with the name of the present role, which the server skips if there is none.
_USER: Final = "$user"
_ROLES: Final = 8


class Settings:
    """A transaction may undo a change, so most doubts last for the connection."""

    def __init__(self) -> None:
        #: The user who has logged in.
        self.user = ""
        # The last that the client has asked to be.
        self._roles: list[str] = []
        #: All that the search path may have.
        self.searched = self.default = [_USER, "public"]
        #: The schemas that a table without one may be in.
        self.schemas = ["public"]
        #: It may be in these too, but nothing tells whether they exist.
        self.of_users: list[str] = []
        self.is_utf8 = self.keeps_ascii = True
        # Whether a backslash is an escape in a plain string. None until it is known.
        self._escapes: bool | None = None

    def search(self, path: list[str]) -> None:
        self.searched = path
        self.schemas = [name for name in path if name != _USER]
        users = [self.user, *self._roles] if _USER in path else []
        self.of_users = [one for one in users if one not in path and "." not in one]

    def check(self, sql: bytes, needs_utf8: bool) -> None:
        if self._escapes is not False and b"\\" in sql:
            raise Unreadable(
                f"the SQL has a backslash, and {_STRINGS} is not surely on; "
                "turn it on at the server"
            )
        if not self.is_utf8 and (needs_utf8 or not (self.keeps_ascii or sql.isascii())):
            raise Unreadable(f"the SQL is not ASCII, nor surely UTF-8; set {_ENCODING}")

    def hear(self, name: str, value: str) -> None:
        """What the server reports."""
        if name == _STRINGS:
            self._escapes = bool(self._escapes) or value != "on"
        elif name == _ENCODING:
            encoding = re.sub(r"[\W_]", "", value.lower())
            if encoding not in _UTF8:
                self.is_utf8 = False
                self.keeps_ascii &= _KEEPS_ASCII(encoding) is not None

    def change(
        self, name: str, value: str | None, part: int, is_reset: bool = False
    ) -> list[Operation]:
        """What a client's change needs. None stands for the login's value."""
        if name == PATH:
            self.search(sorted({*self.searched, *self.path(value)}))
            if len(self.schemas) > MAX_SCHEMAS:
                raise OverLimit(
                    f"{PATH} may have over {MAX_SCHEMAS} schemas by now; "
                    "set it in a statement of its own, outside a transaction"
                )
        elif name not in FOLLOWED:
            if name in USERS and value:
                role = value[:NAME_BYTES]
                others = [one for one in self._roles if one != role]
                self._roles = [role, *others][:_ROLES]
                self.search(self.searched)
            # DISCARD ALL goes back to the login's user too.
            is_free = name in FREE or (is_reset and name in USERS)
            return [] if is_free else [Operation("set", name, part)]
        elif value is not None:
            self.hear(name, value.lower().replace("true", "on"))
        return []

    def path(self, value: str | None) -> list[str]:
        if value is None:
            return self.default
        schemas = set()
        for quoted, plain, wrong in _SCHEMA.findall(value[:4096]):
            name = quoted[1:-1].replace('""', '"') or plain.lower()
            if wrong or "." in name or not value.isascii() or len(value) > 4096:
                raise Unreadable(f"{PATH} is not a list of plain names; simplify it")
            schemas.add(name[:NAME_BYTES])
        found = sorted(schemas.difference(_LEFT_OUT)) or ["public"]
        if found == [_USER]:
            if not self.user or "." in self.user:
                raise Unreadable(
                    f"no rule could name the schema {_USER}; add to {PATH}"
                )
            found.append(self.user)
        return found
