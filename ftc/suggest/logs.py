"""Read traffic from a monitor's observations, links, and Zeek's and Suricata's logs."""

import codecs
import enum
import gzip
import io
import ipaddress
import json
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from flowtap.model.rules import (
    WEBSOCKET,
    Direction,
    Observation,
    Protocol,
    Quirk,
    paths,
)
from flowtap.model.rules.connections import (
    ANY_DHCP_PORT,
    ICMP,
    ICMP_ERRORS,
    ICMPV6,
    ICMPV6_HOUSEKEEPING,
)
from ftc.errors import FtcError

_FORMATS = (
    "give flowtap_requests.log, Zeek's conn.log or http.log, or Suricata's eve.json, "
    "with one record a line, or a node's links.json"
)
NAMES = ("flowtap_requests", "conn", "http", "eve")
_LOG_NAME = re.compile(rf"({'|'.join(NAMES)})([.-].*)?\.(log|json)\b.*|links\.json")
_FIRST_EPHEMERAL_PORT = 32768
# The status after which a connection no longer speaks HTTP/1.
_SWITCHING = "101"
_FREE_ICMP = {4: ICMP_ERRORS[ICMP], 6: ICMP_ERRORS[ICMPV6] + ICMPV6_HOUSEKEEPING}
_TRANSPORTS = {"ipv6-icmp": "icmp", "icmpv6": "icmp", "unknown_transport": "other"}

_MISREADINGS = (ValueError, KeyError, TypeError, RecursionError)

Record = Mapping[str, Any]


class Gap(enum.Enum):
    """Why some of a connection's requests are missing from the logs."""

    OLDER = (
        "began before the observation, so their requests were not read; "
        "if their clients have not been restarted since, do that and observe again"
    )
    UNREADABLE = (
        "could not be read, as with TLS; the alerts with the rule protocol or limit "
        "say why"
    )
    LOST = (
        "had more different requests in a second than the monitor logs; "
        "observe again under less load"
    )


class End(NamedTuple):
    """As much as the log tells of a client or a server."""

    address: str | None = None
    service: str | None = None
    port_id: str | None = None
    #: A pod's address may be another pod's by now.
    may_be_pod: bool = False


class Seen(NamedTuple):
    """A connection, or with a protocol a request."""

    # Where it was logged. One event may be logged in several places.
    vantage: str
    client: End
    server: End
    transport: str
    port: int | None
    protocol: Protocol | None = None
    action: str = ""
    target: str = ""
    quirks: tuple[Quirk, ...] = ()
    # The kind of rule that it broke, according to the monitor.
    violation: str | None = None
    answered: bool = True
    gap: Gap | None = None
    # An engine found data in it that is not HTTP. That is a gap only beside HTTP.
    foreign: bool = False

    @property
    def by_monitor(self) -> bool:
        """Whether it is an observation, rather than from an engine's own log."""
        return self.vantage in (Direction.IN, Direction.OUT)


# By the watched port whose copy of the traffic the record is about.
Tagged = Counter[tuple[Seen, str]]


def read(logs: Iterable[str | Path], warn: Callable[[str], None]) -> Counter[Seen]:
    """A directory stands for the logs in and below it."""
    tagged: Tagged = Counter()
    for path in _files(logs):
        try:
            _read_file(path, tagged, warn)
        except (gzip.BadGzipFile, zlib.error, UnicodeError) as error:
            raise FtcError(f"cannot read {path}: {error}") from None
        except OSError as error:
            raise FtcError(f"cannot read {path}: {error.strerror}") from None
    if not tagged:
        raise FtcError(f"the logs hold no connection or request; {_FORMATS}")
    return _once(tagged)


def of_records(records: Iterable[Record], warn: Callable[[str], None]) -> Counter[Seen]:
    """Those that a monitor gives through the API."""
    tagged: Tagged = Counter()
    bad = 0
    for record in records:
        try:
            _count(record, tagged)
        except _MISREADINGS:
            bad += 1
    if bad:
        warn(f"left out {bad:,} of the monitor's records, which cannot be read")
    return _once(tagged)


def _count(record: Record, traffic: Tagged) -> bool:
    """Whether it is of a known kind."""
    reader = _reader(record)
    for seen, count in reader(record) if reader else ():
        traffic[seen, _tag(record)] += count
    return reader is not None


