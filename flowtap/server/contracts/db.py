"""Create, update and delete contracts, each in one transaction."""

import contextlib
import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from oslo_db import exception as db_exc
from oslo_utils import uuidutils
from sqlalchemy.orm import Session

from flowtap import sync
from flowtap.model import flow, limits
from flowtap.model.contract import SENDING, TERMS, Action, Terms
from flowtap.model.matching import selection
from flowtap.model.roles import Role
from flowtap.server import errors
from flowtap.server.books.models import id_for
from flowtap.server.captures import db as captures
from flowtap.server.contracts import objects, port_rules, references
from flowtap.server.core import admission, monitor_admission
from flowtap.server.core.watch import Contract
from flowtap.server.core.world import World
from flowtap.server.db import locks
from flowtap.server.db.models import FlowTap
from flowtap.server.db.news import News
from flowtap.server.db.numbers import Numbers
from flowtap.server.db.prepared import IDS, among
from flowtap.server.db.watches import Watches, contract_of
from flowtap.server.monitors.models import FlowTapMember
from flowtap.server.neutron_private import Tag

Request = Mapping[str, Any]
View = dict[str, Any]

_PLAIN_ATTRIBUTES = ("name", "description", "admin_state_up", "origin")
_SETTABLE = (*_PLAIN_ATTRIBUTES, "expires_at")
_IDENTITY = (
    *("project_id", "owner", "src_port_id", "dst_port_id", "monitor_id"),
    *(*TERMS, *_PLAIN_ATTRIBUTES, "rules_digest"),
)
_DESTINATIONS = (
    sa.select(FlowTap.dst_port_id, FlowTap.provider)
    .where(FlowTap.dst_port_id.in_(IDS))
    .distinct()
)
_ARMS = FlowTapMember.port_id, FlowTapMember.return_port_id
_SERVES_PROVIDER = sa.exists().where(
    FlowTap.monitor_id == FlowTapMember.monitor_id, FlowTap.provider == sa.true()
)
_MEMBERS = sa.select(*_ARMS, FlowTapMember.monitor_id, _SERVES_PROVIDER).where(
    sa.or_(*(arm.in_(IDS) for arm in _ARMS))
)


@db_api.retry_if_session_inactive()
def create(context: Any, requests: Sequence[Request]) -> tuple[list[View], News]:
    asked = [
        _columns(Terms(), request)
        | monitor_admission.aim({}, request, request.get("action", Terms.action))
        | port_rules.columns(request.get("rules"))
        for request in requests
    ]
    with _writing(context) as session:
        sending = sum(columns["action"] in SENDING for columns in asked)
        numbers = Numbers(
            session,
            *_locks(requests),
            expected={"contracts": len(asked), "channels": sending},
        )
        watches = Watches(context, ports_of(requests), numbers)
        watches.learn(columns["monitor_id"] for columns in asked)
        rows = []
        for request, columns in zip(requests, asked, strict=True):
            project = request["project_id"]
            source = admission.usable_port(
                watches.world,
                "src_port_id",
                request["src_port_id"],
                None if columns["provider"] else project,
            )
            row = FlowTap(  # type: ignore[no-untyped-call]
                id=uuidutils.generate_uuid(),
                number=numbers.take("contracts"),
                project_id=project,
                src_port_id=source.id,
                owner=request["owner"],
                **columns,
            )
            _check_destination(watches.world, row, request, None)
            rows.append(row)
        references.link(session, rows)
        _refuse_duplicates(session, watches, rows)
        _admit(session, watches, numbers, rows)
        session.add_all(rows)
        session.flush()
        captures.admit(session, rows)
        references.note_peers(session, rows, are_new=True)
        watches.note_books(rows)
        _check_rules_room(session, rows)
        _tag(session, rows, requests)
        news = watches.store()
        return _views(context, [str(row.id) for row in rows], fill=False), news


