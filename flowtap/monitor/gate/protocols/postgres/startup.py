"""Read the messages with which a client begins."""

import re
from typing import Final

from flowtap.monitor.gate.protocols.fields import Fields
from flowtap.monitor.gate.protocols.findings import UNREAD, Unreadable, malformed
from flowtap.monitor.gate.protocols.postgres.settings import PATH, Settings
from flowtap.monitor.gate.protocols.requests import Operation
from flowtap.monitor.gate.protocols.sql.postgres.tokens import NAME_BYTES

CANCEL: Final = 80877102
#: The client asks for TLS, or for GSSAPI's encryption.
OFFERS: Final = (80877103, 80877104)
_OPTION: Final = re.compile(
    r"\s*+(?:-c\s*+|--)([\w.-]++)=((?:[^\s\\]|\\.)*)\s*+|(.+)", re.S | re.A
)


def log_in(version: int, fields: Fields, settings: Settings) -> list[Operation]:
    """What its settings need."""
    if version >> 16 != 3:
        raise malformed("what is not version 3 of PostgreSQL's protocol")
    options: list[tuple[str, str]] = []
    others: list[tuple[str, str]] = []
    while raw := fields.terminated():
        name = raw.decode("latin-1").lower()
        value = fields.terminated().decode("latin-1")
        if name == "replication":
            raise Unreadable(f"a connection for replication; {UNREAD}")
        if name == "options":
            options += _options(value)
        elif name == "user":
            settings.user = value.encode("latin-1")[:NAME_BYTES].decode(errors="ignore")
        elif name != "database" and not name.startswith("_pq_."):
            others.append((name, value))
    needed: list[Operation] = []
    paths = [settings.path(value) for name, value in options + others if name == PATH]
    settings.search(paths[0] if paths else settings.default)
    for name, value in options + others:
        needed += settings.change(name, value, 0)
    settings.default = settings.searched
    return needed


def _options(text: str) -> list[tuple[str, str]]:
    found = []
    for name, value, wrong in _OPTION.findall(text.strip()):
        if wrong:
            raise Unreadable(
                "the login has an option that is not -c NAME=VALUE; drop it"
            )
        found.append((name.lower().replace("-", "_"), re.sub(r"\\(.)", r"\1", value)))
    return found
