"""Find the narrowest patterns that will also fit tomorrow's ids."""

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from flowtap.model.rules import GRPC, OBSERVED_CHARACTERS, Protocol, Quirk
from ftc.compile.rules import requests as notation
from ftc.compile.rules.requests import Request
from ftc.suggest import names, spelling

# With this many different words in one place, they are data and not the API's.
VARIED = 12
# The same for words such as blue-mug, after a plural such as products.
VARIED_SLUGS = 3

_EXTENSION = r"(?:\.[a-z]\w{1,4})"
_TOKEN = re.compile(rf"(?:{names.TOKEN}){_EXTENSION}?", re.I | re.A)
_ID = re.compile(
    rf"""(?: \d+(?:,\d+)* | \d{{4}}-\d\d-\d\d(?:T[\d:.+-]+Z?)? | \d+(?:\.\d+){{3}}
        | (?:[\w-]+[_:-])?(?:{names.TOKEN})(?:[_-][\w-]+)?
        | \d+(?:-[a-z]+){{2,}} | [a-z]+(?:-\w+)*-\d{{3,}}      # 7-blue-mug, ORD-1042
        | [a-z]+_?\d{{6,}}
        | [a-z]+_(?=(?:[a-z]*\d){{2}})[0-9a-z]{{12,}}         # cus_9s6XKzkNRiz8i3
        ){_EXTENSION}?
    | [^@]+@[^@]+\.[a-z]{{2,}}(?<!\dx\.png)
    | (?-i:eyJ)[\w-]+\.[\w-]+\.[\w-]*                         # A JSON Web Token
    # Static files with a hash of their content, in hexadecimal or base64.
    | .+[.-](?=[a-f]*\d)[0-9a-f]{{8,}}{_EXTENSION}+
    | .+[.-](?-i:(?=[\w-]*[a-z])(?=(?:[a-z_-]*[A-Z\d]){{3}}))[\w-]{{8}}\.(?:js|css)
    """,
    re.I | re.A | re.X,
)
_SLUG = re.compile(r"[0-9a-z]+(?:-[0-9a-z]+)+")
# What follows these is the name of an operation, however many there are.
_BEFORE_OPERATIONS = re.compile(r"|api|rest|rpc|admin|internal|v\d[\w.]*", re.I)
# Longer segments are data, and would soon make a rule too long.
_LONGEST_SEGMENT = 80

# None is a segment that may be anything.
Path = tuple[str | None, ...]


def patterns(requests: Iterable[Request]) -> dict[Request, Request | None]:
    """For each request a pattern that matches it, or None if no rule can allow it."""
    choices: dict[Request, Iterable[Request]] = {}
    alike: dict[object, list[Request]] = defaultdict(list)
    for request in requests:
        if request.protocol is Protocol.HTTP and request.verb == GRPC:
            choices[request] = [request]  # Its methods are few, and none is data.
        elif request.protocol is Protocol.HTTP:
            alike[request.verb, request.target.count("/")].append(request)
        else:
            general = names.general(request)
            is_keyless = (request.protocol, request.target) == (Protocol.REDIS, "*")
            exact = [general] * ("*" not in request.target or is_keyless)
            choices[request] = [*exact, names.blurred(general)]
    for group in alike.values():
        for request, path in _paths({r: _segments(r) for r in group}).items():
            choices[request] = _widening(request, path)
    return {
        request: next((p for p in some if _is_good(p) and p.matches(request)), None)
        if request.verb != "*"
        else None
        for request, some in choices.items()
    }


@functools.lru_cache(4096)
def _is_good(pattern: Request) -> bool:
    return spelling.request(pattern) is not None and not notation.advice(pattern)


def _segments(request: Request) -> Path:
    """With None for those that a rule cannot spell, or would take for a pattern."""
    texts = request.target.split("/")
    if Quirk.SEMICOLON in request.quirks:
        texts = [text.partition(";")[0] for text in texts]
    return tuple(text if _is_plain(text) else None for text in texts)


def _is_plain(segment: str) -> bool:
    alone = Request(Protocol.HTTP, "get", f"/{segment}")
    return bool(re.fullmatch(r"[0-9A-Za-z_-]{0,64}", segment)) or (
        len(segment) <= _LONGEST_SEGMENT
        and not re.search(r"[*{}\"]|\s$", segment)
        and _is_good(alone)
    )


def _paths(paths: dict[Request, Path]) -> dict[Request, Path]:
    """They are of one length. Works from the left, on those that agree so far."""
    for at in range(1, min(len(next(iter(paths.values()))), 128)):
        siblings: dict[Path, list[Request]] = defaultdict(list)
        for request, path in paths.items():
            siblings[path[:at]].append(request)
        for group in siblings.values():
            varying = _varying({paths[request] for request in group}, at)
            for request in group:
                if (path := paths[request]) in varying:
                    paths[request] = (*path[:at], None, *path[at + 1 :])
    return paths


def _is_id(segment: str | None) -> bool:
    return bool(segment and (_ID.fullmatch(segment) or names.is_random(segment)))


def _varying(paths: Collection[Path], at: int) -> set[Path]:
    ids = {path for path in paths if _is_id(path[at])}
    one = next(iter(paths))
    before = one[at - 1]
    if before is not None and _BEFORE_OPERATIONS.fullmatch(before):
        if len({path[at] for path in ids}) >= VARIED:
            return ids
        # No operation is named by a UUID, but /{id} would allow all of them.
        return {p for p in ids if len(one) > 2 and _TOKEN.fullmatch(p[at] or "")}
    if len(paths) < VARIED_SLUGS:
        return ids
    # Words are data only if many lead on to the same thing: /users/admin/reset
    # must not become /users/{id}/reset because of /users/{id}/profile.
    columns = list(zip(*paths, strict=True))
    fixed = [n for n in range(at + 1, len(columns)) if len({*columns[n]}) < VARIED]
    by_rest: dict[Path, set[Path]] = defaultdict(set)
    for path in paths:
        if path[at]:
            rest = (None if _is_id(path[n]) else path[n] for n in fixed)
            by_rest[tuple(rest)].add(path)
    for group in by_rest.values():
        words = {path[at] or "" for path in group}
        slugs = sum(bool(_SLUG.fullmatch(word)) for word in words)
        is_plural = (before or "").endswith("s")
        if len(words) >= VARIED or (is_plural and slugs >= VARIED_SLUGS):
            ids |= group
    return ids


def _widening(request: Request, path: Path) -> Iterator[Request]:
    """The path's pattern; then, for one that is too long, ever shorter beginnings."""
    segments, ids = [], 0
    for segment in path:
        ids += segment is None
        name = "{id}" if ids == 1 else f"{{id{ids}}}"
        segments.append(name if segment is None else segment)
    if len(request.target) < OBSERVED_CHARACTERS:
        yield request._replace(target="/".join(segments))
    for length in range(min(len(segments) - 1, 16), 0, -1):
        yield request._replace(target="/".join([*segments[:length], "**"]))
