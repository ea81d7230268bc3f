"""Cut a skeleton into PostgreSQL's tokens."""

import re
from typing import Final

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.sql import tokens as t
from flowtap.monitor.gate.protocols.sql.confinement import UNITS
from flowtap.monitor.gate.protocols.sql.lexing import compiled, words
from flowtap.monitor.gate.protocols.sql.postgres.literals import NAME
from flowtap.monitor.gate.protocols.sql.tokens import END, VALUE, Tokens

#: The server cuts a longer name to this.
NAME_BYTES: Final = 63
#: The key of a name after a parenthesis or a value, as in (address).city.
FIELD: Final = "."

# The server reserves all of these words.
_OF_EXPRESSIONS: Final = words("""
    ALL AND ANY ARRAY ASYMMETRIC BOTH CASE CAST COLLATE COLLATION CURRENT_CATALOG
    CURRENT_DATE CURRENT_ROLE CURRENT_SCHEMA CURRENT_TIME CURRENT_TIMESTAMP CURRENT_USER
    DEFAULT DISTINCT ELSE END FALSE ILIKE IN IS ISNULL LEADING LIKE LOCALTIME
    LOCALTIMESTAMP NOT NOTNULL NULL OR OVERLAPS PLACING SESSION_USER SIMILAR SOME
    SYMMETRIC THEN TO TRAILING TRUE USER VARIADIC WHEN
""")
_OF_ARGUMENTS: Final = words("""
    AS ASC DESC FOR FROM GROUP LIMIT OFFSET ON ORDER RETURNING USING WHERE WITH
""")
_OF_CLAUSES: Final = words("""
    CHECK CREATE CROSS DO EXCEPT FETCH FULL GRANT HAVING INNER INTERSECT INTO JOIN
    LATERAL LEFT NATURAL ONLY OUTER RIGHT SELECT TABLE TABLESAMPLE UNION UNIQUE WINDOW
""")
RESERVED: Final = _OF_EXPRESSIONS | _OF_ARGUMENTS | _OF_CLAUSES
_ROLES: Final = {
    **dict.fromkeys((*_OF_EXPRESSIONS, "=", "-", "*", "+", "::", VALUE), t.PLAIN),
    **dict.fromkeys((*_OF_ARGUMENTS, ","), t.ARGUMENT),
    **dict.fromkeys((*_OF_CLAUSES, END), t.CLAUSE),
    "(": t.OPEN,
    ")": t.CLOSE,
    FIELD: t.SOFT,
}
# Brackets group as parentheses do. The words mean something only to MySQL's conditions.
_KEYS: Final = {
    "[": "(",
    "]": ")",
    **{word: word.lower() for word in (*UNITS, "INTERVAL", "XOR", "QUALIFY")},
}

_PART: Final = rf'(?:{NAME}|(?:"[^"]*+")++)'
_SIGN: Final = r"[-+*/<>=~!@#%^&|`?]"
# An operator ends in + or - only if it has a sign that standard SQL lacks.
_OPERATOR: Final = rf"{_SIGN}{{0,63}}[~!@#%^&|`?]{_SIGN}*+|{_SIGN}{{0,63}}[*/<>=]|[-+]"
# Drivers add such casts, which leave a value as it is.
_CAST: Final = r"(?i:::(?:text|varchar|uuid|(?:big|small)?int(?:eger|[248])?))"
_TOKEN: Final = compiled(
    rf"\s*+(?:({VALUE})(?:{_CAST}(?!\s*+[(\[.]|[\w$\x80-\xff]))?"
    rf"|((?i:operator)\(pg_catalog\.{_SIGN}++\)|[(),;\[\]]|::?|{_OPERATOR}"
    rf"|{_PART}(?:\s*+\.\s*+(?:{_PART}|\*)){{0,3}}|\.\s*+(?:{_PART}|\*))|.+)"
)
_PARTS: Final = re.compile(rb'(?:"[^"]*")+|[^.\s]+')


class PostgresTokens(Tokens):
    def __init__(self, skeleton: bytes) -> None:
        pairs = _TOKEN.findall(skeleton.rstrip(b" \t\n\r\f;"))
        super().__init__([value or other for value, other in pairs])
        self.keys = [_key(key) for key in self.keys]
        self.roles = [_role(key) for key in self.keys]
        self.needs_utf8 = not skeleton.isascii()

    def parts(self, at: int) -> list[str]:
        return [_name(part) for part in _PARTS.findall(self.texts[at].encode())]

    def ends_operand(self, at: int) -> bool:
        """END is reserved, so it needs no help to be told from a name."""
        return True


def _key(text: str) -> str:
    first = text[0]
    if first == ".":
        return FIELD
    if text in _ROLES or text in _KEYS:
        return _KEYS.get(text, text)
    is_name = first.isalpha() or first in '"_' or not first.isascii()
    return text if is_name and not text.startswith("OPERATOR(") else "+"


def _role(key: str) -> int:
    role = _ROLES.get(key)
    if role is not None:
        return role
    if "." in key and (first := key.partition(".")[0].rstrip()) in RESERVED:
        raise Unreadable(f"the SQL has a dot after {first}; put the name in quotes")
    return t.NAME


def _name(part: bytes) -> str:
    name = part[1:-1].replace(b'""', b'"') if part[0] == 0x22 else part.lower()
    return name[:NAME_BYTES].decode(errors="ignore")
