"""Find a value in JSON or a form, if every server would find the same one."""

import json
import re
from collections.abc import Iterator
from typing import Any, NoReturn
from urllib.parse import unquote_to_bytes

from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable
from flowtap.monitor.gate.protocols.requests import Missing, Type, Value, number

MAX_BODY = 2**20
MAX_PARAMETERS = 4096
MAX_ITEMS = 100_000
# A body up to this size stays with its request, for rules that are loaded later.
KEPT_BODY = 4096
_SECONDS_PER_BYTE = 1e-8
_SECONDS_PER_ITEM = 1.5e-6
_PUNCTUATION = re.compile(r"[\[\0].*|(?<=[^\W_])[\W_]+|[^\w]", re.S)


def folded(name: str) -> str:
    """The same for names that some server takes for the same.

    Go ignores case, PHP mangles dots and reads ``name[]``, protobuf has both
    ``user_id`` and ``userId``, and C stops at a NUL.
    """
    if name.isalnum():
        return name.casefold()
    return _PUNCTUATION.sub("", name.casefold())


def _foldings(name: str) -> set[str]:
    """A parameter's name, folded as each kind of server would first rewrite it."""
    if name.isalnum():
        return {name.casefold()}
    # PHP drops leading spaces, and has _ for a dot and for a [ that is not closed.
    php = name.partition("\0")[0].lstrip(" ").replace(".", "_")
    if "]" not in php.partition("[")[2]:
        php = php.replace("[", "_")
    # Rack and qs skip leading brackets, and Rack ends the name at the next.
    rack = name.lstrip("[]").partition("]")[0]
    return {folded(one) for one in {name, php, rack}}


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise Unreadable("the JSON body has a key twice")
    return members


def _constant(name: str) -> NoReturn:
    raise ValueError(name)


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object,
    parse_int=number,
    parse_float=number,
    parse_constant=_constant,
)


def parse_json(body: bytes, meter: Meter) -> Any:
    items = body.count(b",") + body.count(b"{") + body.count(b"[")
    if items > MAX_ITEMS:
        raise OverLimit(f"the JSON body has over {MAX_ITEMS} commas and brackets")
    meter.work(len(body) * _SECONDS_PER_BYTE + items * _SECONDS_PER_ITEM)
    try:
        return _DECODER.decode(body.decode())
    except ValueError:
        raise Missing("its body is not JSON in UTF-8") from None
    except RecursionError:
        raise OverLimit("the JSON body is nested too deeply") from None


def json_value(document: Any, path: str, meter: Meter) -> Value:
    node = document
    for step in path.split("."):
        if isinstance(node, dict) and step in node:
            meter.work(len(node) * _SECONDS_PER_ITEM)
            # Two objects may be too deep to compare.
            like = [scalar(one) or id(one) for one in json_members(node, step)]
            if len(set(like)) > 1:
                raise Unreadable(f"the JSON body has another key much like {step!r}")
            node = node[step]
        elif isinstance(node, list) and step.isdecimal() and int(step) < len(node):
            node = node[int(step)]
        else:
            raise Missing(f"it has no json:{path}")
    value = scalar(node)
    if value is None:
        raise Missing(f"its json:{path} is not a string, a number, true or false")
    return value


def json_members(document: Any, name: str) -> Iterator[Any]:
    """The members of an object that some server would take for ``name``."""
    if isinstance(document, dict):
        wanted = folded(name)
        yield from (item for key, item in document.items() if folded(key) == wanted)


def scalar(node: Any) -> Value | None:
    if isinstance(node, Value):
        return node
    if isinstance(node, bool):
        return Value(json.dumps(node), Type.NUMBER)
    return Value(node, Type.STRING) if isinstance(node, str) else None


class Parameters:
    """A query or a form."""

    def __init__(self, text: bytes, meter: Meter) -> None:
        self._by_name: dict[str, list[tuple[str, bytes]]] = {}
        if not text:
            return
        count = text.count(b"&") + text.count(b";")
        if count >= MAX_PARAMETERS:
            raise OverLimit(f"a query or form has over {MAX_PARAMETERS} parameters")
        meter.work((2 * count + text.count(b"%")) * _SECONDS_PER_ITEM)
        for pair in text.split(b"&"):
            # Some servers also split at a semicolon, and some do not.
            readings = [pair, *pair.split(b";")] if b";" in pair else [pair]
            for reading in readings:
                raw, _, value = reading.partition(b"=")
                if len(raw) > 256:
                    meter.work(len(raw) * _SECONDS_PER_ITEM / 8)
                name = _unquote(raw).decode(errors="replace")
                for key in _foldings(name):
                    self._by_name.setdefault(key, []).append((name, value))

    def __contains__(self, name: str) -> bool:
        return folded(name) in self._by_name

    def like(self, name: str) -> Iterator[Value]:
        """The values that some server would take for that of ``name``."""
        for _, raw in self._by_name.get(folded(name), ()):
            yield Value(_unquote(raw).decode(errors="surrogateescape"))

    def value(self, name: str, source: str) -> Value:
        found = self._by_name.get(folded(name), ())
        if len(found) > 1:
            raise Unreadable(f"the {source} has {name!r} twice, or with a semicolon")
        if not found or found[0][0] != name:
            raise Missing(f"it has no {source}:{name}")
        raw = found[0][1]
        try:
            if not re.search(rb"%(?![0-9A-Fa-f]{2})", raw):
                return Value(_unquote(raw).decode())
        except UnicodeDecodeError:
            pass
        raise Unreadable(f"{source}:{name} is not percent-encoded UTF-8")


def _unquote(raw: bytes) -> bytes:
    return unquote_to_bytes(raw.replace(b"+", b" "))