@db_api.retry_if_session_inactive()
def update(context: Any, id: str, request: Request) -> tuple[View, News]:
    seen = objects.find(context, id)
    if seen.action == Action.CAPTURE and "expires_at" in request:
        reason = "a capture cannot be prolonged. Start another."
        raise errors.FlowTapInvalid(attribute="expires_at", reason=reason)
    # The slow counting and parsing are done outside the locks.
    admission.check_new_action(
        Action(seen.action), Action(request.get("action", seen.action))
    )
    _columns(Terms.of(seen), request)
    rules = port_rules.columns(request["rules"]) if "rules" in request else {}
    fixed = ("src_port_id", "project_id", "owner", "provider")
    coming = {name: getattr(seen, name) for name in fixed} | _aim(seen, request)
    port_ids = ports_of([coming])
    with _writing(context) as session:
        numbers = Numbers(session, *_locks([coming]))
        watches = Watches(context, port_ids, numbers)
        row = objects.find(context, id)
        if row.src_port_id not in watches.world.ports:
            raise errors.FlowTapNotFound(id=id)
        old, aim = contract_of(row), _aim(row, request)
        if any(aim[end] != coming[end] for end in ("dst_port_id", "monitor_id")):
            raise db_exc.RetryRequest(LookupError("the destination has changed"))
        watches.learn([aim["monitor_id"]])
        # Until it is admitted, the row may refer to what does not exist.
        with session.no_autoflush:
            siblings = _siblings(session, row, request)
            row.update(_columns(old.terms, request) | aim | rules)
            _check_destination(watches.world, row, request, old)
            if rules:
                references.link(session, [row])
            for sibling in siblings:
                before = contract_of(sibling)
                admission.check_new_action(before.terms.action, Action(row.action))
                stage = admission.stage_like(Terms.of(row), before.terms)
                sibling.update(_columns(before.terms, stage))
                _check_destination(watches.world, sibling, {}, before)
            _admit(session, watches, numbers, [row, *siblings])
        session.flush()
        if rules or row.monitor_id != old.monitor_id:
            references.note_peers(session, [row], are_new=False)
            watches.note_books([row])
            _check_rules_room(session, [row])
        news = watches.store()
        return _views(context, [row.id], fill=not rules)[0], news


@db_api.retry_if_session_inactive()
def delete(context: Any, id: str) -> News:
    port_id = objects.find(context, id).src_port_id
    with db_api.CONTEXT_WRITER.using(context) as session:
        watches = Watches(context, [port_id])
        row = objects.find(context, id)
        watch = watches.current[port_id]
        others = tuple(c for c in watch.contracts if c.id != row.id)
        watches.current[port_id] = replace(watch, contracts=others)
        session.delete(row)
        session.flush()
        return watches.store()


def _siblings(session: Session, row: Any, request: Request) -> list[Any]:
    """The contracts that take the row's action and order in the same transaction."""
    ids = set(request.get("together_with", ())) - {row.id}
    if not ids:
        return []
    link = ("project_id", "src_port_id", "dst_port_id", "monitor_id", "provider")
    query = sa.select(FlowTap).filter_by(**{name: getattr(row, name) for name in link})
    rows = list(session.scalars(query.where(FlowTap.id.in_(ids))).unique())
    if others := sorted(ids - {each.id for each in rows}):
        raise errors.FlowTapConflict(
            reason=f"{others[0]} in together_with is not a contract with the same "
            "source and destination."
        )
    return rows


def _refuse_duplicates(
    session: Session, watches: Watches, rows: Sequence[FlowTap]
) -> None:
    """So that two runs of one tool at once make each contract once."""
    noted = [row for row in rows if row.origin is not None]
    ports = {row.src_port_id for row in noted}
    if not any(watches.current[port].contracts for port in ports):
        return

    def identity(row: FlowTap) -> str:
        return json.dumps([getattr(row, name) for name in _IDENTITY], sort_keys=True)

    wanted = set(map(identity, noted))
    query = sa.select(FlowTap)
    query = query.where(FlowTap.src_port_id.in_(ports), FlowTap.origin.is_not(None))
    for old in session.scalars(query).unique():
        if identity(old) in wanted:
            raise errors.FlowTapDuplicate(id=old.id)


