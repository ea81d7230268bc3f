"""Recognise a target in another tool's notation, and say how a rule writes it.

The monitor takes such text literally, so its rule would never match.
"""

import re
from collections import Counter
from typing import NamedTuple
from urllib.parse import quote

from flowtap.model.rules import paths
from flowtap.model.rules.types import Protocol, Quirk, Selector, ValueSource


class Rewritten(NamedTuple):
    """What the author probably meant."""

    target: str
    quirks: frozenset[Quirk] = frozenset()
    # What the new target cannot express.
    remark: str = ""


_WHOLE = "a pattern stands for a whole segment"
_EACH = "give each alternative its own rule, or use a pattern"

# Its slash would otherwise end the segment.
_NOT_SLASH = re.compile(r"\[\^\\?/[^\]]*\](?:[+*]\??|\{[\d,]+\})?")
_REST = re.compile(
    r"""\*\*.* | \*\w+ | \(?\.[*+]\)?\?? | \(\?P?<\w+>\.[*+]\) | \.\.\. | \u2026
    | \{(?:\*+\w* | \+\w+ | \w+(?:\+|\*|\.\.\.|=\*\*|:path|:\s*\.[*+]))\}
    | <path:\w+> | <\w+\.\.> | \[+\.\.\.\w+\]+ | :\w+(?:[*+]|\(\.[*+]\))""",
    re.X,
)
_NAMED = re.compile(
    r"""(?:^\(?|(?<=[.\-@~])):([A-Za-z_]\w*)   # but not things:batchGet
    | <(?:\w+(?:\(.*\))?:)?(\w+) | \{+\s*(\w*[A-Za-z_]\w*) | ^\[+([A-Za-z_]\w*)\]+$
    | ^\$(\w*(?:id|Id|ID|name|Name|slug))$  # but not $metadata""",
    re.X,
)
_PATTERN = re.compile(
    r"""[*{}<>^\\] | \[.*\] | \.\+ | \)[+?] | \(\? | ^\$\d | ^\+$ | ^\#$
    | %[sdv](?![0-9A-Za-z]) | %\(\w+\)""",
    re.X,
)
_CHOICE = re.compile(r"\||,\s*$")
_PLACEHOLDER = r"\$?\{+[^}]*\}+|<[^>]*>|%\(\w+\)s|%[sd]\b|(?<![^.]):[A-Za-z_]\w*"
# Rails' optional last parts, as in /users(/:id)(.:format).
_OPTIONAL = re.compile(r"\([./]:\w+[\w:./()]*\)$")
# Those of AMQP's topics, NATS and MQTT, then SQL's and regular expressions'.
_QUEUE_WILDCARDS = r"(?<![^./])[#>+](?![^./])|#$|%(?!\w\w)|\?+|(?<![^_-])\.\*"
_EXPRESSION = r"(?:\[[^\]]*\]|\\[dw])(?:[+*]|\{[\d,]+\})?|\(\.[*+]\)|\.\+"


def rewrite(protocol: Protocol, action: str, target: str) -> Rewritten | None:
    """None if the target means what it seems to."""
    if protocol is Protocol.HTTP:
        return _path(target)
    if protocol is Protocol.AMQP:
        return _queue(target)
    if protocol is Protocol.TLS:
        host = re.sub(r"^\w+://|[:/].*|\.$", "", target)
        return None if host == target else Rewritten(host)
    if protocol is Protocol.REDIS:
        return _key(target)
    return _variable(target) if action == "set" else _table(target)


def rewrite_selector(selector: Selector) -> Selector:
    """As its author probably meant it."""
    name = selector.name
    if selector.source is ValueSource.JSON:
        if name.startswith("/"):  # A JSON Pointer.
            name = name[1:].replace("/", ".")
        name = re.sub(r"""\[(?:(\d+)|["']([^"']+)["'])\]""", r".\1\2", name)
        name = re.sub(r"^\$?\.+", "", name)
    elif selector.source in (ValueSource.SQL, ValueSource.SET):
        name = re.sub(r"[`\"']|\s*=.*", "", name).rpartition(".")[2]
    elif selector.source is ValueSource.HEADER:
        name = re.sub(r"^HTTP_|:$", "", name)
    elif selector.source in (ValueSource.QUERY, ValueSource.FORM):
        name = name.lstrip("?&").partition("=")[0]
    return Selector(selector.source, name or selector.name)


def _path(text: str) -> Rewritten | None:
    quirks: set[Quirk] = set()
    whole, remark = _path_alone(text)
    parts = _NOT_SLASH.sub("[id]", whole).replace("\\/", "/").split("/")[1:]
    segments: list[str] = []
    for at, part in enumerate(parts, 1):
        if _REST.fullmatch(part):
            if at < len(parts) and not part.startswith("**"):
                segments.append("*")
                continue
            segments.append("**")
            remark = "** comes last" if at < len(parts) else remark
            break
        segment, said = _segment(part, quirks)
        remark = said or remark
        if segment.rstrip() in (".", ".."):
            del segments[len(segments) + 1 - len(segment.rstrip()) :]
            remark = "a request with . or .. in its path is always blocked"
            continue
        if not segment and at < len(parts):
            quirks.add(Quirk.EMPTY_SEGMENT)
        segments.append(segment)
    target = "/" + "/".join(_numbered(segments))
    if target == text and not (quirks or remark):
        return None
    return Rewritten(target, frozenset(quirks), remark)


