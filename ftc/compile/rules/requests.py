"""A request as a policy writes it, such as ``POST /rentals`` or ``INSERT users``."""

import functools
import re
from typing import NamedTuple

from flowtap.model import limits, rules
from flowtap.model.rules import (
    CONNECT,
    GRPC,
    SQL,
    WEBSOCKET,
    Protocol,
    Quirk,
    dialects,
    patterns,
    redis,
)
from ftc.errors import AdviceError
from ftc.language.diagnostics import did_you_mean
from ftc.language.values import Value, show

HTTP_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_RARE_METHODS = (
    *("TRACE", "CONNECT", "QUERY", "PURGE", "PROPFIND", "PROPPATCH", "MKCOL"),
    *("COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH"),
)
_ACTIONS = {
    Protocol.HTTP: tuple(method.lower() for method in HTTP_METHODS + _RARE_METHODS),
    **dict.fromkeys(SQL, rules.SQL_VERBS),
    # A policy says "consume" for the messages that come of it, too.
    Protocol.AMQP: tuple(o for o in rules.AMQP_OPERATIONS if o != "deliver"),
}
# Verbs of HTTP that are no methods, each with the method that it is a case of.
_CASES = {GRPC: "post", WEBSOCKET: "get"}
# What other tools write for every method or verb.
_ANY_VERB = ("any", "all")
_WITH = re.compile(r"(.*\S)\s+with\s+([\w\s,-]+)", re.I)
_EXAMPLES = 'write one such as "POST /users", "INSERT users" or "publish events"'
_SCRIPT_COMMANDS = ("debug", "exists", "flush", "kill")
_matcher = functools.lru_cache(4096)(patterns.matcher)


class RuleError(AdviceError):
    """A value makes no sense in its column."""


class Request(NamedTuple):
    protocol: Protocol
    # In lower case, or "*".
    verb: str
    target: str
    # Sorted. Those that a rule accepts, or that a request which was seen had.
    quirks: tuple[Quirk, ...] = ()

    def __str__(self) -> str:
        verb = self.verb if self.protocol is Protocol.AMQP else self.verb.upper()
        accepted = f" with {', '.join(self.quirks)}" if self.quirks else ""
        if self.protocol is Protocol.TLS:
            return f"tls {self.target}"
        if self.protocol is Protocol.REDIS:
            is_keyless = self.verb not in ("*", redis.SCRIPT, *redis.KEYS)
            return f"redis {verb}" if is_keyless else f"redis {verb} {self.target}"
        if self._is_case:
            target = self.target[1:] if self.verb == GRPC else self.target
            return f"{self.verb} {target}{accepted}"
        return f"{verb} {self.target}{accepted}"

    @property
    def _is_case(self) -> bool:
        return self.protocol is Protocol.HTTP and self.verb in _CASES

    @property
    def plain(self) -> "Request":
        """As ``only_while`` and ``must_match`` know it, whatever it accepts."""
        return self._replace(quirks=())

    @property
    def action(self) -> str:
        """As a contract's rules spell it."""
        is_method = self.protocol is Protocol.HTTP and not self._is_case
        return self.verb.upper() if is_method else self.verb

    @property
    def receives(self) -> bool:
        """Whether it makes a broker deliver messages."""
        return self.protocol is Protocol.AMQP and self.verb in ("consume", "get")

    def covers(self, other: "Request") -> bool:
        """Whether it matches all that the other does."""
        if not self.admits(other):
            return False
        mine, theirs, rest = self._beside(other)
        return (
            len(mine) == len(theirs)
            and (rest or not other._open_ended)
            and all(map(_includes, mine, theirs))
        )

    def matches(self, seen: "Request") -> bool:
        """As the monitor would decide. A ``*`` in what was seen is only text."""
        matcher = _matcher(self.protocol, self.target, Quirk.SEMICOLON in seen.quirks)
        return self.admits(seen) and matcher(seen.target)

    def overlaps(self, other: "Request") -> bool:
        """Whether some request matches both."""
        # An offer of WebSocket passes as a GET.
        one, two = (
            r._replace(verb=_CASES[r.verb]) if r._is_case else r for r in (self, other)
        )
        if one.protocol is not two.protocol or not (
            one._has(two.verb) or two._has(one.verb)
        ):
            return False
        mine, theirs, _ = self._beside(other)
        if other._open_ended:
            mine = mine[: len(theirs)]
        return len(mine) == len(theirs) and all(map(_meet, mine, theirs))

    def admits(self, other: "Request") -> bool:
        """Whether all but the target fits."""
        return (
            self.protocol is other.protocol
            and (self._has(other.verb) or (self.verb, other.verb) == ("post", GRPC))
            and set(other.quirks) <= set(self.quirks)
        )

    def _has(self, verb: str) -> bool:
        is_special = verb == rules.SPECIAL_ACTIONS.get(self.protocol)
        is_any = self.verb == "*" and (self.target == "*" or not is_special)
        return self.verb == verb or is_any

    @property
    def _open_ended(self) -> bool:
        return self.protocol is Protocol.HTTP and self.target.endswith("/**")

    def _parts(self) -> list[str]:
        """Patterns in which ``*`` is any text."""
        if self.protocol is Protocol.HTTP:
            segments = self.target.removesuffix("/**").split("/")
            return ["*" if s.startswith("{") else s for s in segments]
        if self.protocol in SQL and self.verb != "set":
            return ["*", *self.target.split(".")][-2:]
        return [self.target]

    def _beside(self, other: "Request") -> tuple[list[str], list[str], bool]:
        mine, theirs = self._parts(), other._parts()
        rest = self._open_ended
        return mine, theirs[: len(mine)] if rest else theirs, rest