@contextlib.contextmanager
def _writing(context: Any) -> Iterator[Session]:
    with (
        db_api.exc_to_retry(db_exc.DBReferenceError),  # A member just lost its port.
        db_api.CONTEXT_WRITER.using(context) as session,
    ):
        yield session


def _locks(contracts: Sequence[Request]) -> tuple[set[str], set[str]]:
    """Their monitors, and what else must stay as it is while they are admitted."""
    monitored = [each for each in contracts if each.get("monitor_id")]
    # A book that changed meanwhile would not know that these need its sets.
    others = {id_for(each["project_id"], each["owner"]) for each in monitored}
    # The project's captures are counted under the lock of a book that need not exist.
    capturing = (each for each in contracts if each.get("action") == Action.CAPTURE)
    others |= {id_for(each["project_id"], Action.CAPTURE.value) for each in capturing}
    if any(each.get("provider") for each in contracts):
        others.add(locks.PROVIDER)
    return {each["monitor_id"] for each in monitored}, others


def ports_of(contracts: Sequence[Request]) -> set[str]:
    ends = ("src_port_id", "dst_port_id")
    return {each[end] for each in contracts for end in ends if each.get(end)}


def _aim(row: Any, request: Request) -> dict[str, Any]:
    old = {name: getattr(row, name) for name in monitor_admission.AIM}
    return monitor_admission.aim(old, request, row.action)


def _check_destination(
    world: World, row: Any, request: Request, old: Contract | None
) -> None:
    """Also gives the row its monitor's delivery."""
    terms, roster = Terms.of(row), None
    if terms.isolates:
        admission.check_isolation(terms, row.rules_needs)
    elif terms.action not in SENDING and row.rules_digest:
        reason = f"{terms.action.noun} has none."
        raise errors.FlowTapInvalid(attribute="rules", reason=reason)
    if terms.action not in SENDING:
        return
    if row.monitor_id:
        roster = monitor_admission.usable_monitor(
            world.monitors, row.monitor_id, row.project_id
        )
        row.delivery = monitor_admission.fit(terms, request, roster).delivery.value
    else:
        # Only what changes is judged, so a broken contract can still be edited.
        moved = old is None or old.dst_port_id != row.dst_port_id
        if moved:
            admission.usable_port(world, "dst_port_id", row.dst_port_id, row.project_id)
        destination = world.ports.get(row.dst_port_id)
        manner = old and (old.terms.action, old.terms.delivery)
        if destination and (moved or manner != (terms.action, terms.delivery)):
            admission.check_pair(terms, world.ports[row.src_port_id], destination)
    if row.rules_digest:
        monitor_admission.check_rules(roster)


def _check_rules_room(session: Session, rows: Sequence[FlowTap]) -> None:
    for project_id, monitor_id, provider in {
        (row.project_id, row.monitor_id, row.provider)
        for row in rows
        if row.rules_bytes and row.monitor_id
    }:
        query = sa.select(sa.func.sum(FlowTap.rules_bytes)).filter_by(
            project_id=project_id, monitor_id=monitor_id, provider=provider
        )
        if (session.scalar(query) or 0) > limits.PROJECT_RULES_BYTES:
            raise errors.FlowTapLimitExceeded(
                subject="The project",
                limit=limits.PROJECT_RULES_BYTES,
                unit="bytes of rules on one monitor",
            )


def _columns(old: Terms, request: Request) -> dict[str, Any]:
    terms = admission.amend(old, request)
    plain = {name: request[name] for name in _SETTABLE if name in request}
    return {**sync.encode(terms), "matches": _cost(terms), **plain}