def _path_alone(text: str) -> tuple[str, str]:
    """Without a host, anchors, a query and the rest of a request line."""
    text = re.sub(r"^\^|^\w+://[^/]*", "", text) or "/"
    text = re.sub(r"\s+HTTP/[\d.]+$|\{\$\}$|\$$", "", text)
    if found := re.search(r"\s*[,|]\s*(?:[A-Z]+ )?/|(?<=\w)\s+/", text):
        return text[: found.start()], "give each path its own rule"
    if found := _OPTIONAL.search(text):
        return text[: found.start()] or "/", "each longer form needs a rule of its own"
    if text.endswith("/?"):
        return text[:-2], "the same path with a last / needs a rule of its own"
    if found := re.search(r"(?<![(*+)\]])\?(?=[\w*.{]|$)|\{\?|(?<!/)#(?!\{)", text):
        return text[: found.start()], "a rule matches the path alone, whatever follows"
    return text, ""


def _segment(text: str, quirks: set[Quirk]) -> tuple[str, str]:
    if re.fullmatch(r"\*|\{\w+\}", text):
        return text, ""
    if ";" in text:
        quirks.add(Quirk.SEMICOLON)
        text = text.partition(";")[0]
    text = text.replace("\\.", ".").replace("\\-", "-")
    if found := _NAMED.search(text):
        name = next(filter(None, found.groups()))
        return f"{{{name}}}", _WHOLE if re.search(r"^\w|[}>]\W\w|\w\.\w", text) else ""
    if _PATTERN.search(text):
        return ("*", _WHOLE) if re.search(r"^\*.|\w\*", text) else ("{id}", "")
    if _CHOICE.search(text):
        return "{id}", _EACH
    if "%" not in text:
        return text, ""
    # A lone % is the character itself.
    raw = re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", quote(text, safe="%"))
    try:
        read = paths.read(f"/{raw}".encode())
    except paths.PathError as error:
        return "{id}", f"a request is always blocked if {error}"
    quirks.update(read.quirks)
    rest = read.text.replace("%2F", "") if "%25" not in raw else read.text
    if re.search(r"[%?#;*{}\\]", rest) or not rest.isprintable():
        return "{id}", "only a pattern can stand for that segment"
    return read.text[1:], ""


def _numbered(segments: list[str]) -> list[str]:
    """A name may be in a path only once."""
    times: Counter[str] = Counter()
    result = []
    for segment in segments:
        times[segment] += 1
        again = segment.startswith("{") and times[segment] > 1
        result.append(f"{segment[:-1]}{times[segment]}}}" if again else segment)
    return result


def _table(text: str) -> Rewritten | None:
    target, remark = text, ""
    if found := re.search(r"(?i)(?:^|\s)(?:from|into|table|on)\s+(\S+)", target):
        target, remark = found[1], "rules are by table, not by column"
    target = re.sub(r"[`\"';]|(?<![^.])\[([A-Za-z_][\w ]*)\](?![^.])", r"\1", target)
    target = _starred(target, r"[%?]+|(?<=_)\.\*")
    if found := re.search(r"\s*[,|]", target):
        target, remark = target[: found.start()].replace("(", ""), _EACH
    target = re.sub(r"(?i)\s*\(.*|\s+(?:where|set|values|join|as|with)\s.*", "", target)
    return None if target == text else Rewritten(target or "*", remark=remark)


def _variable(text: str) -> Rewritten | None:
    if re.match(r"(?i)(@@)?(global|persist\w*)[ .]|@\w", text):
        return Rewritten("NAME", remark="a rule can allow only a session's variable")
    name = re.sub(r"(?i)^(@@)?((session|local)[ .])?\s*|\s*:?=.*", "", text)
    target = _starred(name, "%+")
    return None if target == text else Rewritten(target or "*")


def _queue(text: str) -> Rewritten | None:
    if text.lower() in ("amq.default", "(amqp default)", '""', "''"):
        remark = "publishing to the default exchange has the queue as its target"
        return Rewritten("QUEUE", remark=remark)
    target = _starred(text, _QUEUE_WILDCARDS)
    if found := re.search(r"\||,\s", target):
        return Rewritten(target[: found.start()].replace("(", ""), remark=_EACH)
    if target == text:
        return None
    remark = "it names exchanges and queues, not routing keys" if "#" in text else ""
    return Rewritten(target or "*", remark=remark)


def _key(text: str) -> Rewritten | None:
    """Braces are common in real keys, where they choose a cluster's node."""
    target = re.sub(r"^\^|^~|\$$", "", text)
    target = re.sub(
        rf"{_EXPRESSION}|\[[^\]]*\]|\?+|<[^>]*>|\$\{{\w+\}}|%s\b", "*", target
    )
    target = re.sub(
        r"(?:^|(?<=:))(?:\.\*|\{(?:\w*id|name|key)?\})(?![^:])", "*", target
    )
    return None if target == text else Rewritten(target or "*")


def _starred(text: str, wildcards: str) -> str:
    text = re.sub(r"^\^|\$$", "", text)
    text = re.sub(rf"{_EXPRESSION}|{_PLACEHOLDER}|{wildcards}|^\.\*$", "*", text)
    return text.replace("\\.", ".").replace("\\_", "_")