def _once(tagged: Tagged) -> Counter[Seen]:
    """An engine that watches both ends logs each event twice."""
    traffic: Counter[Seen] = Counter()
    for (seen, _), count in tagged.items():
        traffic[seen] = max(traffic[seen], count)
    return traffic


def of_links(links: Iterable[Record]) -> Counter[Seen]:
    """Those that switches, monitors and nodes have reported."""
    traffic: Counter[Seen] = Counter()
    for link in links:
        for seen, count in _link(link):
            traffic[seen] = _sum(seen, traffic[seen], count)
    return traffic


def joined(logged: Counter[Seen], links: Counter[Seen]) -> dict[Seen, int]:
    return {s: _sum(s, logged[s], links[s]) for s in (*logged, *links)}


def _sum(seen: Seen, one: int, other: int) -> int:
    """A node's file, its Lease and the cloud each have the same link of a pod."""
    return max(one, other) if seen.client.may_be_pod else one + other


def _link(link: Record) -> Iterator[tuple[Seen, int]]:
    ends = link["src_ip"], link["dst_ip"], link["dst_port"]
    echo = 128 if ":" in link["src_ip"] else 8
    vantage = _text(link.get("pod_uid") or link["port_id"] or "")
    if type(count := link["count"] or 1) is not int or count < 1:
        raise ValueError(f"the count is {count!r}")
    for seen in _connection(vantage, ends, link["protocol"], echo):
        client, server = (
            end._replace(
                service=_text(link.get(key) or "") or None,
                may_be_pod=bool(link.get("pod_uid")),
            )
            for end, key in ((seen.client, "src_service"), (seen.server, "dst_service"))
        )
        answered = bool(link["answered"])
        yield seen._replace(client=client, server=server, answered=answered), count


def _files(given: Iterable[str | Path]) -> list[Path]:
    found = []
    for path in map(Path, given):
        if not path.is_dir():
            found.append(path)
        elif logs := [p for p in path.rglob("*") if _LOG_NAME.fullmatch(p.name)]:
            found += sorted(filter(Path.is_file, logs))
        else:
            raise FtcError(f"there is no log in {path}; {_FORMATS}")
    return list({path.resolve(): path for path in found}.values())


def _read_file(path: Path, traffic: Tagged, warn: Callable[[str], None]) -> None:
    table = _ZeekTable()
    known = other = bad = 0
    first_problem = ""
    lines = _lines(path, warn)
    for number, line in enumerate(lines, 1):
        line = line.lstrip("\ufeff \t").rstrip("\r\n")
        if number == 1 and re.match(r"\[\s*([{\]]|$)", line):
            _read_links(path, line + "".join(lines), traffic)
            return
        if line.startswith("#"):
            table.read_header(line)
        elif line:
            try:
                record = json.loads(line) if line[0] == "{" else table.record(line)
                is_known = _count(record, traffic)
                known, other = known + is_known, other + (not is_known)
            except _MISREADINGS as error:
                bad += 1
                first_problem = first_problem or f"{path}:{number}: {_cause(error)}"
    if bad and not known:
        raise FtcError(f"{first_problem}; {_FORMATS}")
    if bad:
        warn(f"{first_problem}; left out {bad:,} such of the file's lines")
    elif other and not known:
        warn(f"{path} is a log of another kind, so it is left out")


def _read_links(path: Path, text: str, traffic: Tagged) -> None:
    """A node writes them as one list."""
    try:
        for seen, count in of_links(json.loads(text)).items():
            traffic[seen, ""] = _sum(seen, traffic[seen, ""], count)
    except (*_MISREADINGS, AttributeError) as error:
        raise FtcError(f"{path} is no list of links: {_cause(error)}") from None


def _tag(record: Record) -> str:
    return str(record.get("port_id") or record.get("vlan"))


