"""Find a page of one project's records in the archive."""

import contextlib
import datetime
import ipaddress
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from flowtap.monitor.logs.archive import Archive

# A page may be empty, so that no search holds the daemon for long.
_SCANNED_BYTES = 16 << 20

#: The log, the checksum of a file's first line, and the place in that file.
Place = tuple[str, int, int]


class Cursor(msgspec.Struct):
    place: Place = ("", 0, 0)


class Query(msgspec.Struct):
    id: str
    project_id: str
    logs: list[str]
    since: float | None
    until: float | None
    address: str | None
    where: dict[str, str]
    limit: int
    bytes: int
    cursor: Cursor


def page(root: Path, given: dict[str, Any]) -> dict[str, Any]:
    """Its ``cursor`` is None if nothing more follows."""
    records: list[dict[str, Any]] = []
    found = {"id": given["id"], "records": records, "cursor": None}
    try:
        query = msgspec.convert(given, Query)
    except msgspec.ValidationError:
        return found  # The tenant has made the cursor up.
    size = scanned = 0
    for place, line in _lines(Archive.directory(root, query.project_id), query):
        if (
            len(records) >= query.limit
            or size >= query.bytes
            or scanned > _SCANNED_BYTES
        ):
            return found | {"cursor": {"place": place}}
        scanned += len(line)
        if record := _wanted(place[0], line, query):
            records.append(record)
            size += len(json.dumps(record))
    return found


def _lines(directory: Path, query: Query) -> Iterator[tuple[Place, bytes]]:
    """Log by log, the oldest first. A cursor outlasts the rotation of its file."""
    first, mark, offset = query.cursor.place
    logs = {path.name.partition(".")[0] for path in directory.glob("*")}
    for log in sorted(logs.intersection(query.logs or logs)):
        if log < first:
            continue
        with contextlib.ExitStack() as opened:
            files = _open(directory, log, query.since or 0, opened)
            marks = [zlib.crc32(file.readline()) for file in files]
            is_resumed = log == first and mark in marks
            start = marks.index(mark) if is_resumed else 0
            for number in range(start, len(files)):
                at = max(offset, 0) if is_resumed and number == start else 0
                files[number].seek(min(at, 1 << 60))
                for line in files[number]:
                    if not line.endswith(b"\n"):
                        break
                    yield (log, marks[number], at), line
                    at += len(line)


def _open(
    directory: Path, log: str, since: float, opened: contextlib.ExitStack
) -> list[BinaryIO]:
    """The live file is opened first, so that a rotation meanwhile hides nothing."""
    files: dict[int, BinaryIO] = {}
    live = Archive.file_name(log)

    def add(path: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            if (status := path.stat()).st_mtime >= since:
                files.setdefault(status.st_ino, opened.enter_context(path.open("rb")))

    add(directory / live)
    for path in sorted(directory.glob(f"{live}.*"), reverse=True):
        add(path)
    return list(files.values())[::-1]


def _wanted(log: str, line: bytes, query: Query) -> dict[str, Any] | None:
    if (
        query.address
        and ":" not in query.address
        and query.address.encode() not in line
    ):
        return None
    try:
        record = msgspec.json.decode(line.decode(errors="replace"), type=dict)
        moment = _seconds(record.get("ts", record.get("timestamp", 0)))
    except (ValueError, TypeError):
        return None
    if moment < (query.since or 0) or moment > (query.until or moment):
        return None
    if query.address and not any(_is(v, query.address) for v in record.values()):
        return None
    if all(text in _texts(record, name) for name, text in query.where.items()):
        return {"log": log, "time": moment, "record": record}
    return None


def _seconds(value: Any) -> float:
    if isinstance(value, str):
        return datetime.datetime.fromisoformat(value).timestamp()
    return float(value)


def _is(value: Any, address: str) -> bool:
    """Suricata writes an IPv6 address in full."""
    if isinstance(value, str) and len(value) == 39 and ":" in address:
        return value == ipaddress.ip_address(address).exploded
    return bool(value == address)


def _texts(record: Any, name: str) -> list[str]:
    """Zeek's names have dots in them, and Suricata's records have parts."""
    if not isinstance(record, dict):
        return []
    if name not in record:
        part, dot, rest = name.partition(".")
        return _texts(record.get(part), rest) if dot else []
    values = record[name] if isinstance(record[name], list) else [record[name]]
    return [each if isinstance(each, str) else json.dumps(each) for each in values]
