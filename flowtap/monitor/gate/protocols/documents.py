"""Find a value in JSON or a form, if every server would find the same one."""

import json
import re
from typing import Any, Final, NoReturn
from urllib.parse import unquote_to_bytes

from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable
from flowtap.monitor.gate.protocols.requests import Missing, Type, Value, number

MAX_BODY: Final = 2**20
# A body up to this size stays with its request, for rules that are loaded later.
KEPT_BODY: Final = 4096
# To read the most tedious document.
SECONDS_PER_BYTE: Final = 2e-7
_PUNCTUATION: Final = re.compile(r"[\W_]+").sub
_ASCII_PUNCTUATION: Final = bytes([n for n in range(128) if not chr(n).isalnum()])
_BAD_ESCAPE: Final = re.compile(rb"%(?![0-9A-Fa-f]{2})").search


def folded(name: str) -> str:
    """The same for names that some server takes for the same.

    Go ignores case, PHP mangles dots and reads ``name[]``, protobuf has both
    ``user_id`` and ``userId``, and C stops at a NUL.
    """
    name = name.casefold()
    if name.isalnum():
        return name
    if "[" in name or "\0" in name:
        name = name.partition("[")[0].partition("\0")[0]
    letters = name.replace("_", "")
    if not letters.isalnum():
        letters = _letters(letters)
    if "_" not in name:
        return letters
    # Underscores before the first letter count: ``_id`` is not ``id``.
    return (
        "_" * name.count("_", 0, name.find(letters[0]) if letters else None) + letters
    )


def _letters(text: str) -> str:
    if text.isascii():
        return text.encode().translate(None, _ASCII_PUNCTUATION).decode()
    return _PUNCTUATION("", text)


def _foldings(name: str) -> list[str]:
    """A parameter's name, folded as each kind of server would first rewrite it."""
    found = [folded(name)]
    if "." in name or "[" in name or "]" in name:
        # PHP has _ for a dot, and for a [ that is not closed.
        php = name.partition("\0")[0].replace(".", "_")
        if "]" not in php.partition("[")[2]:
            php = php.replace("[", "_")
        # Rack and qs skip leading brackets, and Rack ends the name at the next.
        for other in (php, name.lstrip("[]").partition("]")[0]):
            if other != name and (key := folded(other)) not in found:
                found.append(key)
    return found


def _constant(name: str) -> NoReturn:
    raise ValueError(name)


# An object is a tuple of pairs, which keeps a key that is there twice. A number is
# its digits as bytes. Neither hook runs any Python.
_DECODE: Final = json.JSONDecoder(
    object_pairs_hook=tuple,
    parse_int=str.encode,
    parse_float=str.encode,
    parse_constant=_constant,
).raw_decode


class Json:
    def __init__(self, body: bytes) -> None:
        """Raises ``Missing`` if it is not JSON."""
        try:
            text = body.decode().strip(" \t\r\n")
            root, end = _DECODE(text)
        except ValueError:
            raise Missing("its body is not JSON in UTF-8") from None
        except RecursionError:
            raise OverLimit("the JSON body is nested too deeply; flatten it") from None
        if end != len(text):
            raise Missing("its body is not JSON in UTF-8")
        self._root: Any = root
        # For each object that was searched, by its id: its pairs by folded key.
        self._indexes: dict[int, dict[str, list[Any]]] = {}

    def value(self, path: str) -> Value:
        node = self._root
        for step in path.split("."):
            if isinstance(node, tuple):
                node = self._member(node, step, path)
            elif isinstance(node, list) and step.isdecimal() and int(step) < len(node):
                node = node[int(step)]
            else:
                raise Missing(f"it has no json:{path}")
        value = _scalar(node)
        if value is None:
            raise Missing(f"its json:{path} is not a string, a number, true or false")
        return value

    def like(self, name: str) -> list[Value | None]:
        """The outermost members that some server would take for ``name``."""
        if not isinstance(self._root, tuple):
            return []
        return [_scalar(pair[1]) for pair in self._pairs(self._root, name)]

    def _member(self, node: Any, key: str, path: str) -> Any:
        pairs = self._pairs(node, key)
        exact = [pair[1] for pair in pairs if pair[0] == key]
        if not exact:
            raise Missing(f"it has no json:{path}")
        if len(exact) > 1:
            raise Unreadable(f"the JSON body has the key {key!r} twice; send it once")
        if len(pairs) > 1:
            value = _scalar(exact[0])
            if value is None or any(_scalar(pair[1]) != value for pair in pairs):
                raise Unreadable(
                    f"the JSON body has another key much like {key!r}; rename that one"
                )
        return exact[0]

    def _pairs(self, node: Any, key: str) -> list[Any]:
        index = self._indexes.get(id(node))
        if index is None:
            index = self._indexes[id(node)] = {}
            for pair in node:
                index.setdefault(folded(pair[0]), []).append(pair)
        return index.get(folded(key)) or []


def _scalar(node: Any) -> Value | None:
    if isinstance(node, str):
        return Value(node, Type.STRING)
    if isinstance(node, bytes):
        return number(node.decode())
    if isinstance(node, bool):
        return Value("true" if node else "false", Type.NUMBER)
    return None


class Parameters:
    """A query or a form."""

    def __init__(self, text: bytes) -> None:
        # The values of each name as it was sent, and those names by their foldings.
        self._values: dict[bytes, list[bytes]] = {}
        self._names: dict[str, list[bytes]] = {}
        for pair in text.split(b"&"):
            self._add(pair)
            # Some servers also split at a semicolon, and some do not.
            if ord(";") in pair:
                for part in pair.split(b";"):
                    self._add(part)

    def _add(self, pair: bytes) -> None:
        if not pair:
            return
        raw, _, value = pair.partition(b"=")
        values = self._values.get(raw)
        if values is not None:
            values.append(value)
            return
        self._values[raw] = [value]
        for key in _foldings(_unquoted(raw, "replace")):
            self._names.setdefault(key, []).append(raw)

    def like(self, name: str) -> list[Value | None]:
        """The different values that some server would take for that of ``name``."""
        names = self._names.get(folded(name)) or []
        sent = {value for raw in names for value in self._values[raw]}
        return [Value(_unquoted(value, "surrogateescape")) for value in sent]

    def value(self, name: str, source: str) -> Value:
        names = self._names.get(folded(name))
        if names and (len(names) > 1 or len(self._values[names[0]]) > 1):
            raise Unreadable(
                f"the {source} has {name!r} twice, or with a semicolon; "
                "send it once, and write ';' as %3B"
            )
        if not names or _unquoted(names[0], "replace") != name:
            raise Missing(f"it has no {source}:{name}")
        raw = self._values[names[0]][0]
        try:
            if not _BAD_ESCAPE(raw):
                return Value(_unquoted(raw, "strict"))
        except UnicodeDecodeError:
            pass
        raise Unreadable(f"{source}:{name} is not percent-encoded UTF-8; encode it so")


def _unquoted(raw: bytes, errors: str) -> str:
    raw = raw.replace(b"+", b" ")
    return (unquote_to_bytes(raw) if ord("%") in raw else raw).decode("utf-8", errors)