def _lines(path: Path, warn: Callable[[str], None]) -> Iterator[str]:
    with path.open("rb") as file:
        data: Any = (
            gzip.GzipFile(fileobj=file) if file.peek()[:2] == b"\x1f\x8b" else file
        )
        try:
            encoding = json.detect_encoding(data.peek(4)[:4])
            yield from io.TextIOWrapper(data, encoding, errors="replace")
        except EOFError:
            warn(f"{path} is cut short; is it still being compressed?")


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"invalid JSON: {error.msg}"
    if isinstance(error, KeyError):
        return f"the record lacks {error}"
    return str(error)[:200]


class _ZeekTable:
    """Zeek's own format. Logs that were joined have a header for each part."""

    def __init__(self) -> None:
        self._fields: list[str] = []

    def read_header(self, line: str) -> None:
        if line.startswith("#fields"):
            self._fields = line.split()[1:]

    def record(self, line: str) -> Record:
        if not self._fields:
            raise ValueError("this is neither a JSON object nor below a #fields line")
        values = line.split("\t")
        if len(values) < len(self._fields) or "".join(values[len(self._fields) :]):
            raise ValueError(
                f"{len(values)} values between tabs, for {len(self._fields)} fields"
            )
        pairs = zip(self._fields, values, strict=False)
        return {
            # A path may end in a space. Only tables double a backslash.
            name: value.replace(r"\\", r"\x5c") if name == "uri" else value.strip()
            for name, value in pairs
            if value != "-"
        }


Reader = Callable[[Record], Iterator[tuple[Seen, int]]]


def _reader(record: Record) -> Reader | None:
    if "peer_address" in record:
        return _observation
    if "event_type" in record:
        return _eve
    if "conn_state" in record:
        return _zeek_connection
    if "id.orig_h" in record and "trans_depth" in record and "mailfrom" not in record:
        return _zeek_request
    return None


def _observation(record: Record) -> Iterator[tuple[Seen, int]]:
    seen = Observation.from_json(record)
    if type(seen.count) is not int or seen.count < 1:
        raise ValueError(f"the count is {seen.count!r}")
    if seen.action == "deliver":
        return
    own = End(None, _text(seen.service), _text(seen.port_id))
    peer = End(_address(seen.peer_address), seen.peer and _text(seen.peer))
    direction = Direction(seen.direction)
    ends = (own, peer) if direction is Direction.OUT else (peer, own)
    found = Seen(direction, *ends, _text(seen.transport), _port(seen.port))
    if seen.violation == "unseen":
        yield _older(found, seen.source_port), seen.count
        return
    if seen.protocol and seen.action:
        found = found._replace(
            protocol=Protocol(seen.protocol),
            action=_text(seen.action).lower(),
            target=_text(seen.target),
            quirks=tuple(sorted(set(map(Quirk, seen.quirks)))),
        )
    rule = seen.violation and _text(seen.violation)
    if rule == "protocol" and found.quirks:
        rule = "request"  # It was read, and its rule lacked a "with".
    if rule in ("protocol", "limit"):
        found = found._replace(gap=Gap.UNREADABLE)
    elif seen.lost:
        found = found._replace(gap=Gap.LOST)
    yield found._replace(violation=rule), seen.count


def _older(seen: Seen, source_port: object) -> Seen:
    """Without a connection's start, only its ports tell which end is the server."""
    source = _port(source_port)
    if source and seen.port and source < seen.port:
        other = {"in": "out", "out": "in"}.get(seen.vantage, seen.vantage)
        seen = Seen(other, seen.server, seen.client, seen.transport, source)
    is_known = (seen.port or 0) < _FIRST_EPHEMERAL_PORT
    return seen._replace(port=seen.port if is_known else None, gap=Gap.OLDER)


def _zeek_connection(record: Record) -> Iterator[tuple[Seen, int]]:
    ends = _zeek_ends(record)
    for seen in _connection("zeek", ends, record["proto"], record["id.orig_p"]):
        state, history = record["conn_state"], _text(record.get("history", "S"))
        if seen.transport != "tcp":
            yield seen, 1
        elif "S" in history:
            yield seen._replace(answered=state not in ("S0", "REJ", "RSTOS0", "SH")), 1
            spoken = _text(record.get("service", "")).split(",")
            if int(record.get("orig_bytes", 0)) and "http" not in spoken:
                yield _foreign(seen), 1
        else:
            yield _older(seen, record["id.orig_p"]), 1