def read(value: Value) -> tuple[Request, ...]:
    """What the text can mean: ``DELETE x`` is either SQL's or AMQP's."""
    if not isinstance(value, str) or len(value.split()) < 2:
        raise RuleError(f"{brief(value)} is not a verb and a target", _EXAMPLES)
    if len(value) > limits.RULES_CHARACTERS or not value.isprintable():
        raise RuleError(
            f"{brief(value)} is too long, or has a control character",
            f"use at most {limits.RULES_CHARACTERS} printable characters",
        )
    return _read(value)


@functools.lru_cache(4096)
def _read(text: str) -> tuple[Request, ...]:
    word, target = text.strip().split(None, 1)
    if word.lower() in _CASES or word.lower() in (Protocol.REDIS, Protocol.TLS):
        request = _named(word.lower(), target)
        if problem := _problem(request):
            hint = _command_advice(request) or advice(request) or problem
            raise RuleError(f"{brief(text)} is not a request", hint)
        return (request,)
    named = word.lower() in list(Protocol) and " " in target
    if named:
        protocols = [Protocol(word.lower())]
        word, target = target.split(None, 1)
    elif re.match(r"\^?/|https?://", target) and _meant_as_path(word, target):
        protocols = [Protocol.HTTP]
    else:
        protocols = [*SQL, Protocol.AMQP]
    verb = word.lower()
    # HTTP has more methods than we know, but a misspelt one is the likelier.
    if not (named and protocols == [Protocol.HTTP]):
        protocols = _knowing(word, target, protocols)
    if protocols[0] in SQL and re.match(r"(?i)(from|into|table) ", target):
        table = target.split(None, 1)[1]
        raise RuleError(f"{brief(text)} is not a request", f'write "{word} {table}"')
    found, problems = [], []
    for protocol in protocols:
        request = _request(protocol, verb, target)
        if problem := _problem(request):
            problems.append(advice(request) or problem)
        else:
            found.append(request)
    if not found:
        raise RuleError(f"{brief(text)} is not a request", problems[0])
    return tuple(found)


def _named(word: str, rest: str) -> Request:
    """A request that always begins with its kind."""
    if word == Protocol.TLS:
        return Request(Protocol.TLS, CONNECT, rest.lower())
    if word == GRPC:
        return _request(Protocol.HTTP, word, "/" + rest.removeprefix("/"))
    if word == WEBSOCKET:
        if not re.match(r"\^?/|\w+://", rest):
            raise RuleError(f"{WEBSOCKET} needs a path", "start the path with /")
        return _request(Protocol.HTTP, word, rest)
    name, *others = rest.split(None, 1)
    name, target = name.lower(), "".join(others)
    # As at Redis's own prompt: CONFIG GET, or XGROUP CREATE jobs.
    is_script = name == redis.SCRIPT and target.lower() not in _SCRIPT_COMMANDS
    if name in redis.CONTAINERS and target[:1].isalpha() and not is_script:
        subcommand, *others = target.split(None, 1)
        name, target = f"{name}|{subcommand.lower()}", "".join(others)
    if not target and name in ("*", redis.SCRIPT, *redis.KEYS):
        hint = f'write "redis {name.upper()} KEY", where * in the key is any text'
        raise RuleError(f"{brief(f'redis {rest}')} names no key", hint)
    return Request(Protocol.REDIS, redis.ALIASES.get(name, name), target or redis.ANY)


def _command_advice(request: Request) -> str:
    verb = request.verb
    if (
        request.protocol is not Protocol.REDIS
        or verb.partition("|")[0] in redis.CONTAINERS
    ):
        return ""
    known = [redis.SCRIPT, *redis.KEYS, *sorted(redis.KEYLESS | redis.FREE)]
    return "" if verb in ("*", *known) else did_you_mean(verb, known, "")


def _meant_as_path(verb: str, target: str) -> bool:
    """``get`` is AMQP's too, and a queue may have any name."""
    shared = ("*", *_ACTIONS[Protocol.AMQP], *_ACTIONS[Protocol.MYSQL])
    return target.startswith("/") or verb.lower() not in shared


