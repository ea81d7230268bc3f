"""The FACTS.json format: one JSON object that maps each table to its rows.

A snapshot adds tables that no policy needs: ``ftc:snapshot`` says where it came
from, ``ftc:contracts`` holds the contracts that had an owner, ``ftc:books`` the sets
of their address books, and an admin's ``ftc:placement`` their monitors' load. Users
store these files, so readers ignore tables and keys that they do not know.
"""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NoReturn

from flowtap.collector import collector_paused
from ftc.compile.books import StoredBook
from ftc.compile.contract import FIELDS, Contract, Origin, Stored, unix_time
from ftc.engine.evaluation import Facts
from ftc.errors import FtcError
from ftc.language import schema
from ftc.language.source import read_text
from ftc.language.values import Real, Row, Value
from ftc.placement.pool import Pool, members_of
from ftc.scope import Scope

FORMAT = 1
_ABOUT = "ftc:snapshot"
_CONTRACTS = "ftc:contracts"
_PLACEMENT = "ftc:placement"
_BOOKS = "ftc:books"
_WIDTHS = {
    **{table: len(columns) for table, columns in schema.TABLES.items()},
    _ABOUT: 2,
    _CONTRACTS: 3,
    _PLACEMENT: 3,
    _BOOKS: 5,
}
_SHAPE = 'the format is {"neutronv2:ports": [["id", "tenant_id", ...], ...], ...}'


@dataclass(frozen=True)
class Snapshot:
    facts: Facts
    scope: Scope
    # None if the file does not say.
    contracts: Collection[Stored] | None = None
    pools: Collection[Pool] = ()
    taken_at: float = field(default_factory=time.time, compare=False)
    books: Collection[StoredBook] = ()


def as_value(value: object) -> Value:
    """Congress's view of JSON: booleans and null are strings."""
    if type(value) is str or type(value) is int:
        return value
    if isinstance(value, float):
        return Real(value)
    if value is None or isinstance(value, bool):
        return str(value)
    raise TypeError(f"{json.dumps(value)[:40]} is not a string or a number")


def dumps(snapshot: Snapshot) -> str:
    """One row a line, sorted, so that two snapshots can be compared with diff."""
    taken_at = datetime.fromtimestamp(snapshot.taken_at, UTC)
    about: list[Row] = [
        ("format", FORMAT),
        ("taken_at", taken_at.strftime("%Y-%m-%dT%H:%M:%SZ")),
        ("project_id", snapshot.scope.project_id or "*"),
        ("admin", str(snapshot.scope.admin)),
    ]
    tables = {**snapshot.facts, _ABOUT: about}
    if snapshot.contracts is not None:
        tables[_CONTRACTS] = [r for s in snapshot.contracts for r in _contract_rows(s)]
    if snapshot.pools:
        tables[_PLACEMENT] = [r for pool in snapshot.pools for r in _pool_rows(pool)]
    if snapshot.books:
        tables[_BOOKS] = [
            (*book[:3], name, " ".join(texts))
            for book in snapshot.books
            for name, texts in book.sets.items()
        ]
    parts = []
    for table, rows in sorted(tables.items()):
        lines = ",".join(sorted({f"\n    {json.dumps(row)}" for row in rows}))
        parts.append(f"  {json.dumps(table)}: [{lines}" + ("\n  ]" if rows else "]"))
    return "{\n" + ",\n".join(parts) + "\n}\n"


def read(path: str | Path) -> Snapshot:
    return loads(read_text(path), path)


def loads(text: str, path: str | Path) -> Snapshot:
    """``path`` says in errors where the text is from."""
    try:
        with collector_paused():
            return _load(text)
    except json.JSONDecodeError as error:
        where = f"{path}:{error.lineno}:{error.colno}"
        raise FtcError(f"{where}: invalid JSON: {error.msg}; {_SHAPE}") from None
    except (ValueError, RecursionError) as error:
        raise FtcError(f"{path}: {error}") from None


def _load(text: str) -> Snapshot:
    tables = json.loads(text, object_pairs_hook=_unique, parse_constant=_not_finite)
    if not isinstance(tables, dict):
        raise ValueError(f"this is not a JSON object; {_SHAPE}")
    for table, rows in tables.items():
        _convert(table, rows)
    about = dict(tables.pop(_ABOUT, ()))
    if about.get("format", FORMAT) != FORMAT:
        raise ValueError(f"snapshot format {about['format']} needs a newer ftc")
    # A file written by hand names no project, and hides nothing from its author.
    project = str(about.get("project_id", ""))
    admin = about.get("admin", "True") == "True"
    scope = Scope(None if project == "*" else project, admin)
    contracts = tables.pop(_CONTRACTS, None)
    stored = None if contracts is None else _contracts(contracts)
    books = _books(tables.pop(_BOOKS, []))
    if not (pools := _pools(tables.pop(_PLACEMENT, []))):
        return Snapshot(tables, scope, stored, books=books)
    if "taken_at" not in about:
        raise ValueError(f"'{_PLACEMENT}' needs the taken_at of '{_ABOUT}'")
    return Snapshot(
        tables, scope, stored, pools, unix_time(str(about["taken_at"])), books
    )


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"'{key}' is given twice; put its rows in one list")
        found[key] = value
    return found