def _zeek_request(record: Record) -> Iterator[tuple[Seen, int]]:
    if "method" in record and "uri" in record:
        # Zeek has decoded the path, and then escaped the bytes beyond ASCII.
        escaped = _text(record["uri"]).encode(errors="replace")
        raw = re.sub(rb"\\x(\w\w)", lambda m: codecs.decode(m[1], "hex"), escaped)
        url = quote(raw, safe="/;:*?&=")
        status = record.get("status_code") or record.get("info_code")
        yield _request("zeek", _zeek_ends(record), record["method"], url, status), 1


def _zeek_ends(record: Record) -> tuple[Any, Any, Any]:
    return record["id.orig_h"], record["id.resp_h"], record["id.resp_p"]


def _eve(record: Record) -> Iterator[tuple[Seen, int]]:
    if record["event_type"] not in ("flow", "http"):
        return
    ends = record["src_ip"], record["dest_ip"], record.get("dest_port")
    if record["event_type"] == "http":
        http = dict(record["http"])
        if "url" in http:
            if "http_method" not in http:
                raise ValueError("no method; give EVE's http type 'extended: yes'")
            status = http.get("status")
            seen = _request("eve", ends, http["http_method"], http["url"], status)
            is_http2 = http.get("version") == "2"
            yield seen._replace(gap=Gap.UNREADABLE) if is_http2 else seen, 1
        return
    for seen in _connection("eve", ends, record["proto"], record.get("icmp_type")):
        tcp = dict(record.get("tcp", {}))
        sent, got = (int(tcp.get(f"tcp_flags_{to}", "02"), 16) for to in ("ts", "tc"))
        if sent & 2:  # SYN
            yield seen._replace(answered=bool(got & 2)), 1
            if tcp and record.get("app_proto", "http") != "http":
                yield _foreign(seen), 1
        else:
            yield _older(seen, record.get("src_port")), 1


def _foreign(seen: Seen) -> Seen:
    return seen._replace(gap=Gap.UNREADABLE, foreign=True)


def _connection(
    vantage: str, ends: tuple[Any, Any, Any], protocol: Any, icmp_type: Any
) -> Iterator[Seen]:
    client, server = _address(ends[0]), _address(ends[1])
    transport = _text(protocol).lower()
    transport = _TRANSPORTS.get(transport, transport)
    port = _port(ends[2]) if transport in ("tcp", "udp", "sctp") else None
    if transport == "icmp":
        free = int(icmp_type or 0) in _FREE_ICMP[6 if ":" in client else 4]
    elif port is None:
        free = ipaddress.ip_address(server).is_multicast
    else:
        free = transport == "udp" and port in ANY_DHCP_PORT
    if not free:
        yield Seen(vantage, End(client), End(server), transport, port)


def _request(
    vantage: str, ends: tuple[Any, Any, Any], method: Any, url: Any, status: object
) -> Seen:
    client, server = End(_address(ends[0])), End(_address(ends[1]))
    seen = Seen(vantage, client, server, "tcp", _port(ends[2]))
    if str(status) == _SWITCHING:
        seen = seen._replace(gap=Gap.UNREADABLE)
    if method == "CONNECT" or not re.fullmatch(r"[A-Z][A-Z_-]*", _text(method)):
        return seen._replace(gap=Gap.UNREADABLE)
    path, _, query = _text(url).encode(errors="replace").partition(b"?")
    try:
        read = paths.read(path)
    except paths.PathError:
        return seen._replace(gap=Gap.UNREADABLE)
    overrides = [Quirk.METHOD_OVERRIDE] * paths.overrides_method(query)
    return seen._replace(
        protocol=Protocol.HTTP,
        # The log does not say to what a server switched, and browsers know only this.
        action=WEBSOCKET if seen.gap and method == "GET" else method.lower(),
        target=read.text,
        quirks=tuple(sorted([*read.quirks, *overrides])),
    )


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r} is not text")
    return value


@lru_cache(65536)
def _address(value: str) -> str:
    return str(ipaddress.ip_address(_text(value).partition("%")[0]))


def _port(value: object) -> int | None:
    if value is None:
        return None
    if not (str(value).isdecimal() and int(str(value)) < 65536):
        raise ValueError(f"{value!r} is not a port")
    return int(str(value))