@functools.lru_cache(maxsize=64)
def _cost(terms: Terms) -> int:
    try:
        return selection.cost(terms)
    except flow.FlowError as error:
        raise errors.FlowTapInvalid(attribute="flow", reason=str(error)) from None


def _admit(
    session: Session, watches: Watches, numbers: Numbers, rows: Sequence[FlowTap]
) -> None:
    """Put new or changed contracts into their watches, if the rules allow."""
    ids = {row.id for row in rows}
    sources = {
        Role(port_id, contract.terms.provider)
        for port_id, watch in watches.current.items()
        for contract in watch.contracts
    }
    found = session.execute(_DESTINATIONS, among({row.src_port_id for row in rows}))
    destinations = {Role(str(id), provider) for id, provider in found}
    destinations |= _members_among(session, watches, rows)
    added: dict[str, list[Contract]] = {}
    for row in rows:
        contract = contract_of(row)
        admission.check_roles(row.src_port_id, contract, sources, destinations)
        sources.add(Role(row.src_port_id, row.provider))
        if row.dst_port_id:
            destinations.add(Role(row.dst_port_id, row.provider))
        added.setdefault(row.src_port_id, []).append(contract)

    for port_id, contracts in added.items():
        watch = watches.current[port_id]
        every = (*(c for c in watch.contracts if c.id not in ids), *contracts)
        for provider in {contract.terms.provider for contract in contracts}:
            alike = [c for c in every if c.terms.provider == provider]
            admission.check_siblings(port_id, alike)
            monitor_admission.check_siblings(port_id, alike)
        watch = replace(watch, contracts=every)
        watches.current[port_id] = numbers.connect(watch, watches.rows)


def _members_among(
    session: Session, watches: Watches, rows: Sequence[FlowTap]
) -> set[Role]:
    """Keep members' ports to their role. Returns those ports, as destinations."""
    for_provider = {row.monitor_id for row in rows if row.provider} - {None}
    if for_provider and session.scalar(
        sa.select(FlowTapMember.id)
        .join(FlowTap, sa.or_(*(FlowTap.src_port_id == arm for arm in _ARMS)))
        .where(FlowTapMember.monitor_id.in_(for_provider))
        .limit(1)
    ):
        raise errors.FlowTapConflict(
            reason="A member of the monitor is the source of a contract, so the "
            "monitor cannot be a provider contract's destination."
        )
    roles = set()
    for *ports, monitor_id, provider in session.execute(_MEMBERS, among(watches.rows)):
        for port_id in filter(None, ports):
            roles.add(Role(port_id, provider=False))
            if provider or monitor_id in for_provider:
                roles.add(Role(port_id, provider=True))
    for row in rows:
        if Role(row.dst_port_id or "", provider=False) in roles:
            raise errors.FlowTapConflict(
                reason=f"Port {row.dst_port_id} belongs to a monitor's member. Name "
                "the monitor in monitor_id instead."
            )
    return roles


def _tag(
    session: Session, rows: Sequence[FlowTap], requests: Sequence[Request]
) -> None:
    tags = [
        {"standard_attr_id": row.standard_attr_id, "tag": tag}
        for row, request in zip(rows, requests, strict=True)
        for tag in request["tags"]
    ]
    if not tags:
        return
    try:
        session.execute(sa.insert(Tag.__table__), tags)
    except db_exc.DBDuplicateEntry:
        # Only the database knows which strings its collation takes for the same.
        raise errors.FlowTapInvalid(
            attribute="tags",
            reason="two of them differ too little for the database to tell apart.",
        ) from None


def _views(context: Any, ids: list[str], *, fill: bool) -> list[View]:
    """Whoever has just written the rules gets them back as they were written."""
    context.session.expire_all()
    found = {each.id: each for each in objects.load(context, ids)}
    return objects.views(context.session, [found[id] for id in ids], fill=fill)