def _request(protocol: Protocol, verb: str, target: str) -> Request:
    if protocol in SQL and verb == "set":
        return Request(protocol, verb, target.lower())
    path, words = _accepted(target)
    if protocol is Protocol.HTTP and words and set(words) <= set(Quirk):
        return Request(protocol, verb, path, tuple(sorted(set(map(Quirk, words)))))
    return Request(protocol, verb, target)


def _accepted(target: str) -> tuple[str, list[str]]:
    """Part the target from the words after ``with``."""
    if found := _WITH.fullmatch(target):
        words = re.findall(r"[\w-]+", found[2].lower())
        return found[1], [word for word in words if word != "and"]
    return target, []


def advice(request: Request) -> str:
    """What to write instead of a rule that would never match, or "" for a good one."""
    protocol, verb, target, quirks = request
    _, words = _accepted(target)
    if protocol is not Protocol.HTTP:
        if set(words) & set(Quirk):
            return 'leave out "with ...", which is only for HTTP'
    elif unknown := [word for word in words if word not in list(Quirk)]:
        hint = did_you_mean(unknown[0], map(str, Quirk), f"use {', '.join(Quirk)}")
        return f"{brief(unknown[0])} is not a form that a rule can accept; {hint}"
    elif hint := _method_advice(verb, target):
        return hint
    if hint := _command_advice(request) or _call_advice(request):
        return hint
    meant = dialects.rewrite(protocol, verb, target)
    if meant is None:
        return ""
    needed = tuple(sorted({*quirks, *meant.quirks}))
    better = Request(protocol, verb, meant.target, needed)
    if better == request:
        return meant.remark
    return f"write {show(str(better))}" + f"; {meant.remark}" * bool(meant.remark)


def _call_advice(request: Request) -> str:
    if request.verb != GRPC or request.target.count("/") > 1 or request._open_ended:
        return ""
    return 'write "grpc PACKAGE.SERVICE/METHOD", with * for any method'


def _method_advice(verb: str, path: str) -> str:
    if verb in _ANY_VERB:
        return f"for any method, write {brief(f'* {path}')}"
    if verb == "connect":
        return 'CONNECT is always blocked; allow a tunnel\'s port as "tcp"'
    if re.search(r"[,|/+]", verb):
        return "give each method its own rule, or write * for any"
    if verb in ("*", *_CASES, *_ACTIONS[Protocol.HTTP]):
        return ""
    return did_you_mean(verb, HTTP_METHODS, "")


def _knowing(word: str, target: str, protocols: list[Protocol]) -> list[Protocol]:
    if knowing := [p for p in protocols if word.lower() in ("*", *_ACTIONS[p])]:
        return knowing
    if word.lower() in redis.KEYS and protocols != [Protocol.HTTP]:
        hint = f"for Redis, write {brief(f'redis {word} {target}')}"
        raise RuleError(f"{brief(word)} is not a verb of SQL or AMQP", hint)
    if protocols == [Protocol.HTTP]:
        hint = f'for an unusual method, write "http {word[:40]} /..."'
        hint = _method_advice(word.lower(), target) or hint
        raise RuleError(f"{brief(word)} is not an HTTP method", hint)
    if word.upper() in HTTP_METHODS:
        raise RuleError(f"{word} needs a path", "start the path with /")
    verbs = [verb for protocol in protocols for verb in _ACTIONS[protocol]]
    hint = did_you_mean(word, verbs, f"use {', '.join(dict.fromkeys(verbs))} or *")
    if word.lower() in _ANY_VERB:
        hint = f"for any verb, write {brief(f'* {target}')}"
    raise RuleError(f"{brief(word)} is not a verb of {' or '.join(protocols)}", hint)


def _problem(request: Request) -> str:
    """What the API would say against it."""
    scope = {"direction": "out", "protocol": request.protocol.value}
    rule: dict[str, object] = {
        **scope,
        "action": request.action,
        "target": request.target,
    }
    rule["accepts"] = request.quirks
    document = {"version": rules.VERSION, "service": "-", "speaks": [scope]}
    try:
        rules.parse({**document, "requests": [rule]})
    except rules.RulesError as error:
        return "the " + str(error).removeprefix("rules.requests[0].")
    return ""


def brief(value: Value) -> str:
    return show(value[:80] if isinstance(value, str) else value)


def _includes(pattern: str, text: str) -> bool:
    """A ``*`` in the text is matched only by one in the pattern."""
    first, *others = pattern.split("*")
    if not others:
        return pattern == text
    if not text.startswith(first):
        return False
    at = len(first)
    for piece in others[:-1]:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return text[at:].endswith(others[-1])


def _meet(one: str, other: str) -> bool:
    if "*" not in one or "*" not in other:
        return _includes(one, other) or _includes(other, one)
    starts = sorted(pattern.partition("*")[0] for pattern in (one, other))
    ends = sorted((pattern.rpartition("*")[2] for pattern in (one, other)), key=len)
    return starts[1].startswith(starts[0]) and ends[1].endswith(ends[0])