def _not_finite(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a finite number")


def _convert(table: str, rows: Any) -> None:
    """In place, as a large cloud's rows should not be in memory twice."""
    if not isinstance(rows, list):
        raise ValueError(f"'{table}' is not a list of rows; {_SHAPE}")
    width = _WIDTHS.get(table)
    plain = {str, int}
    for index, row in enumerate(rows):
        try:
            if not isinstance(row, list):
                raise TypeError(f"it is not a list; {_SHAPE}")
            width = len(row) if width is None else width
            if len(row) != width:
                names = ", ".join(schema.TABLES.get(table, ()))
                names = f" ({names})" if names else ""
                raise TypeError(f"it has {len(row)} values, not {width}{names}")
            simple = plain.issuperset(map(type, row))
            rows[index] = tuple(row if simple else map(as_value, row))
        except (TypeError, ValueError) as error:
            raise ValueError(f"row {index + 1} of '{table}': {error}") from None


def _contract_rows(stored: Stored) -> Iterator[Row]:
    """(id, attribute, value), with a row for each exclude and none for null."""
    state = {"status": stored.status, "status_detail": stored.status_detail}
    if origin := stored.origin.as_json():
        state["origin"] = json.dumps(origin)
    for name, value in {**stored.contract.attributes(), **state}.items():
        for item in value if isinstance(value, tuple) else [value]:
            if item is not None:
                yield stored.id, name, as_value(item)


def _pool_rows(pool: Pool) -> Iterator[Row]:
    """(monitor, kind, the API's JSON as text)."""
    ports = [{"id": id_, "host": host} for id_, host in pool.hosts.items()]
    kinds = ("member", pool.members), ("contract", pool.contracts), ("port", ports)
    for kind, items in kinds:
        for item in items:
            yield pool.monitor_id, kind, json.dumps(item, sort_keys=True)


def _books(rows: list[Row]) -> tuple[StoredBook, ...]:
    """(id, project, owner, a set's name, its addresses with spaces between)."""
    found: dict[tuple[str, str, str], dict[str, tuple[str, ...]]] = defaultdict(dict)
    for id_, project, owner, name, texts in (map(str, row) for row in rows):
        found[id_, project, owner][name] = tuple(texts.split())
    return tuple(StoredBook(*key, sets) for key, sets in found.items())


def _pools(rows: list[Row]) -> list[Pool]:
    found: dict[str, dict[Value, list[Any]]] = defaultdict(lambda: defaultdict(list))
    pools = []
    try:
        for monitor, kind, text in rows:
            found[str(monitor)][kind].append(json.loads(str(text)))
        for monitor, items in found.items():
            hosts = {port["id"]: port["host"] for port in items["port"]}
            pools.append(Pool(monitor, items["member"], items["contract"], hosts))
            # Now, so that a damaged row is blamed on the file.
            members_of(pools[-1].members)
            pools[-1].ports(lambda _: True)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(
            f"a row of '{_PLACEMENT}' is damaged ({error!r}); take a new snapshot"
        ) from None
    return pools


def _contracts(rows: list[Row]) -> list[Stored]:
    found: dict[str, dict[Value, Any]] = {}
    for id_, name, value in rows:
        attributes = found.setdefault(str(id_), {"exclude": ()})
        if name == "exclude":
            attributes[name] = tuple(sorted((*attributes[name], str(value))))
        elif isinstance(getattr(Contract, str(name), None), bool):
            attributes[name] = value == "True"
        else:
            attributes[name] = value
    contracts = []
    for id_, attributes in found.items():
        for name in ("owner", "src_port_id", "dst_port_id", "status"):
            if name not in attributes:
                raise ValueError(f"contract {id_} in '{_CONTRACTS}' lacks its {name}")
        contract = Contract(**{n: attributes[n] for n in FIELDS if n in attributes})
        detail = attributes.get("status_detail", "")
        status, noted = (
            attributes["status"],
            json.loads(str(attributes.get("origin", {}))),
        )
        if not isinstance(noted, dict):
            raise ValueError(f"the origin of contract {id_} is not a JSON object")
        contracts.append(Stored(id_, contract, status, detail, origin=Origin.of(noted)))
    return contracts
