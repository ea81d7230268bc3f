"""Find the narrowest patterns that will also fit tomorrow's ids."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from flowtap.model.rules import Protocol
from ftc.rules.requests import Request

# With this many different words in one place, they are data and not the API's.
VARIED = 12

_TOKEN = (
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|(?=[a-f]*\d)[0-9a-f]{12,}"
    r"|(?=(?:[a-z]*\d){3})[0-9a-z]{20,}"
)
_ID = re.compile(
    rf"(?:\d+|\d{{4}}-\d\d-\d\d|{_TOKEN})(?:\.[a-z]\w{{1,3}})?", re.I | re.A
)
_GENERATED = re.compile(rf"(amq\.gen-).*|([a-z][\w.-]*?[._-])(?:{_TOKEN})", re.I)
# What follows these is the name of an operation, however many there are.
_BEFORE_OPERATIONS = re.compile(r"|api|rest|rpc|admin|internal|v\d[\w.]*", re.I)

# None is a segment that may be anything.
Path = tuple[str | None, ...]


def patterns(requests: Iterable[Request]) -> dict[Request, Request | None]:
    """For each request its pattern, or None if its own text would read as one."""
    found: dict[Request, Request | None] = {}
    alike: dict[object, list[Request]] = defaultdict(list)
    for request in requests:
        if request.protocol is Protocol.HTTP:
            alike[request.verb, request.target.count("/")].append(request)
        else:
            found[request] = _name(request)
    for group in alike.values():
        paths = _paths({r: tuple(r.target.split("/")) for r in group})
        found |= {request: _pattern(request, path) for request, path in paths.items()}
    return {r: None if r.verb == "*" else pattern for r, pattern in found.items()}


def _name(request: Request) -> Request | None:
    if "*" in request.target:
        return None
    amqp = request.protocol is Protocol.AMQP
    if amqp and (made := _GENERATED.fullmatch(request.target[:300])):
        return request._replace(target=f"{made[1] or made[2]}*")
    return request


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


def _varying(paths: Collection[Path], at: int) -> set[Path]:
    ids = {path for path in paths if _ID.fullmatch(path[at] or "")}
    before = next(iter(paths))[at - 1]
    if before is not None and _BEFORE_OPERATIONS.fullmatch(before):
        return ids if len({path[at] for path in ids}) >= VARIED else set()
    if len(paths) < VARIED:
        return ids
    # Words are data only if many lead on to the same thing: /users/admin/reset
    # must not become /users/{id}/reset because of /users/{id}/profile.
    columns = list(zip(*paths, strict=True))
    fixed = [n for n in range(at + 1, len(columns)) if len({*columns[n]}) < VARIED]
    by_rest: dict[Path, set[Path]] = defaultdict(set)
    for path in paths:
        if path[at]:
            rest = (None if _ID.fullmatch(path[n] or "") else path[n] for n in fixed)
            by_rest[tuple(rest)].add(path)
    many = (g for g in by_rest.values() if len({path[at] for path in g}) >= VARIED)
    return ids.union(*many)


def _pattern(request: Request, path: Path) -> Request | None:
    segments, ids = [], 0
    for segment in path:
        if segment is None:
            ids += 1
            segments.append("{id}" if ids == 1 else f"{{id{ids}}}")
        elif re.search(r"[*{}]", segment):
            return None
        else:
            segments.append(segment)
    return request._replace(target="/".join(segments))
