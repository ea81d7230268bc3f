"""Turn one command into the operations that need a rule."""

import hashlib
import re
from typing import Final

from flowtap.model.rules import Selector, redis
from flowtap.model.rules.redis import Keys
from flowtap.monitor.gate.protocols.documents import MAX_BODY
from flowtap.monitor.gate.protocols.findings import OverLimit, malformed
from flowtap.monitor.gate.protocols.requests import Missing, Operation, Value

#: Of a command with several keys.
MAX_ARGUMENTS: Final = 65_536
MAX_KEY: Final = 64 << 10
_MAX_KEPT: Final = 8 << 20

_NAME: Final = re.compile(rb"[a-z][a-z0-9_.-]{0,63}").fullmatch
_COUNT: Final = re.compile(rb"0|[1-9][0-9]{0,8}").fullmatch
_FEW: Final = {Keys.FIRST: 1, Keys.FIRST_TWO: 2}
# Each is followed by so many values.
_STREAM_OPTIONS: Final = {
    b"count": 1,
    b"block": 1,
    b"claim": 1,
    b"group": 2,
    b"noack": 0,
}
_REACHING: Final = (b"by", b"get", b"store", b"storedist")
_ANY: Final = redis.ANY.encode()


class Use(Operation):
    """One command on one key or channel."""

    def value(self, selector: Selector, pattern: str) -> Value:
        if selector.name == "all":
            return Value(self.target)
        parts, number = self.target.split(":"), int(selector.name)
        if number > len(parts):
            raise Missing(f"it has no {selector}")
        return Value(parts[number - 1])


class Command:
    """Takes its arguments one by one, and keeps only those that may be keys."""

    def __init__(self) -> None:
        self.name = ""
        self.arguments: list[bytes | None] = []
        self.size = 0
        self._is_named = False
        self._keys: Keys | None = None
        self._wanted = 0

    def room(self) -> int:
        """The most bytes that are kept of the next argument, or -1 if it is skipped."""
        if not self._is_named:
            return MAX_KEY
        if len(self.arguments) >= self._wanted:
            return -1
        if self._keys is Keys.EVERY_OTHER and len(self.arguments) % 2:
            return 0
        is_script = self._keys is Keys.SCRIPTED or self.name == "script|load"
        return MAX_BODY if is_script and not self.arguments else MAX_KEY

    def add(self, argument: bytes | None) -> None:
        """None stands for one that was over `room`."""
        if not self._is_named:
            self._name(argument)
        elif len(self.arguments) < self._wanted:
            self.arguments.append(argument)
            self.size += 64 + len(argument or b"")
            if len(self.arguments) > MAX_ARGUMENTS or self.size > _MAX_KEPT:
                raise OverLimit(
                    f"a Redis command has over {MAX_ARGUMENTS:,} arguments, or "
                    f"{_MAX_KEPT >> 20} MiB of keys; send fewer at once"
                )

    def _name(self, word: bytes | None) -> None:
        word = (word or b"").lower()
        if not _NAME(word):
            raise malformed("a Redis command whose name is not a word")
        self.name = f"{self.name}|{word.decode()}" if self.name else word.decode()
        self._is_named = self.name not in redis.CONTAINERS
        self._keys = redis.KEYS.get(self.name)
        if self._keys is not None:
            self._wanted = _FEW.get(self._keys, MAX_ARGUMENTS + 1)
        elif self.name.endswith("unsubscribe"):
            self._wanted = MAX_ARGUMENTS + 1
        else:
            self._wanted = int(self.name == "script|load")

    def operations(self) -> list[Operation]:
        if self.name in redis.FREE:
            return []
        action = redis.ALIASES.get(self.name, self.name)
        found: list[Operation] = []
        if self.arguments and (action == redis.SCRIPT or self._keys is Keys.SCRIPTED):
            found.append(Operation(redis.SCRIPT, self._script()))
        keys = [] if self._keys is None else _keys(self._keys, self.arguments)
        for key in dict.fromkeys(keys if keys or found else [_ANY]):
            found.append(Use(action, text_of(key), len(found)))
        return found

    def _script(self) -> str:
        first = self.arguments[0]
        if first is None:
            raise OverLimit(f"a Redis script is over {MAX_BODY} bytes; shorten it")
        if self.name.startswith("fcall"):
            return text_of(first)
        if self.name.startswith("evalsha"):
            return text_of(first.lower())
        return hashlib.sha1(first, usedforsecurity=False).hexdigest()


def text_of(key: bytes | None) -> str:
    if key is None:
        raise OverLimit(f"a Redis key is over {MAX_KEY} bytes; shorten it")
    return key.decode(errors="surrogateescape")


def _keys(kind: Keys, arguments: list[bytes | None]) -> list[bytes | None]:
    if kind is Keys.FIRST or kind is Keys.FIRST_TWO or kind is Keys.ALL:
        return arguments
    if kind is Keys.ALL_BUT_FIRST:
        return arguments[1:]
    if kind is Keys.ALL_BUT_LAST:
        return arguments[:-1]
    if kind is Keys.EVERY_OTHER:
        return arguments[::2]
    if kind is Keys.STREAMS:
        return _streams(arguments)
    if kind is Keys.FIRST_OR_MORE:
        reaches = any(map(_may_reach, arguments[1:]))
        return [*arguments[:1], _ANY] if reaches else arguments[:1]
    if kind is Keys.PATTERNS:
        # A class or an escape could swallow a part of what a rule demands.
        return [_ANY if p and (b"[" in p or b"\\" in p) else p for p in arguments]
    at = 0 if kind is Keys.COUNTED else 1
    count = (arguments[at] or b"") if at < len(arguments) else b""
    if not _COUNT(count):
        return [_ANY]
    keys = arguments[at + 1 : at + 1 + int(count)]
    return arguments[:1] + keys if kind is Keys.FIRST_AND_COUNTED else keys


def _may_reach(option: bytes | None) -> bool:
    """The server compares an option only up to a NUL."""
    return option is None or option.partition(b"\0")[0].lower() in _REACHING


def _streams(arguments: list[bytes | None]) -> list[bytes | None]:
    at = 0
    while at < len(arguments):
        word = (arguments[at] or b"").lower()
        if word == b"streams":
            rest = arguments[at + 1 :]
            return rest[: (len(rest) + 1) // 2]
        if word not in _STREAM_OPTIONS:
            break
        at += 1 + _STREAM_OPTIONS[word]
    return [_ANY]
