"""Find the pattern of a table, queue, exchange or key whose name a program made up."""

import re

from flowtap.model.ids import UUID
from flowtap.model.rules import SPECIAL_ACTIONS, SQL, Protocol
from ftc.compile.rules.requests import Request

TOKEN = (
    rf"{UUID}"
    r"|(?=[a-f]*\d)[0-9a-f]{12,}"
    r"|(?=(?:[a-z]*\d){3})[0-9a-z]{20,}"
)
_DATE = r"(?:19|20)\d\d(?:[_.-]?[mwq]?\d\d?){0,5}"  # 2027, 2027_01_31, 2027q1
_WORD = r"(?<![0-9a-z])(?:{})(?![0-9a-z])"
_SHORT_HASH = r"(?=[a-f]*\d+[a-f]+\d)[0-9a-f]{7,}"
_MADE_UP = "|".join(
    (
        _WORD.format(rf"{TOKEN}|{_SHORT_HASH}|[py]?{_DATE}|\d{{4,}}"),
        r"(?<=[a-z])\d{6,}(?![0-9a-z])",  # events202701, but not base64
    )
)
# Ids in base64 and the like. Words that come before one are no part of it.
_LONG = re.compile(r"((?:[a-z]{3,}[_-])*)([0-9A-Za-z_=-]{16,})")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")

_IN_TABLES = re.compile(
    "|".join(
        (
            _WORD.format(r"[0-9a-f]{8}(?:_[0-9a-f]{4}){3}_[0-9a-f]{12}"),
            _MADE_UP,
            r"(?:(?<=^tmp_)|(?<=^temp_))[a-z]*\d[0-9a-z]*$",
        )
    ),
    re.I,
)
_IN_QUEUES = re.compile(
    "|".join(
        (
            # RabbitMQ's, Spring's and the STOMP plugin's, which end in base64.
            r"(?:(?<=\.gen-)|(?<=\.anonymous\.)|(?<=^stomp-subscription-)).*",
            r"(?<=^amq\.rabbitmq\.reply-to\.).+",
            # The host in the name of a Celery node.
            r"(?<=@).+(?=\.\w+\.pidbox$|\.dq2?$)",
            # The end of the name of a Kubernetes deployment's pod.
            _WORD.format(r"(?<=-)[b-df4-9]{8,10}-[b-df-hj-np-tv-xz24-9]{5}"),
            _MADE_UP,
        )
    ),
    re.I,
)
# A key's first word says what it holds, and the rest is data. Django's cache puts its
# version there.
_KEY_PREFIX = re.compile(r"(?:[A-Za-z_][A-Za-z_.-]*\d?|:\d+):(?=.)")
# What a rule would take for a pattern or a mistake, or a string cannot hold.
_ODD = re.compile(r"[^\w.@:/=+~!&-]")
_LONGEST = 200


def general(request: Request) -> Request:
    """The request with ``*`` for what will differ after a restart, or tomorrow."""
    target = request.target
    if request.verb == SPECIAL_ACTIONS.get(request.protocol):
        return request
    if request.protocol is Protocol.TLS:
        return request
    if request.protocol is Protocol.REDIS and (prefix := _KEY_PREFIX.match(target)):
        return request._replace(target=f"{prefix[0]}*")
    if request.protocol in SQL:
        parts = [_starred(_IN_TABLES, part) for part in target.rsplit(".", 1)]
        return request._replace(target=".".join(parts))
    if re.fullmatch(UUID, target, re.I):
        return request._replace(target="*-*-*-*-*")
    return request._replace(target=_starred(_IN_QUEUES, target))


def is_random(text: str) -> bool:
    """Whether it changes between capitals, small letters and digits as words do not."""
    if not _LONG.fullmatch(text) or text in (text.lower(), text.upper()):
        return False
    syllables = _SYLLABLE.findall(text)
    return len("".join(syllables)) < 2.5 * len(syllables)


def blurred(request: Request) -> Request:
    """The request with ``*`` for all that a rule might be unable to spell."""
    target = request.target
    if request.protocol in SQL:
        database, dot, table = target.rpartition(".")
        target = f"{database.replace('.', '*')}{dot * bool(database)}{table or '*'}"
    target = _ODD.sub("*", target)
    if len(target) > _LONGEST:
        parts = target.split(".") if request.protocol in SQL else [target]
        target = ".".join(f"{part[: _LONGEST // 2]}*" for part in parts)
    return request._replace(target=_joined(target) or "*")


def _starred(generated: re.Pattern[str], name: str) -> str:
    pattern = generated.sub("*", name)
    pattern = _LONG.sub(lambda m: f"{m[1]}*" if is_random(m[2]) else m[0], pattern)
    # With no word left, it would allow every other name too.
    return (
        _joined(pattern) if pattern != name and re.search(r"[^\W_]", pattern) else name
    )


def _joined(pattern: str) -> str:
    return re.sub(r"\*(?:[_-]?\*)+", "*", pattern)
