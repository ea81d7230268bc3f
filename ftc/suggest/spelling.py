"""Write rules as Datalog, in such a way that observed text stays text."""

from collections.abc import Collection

from flowtap.model import limits
from ftc.compile.rules import requests, tables
from ftc.compile.rules.permissions import Condition, Grant, Link
from ftc.compile.rules.requests import Request
from ftc.errors import AdviceError
from ftc.language.values import printable, show, show_fact
from ftc.suggest.usage import Use


def can_quote(text: str) -> bool:
    """The language has no escapes, so some text fits in no string."""
    return (
        0 < len(text) <= limits.RULES_CHARACTERS
        and text.isprintable()
        and text == text.strip() != tables.ANY
        and "\\" not in text
        and not ('"' in text and "'" in text)
    )


def request(wanted: Request, spoken: Collection[object] = ()) -> str | None:
    """Text that reads back as this request, and as none of another spoken protocol."""
    for text in (str(wanted), f"{wanted.protocol} {wanted}"):
        try:
            meanings = requests.read(text)
        except AdviceError:
            continue
        rivals = [each for each in meanings if each.protocol in spoken]
        if can_quote(text) and wanted in meanings and rivals in ([], [wanted]):
            return text
    return None


def rule(row: Link | Grant | Condition, spoken: Collection[object] = ()) -> str:
    def text(wanted: Request) -> str:
        return request(wanted, spoken) or str(wanted)

    if isinstance(row, Link):
        port = tables.show_ports(row.ports)
        return show_fact(tables.MAY_CONNECT, (*row[:2], row.protocol or "*", port))
    if isinstance(row, Grant):
        return show_fact(tables.MAY_REQUEST, (*row[:2], text(row.request)))
    sent, serving = text(row.request), text(row.serving)
    if row.value is None:
        return show_fact(tables.ONLY_WHILE, (row.service, sent, serving))
    values = row.service, sent, str(row.value), serving, str(row.equals)
    return show_fact(tables.MUST_MATCH, values)


def deed(use: Use) -> str:
    """For a person to read: one line, of bounded length."""
    if use.request:
        return printable(str(use.request)[:120])
    return printable(use.transport[:20] + (f"/{use.port}" if use.port else ""))


def event(use: Use) -> str:
    return f"{show(use.client[:80])} to {show(use.server[:80])}: {deed(use)}"


def times(count: int) -> str:
    return {0: "never", 1: "once"}.get(count, f"{count:,} times")
