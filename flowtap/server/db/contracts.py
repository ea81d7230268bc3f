"""Create, update and delete contracts, each in one transaction."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from neutron.db.models.tag import Tag
from neutron_lib.db import api as db_api
from oslo_db import exception as db_exc
from oslo_utils import uuidutils
from sqlalchemy.orm import Session

from flowtap.model import flow, selection, sync
from flowtap.model.contract import Terms
from flowtap.server import errors
from flowtap.server.core import admission
from flowtap.server.core.watch import Contract
from flowtap.server.db import objects
from flowtap.server.db.models import FlowTap
from flowtap.server.db.numbers import Numbers
from flowtap.server.db.watches import News, Watches, contract_of, terms_of

Request = Mapping[str, Any]
View = dict[str, Any]

_PLAIN_ATTRIBUTES = ("name", "description", "dst_port_id", "admin_state_up")


@db_api.retry_if_session_inactive()
def create(context: Any, requests: Sequence[Request]) -> tuple[list[View], News]:
    asked = [_columns(Terms(), request) for request in requests]
    port_ids = {r[end] for r in requests for end in ("src_port_id", "dst_port_id")}
    with db_api.CONTEXT_WRITER.using(context) as session:
        numbers = Numbers(session)
        watches = Watches(context, port_ids)
        rows = []
        for request, columns in zip(requests, asked, strict=True):
            project = request["project_id"]
            source = admission.usable_port(
                watches.world,
                "src_port_id",
                request["src_port_id"],
                None if columns["provider"] else project,
            )
            destination = admission.usable_port(
                watches.world, "dst_port_id", request["dst_port_id"], project
            )
            row = FlowTap(  # type: ignore[no-untyped-call]
                id=uuidutils.generate_uuid(),
                number=numbers.take("contracts"),
                project_id=project,
                src_port_id=source.id,
                owner=request["owner"],
                **columns,
            )
            admission.check_pair(terms_of(row), source, destination)
            rows.append(row)
        _admit(session, watches, numbers, rows)
        session.add_all(rows)
        session.flush()
        _tag(session, rows, requests)
        news = watches.store()
        return _views(context, [str(row.id) for row in rows]), news


@db_api.retry_if_session_inactive()
def update(context: Any, id: str, request: Request) -> tuple[View, News]:
    seen = objects.FlowTap.find(context, id)
    _columns(terms_of(seen), request)  # Does the slow counting outside the locks.
    port_ids = {seen.src_port_id, request.get("dst_port_id", seen.dst_port_id)}
    with db_api.CONTEXT_WRITER.using(context) as session:
        numbers = Numbers(session)
        watches = Watches(context, port_ids)
        row = objects.FlowTap.find(context, id).db_obj
        source = watches.world.ports.get(row.src_port_id)
        if source is None:
            raise errors.FlowTapNotFound(id=id)
        old = contract_of(row)
        row.update(_columns(old.terms, request))
        new = contract_of(row)
        if new.dst_port_id not in port_ids:
            raise db_exc.RetryRequest(LookupError("the destination has changed"))

        # Only what changes is judged, so a broken contract can still be edited.
        moved = new.dst_port_id != old.dst_port_id
        if moved:
            admission.usable_port(
                watches.world, "dst_port_id", new.dst_port_id, row.project_id
            )
        destination = watches.world.ports.get(new.dst_port_id)
        manner = [(c.terms.action, c.terms.delivery) for c in (old, new)]
        if destination and (moved or manner[0] != manner[1]):
            admission.check_pair(new.terms, source, destination)
        _admit(session, watches, numbers, [row])
        news = watches.store()
        return _views(context, [row.id])[0], news


@db_api.retry_if_session_inactive()
def delete(context: Any, id: str) -> News:
    port_id = objects.FlowTap.find(context, id).src_port_id
    with db_api.CONTEXT_WRITER.using(context) as session:
        watches = Watches(context, [port_id])
        row = objects.FlowTap.find(context, id).db_obj
        watch = watches.current[port_id]
        others = tuple(c for c in watch.contracts if c.id != row.id)
        watches.current[port_id] = replace(watch, contracts=others)
        session.delete(row)
        session.flush()
        return watches.store()


def _columns(old: Terms, request: Request) -> dict[str, Any]:
    terms = admission.amend(old, request)
    plain = {name: request[name] for name in _PLAIN_ATTRIBUTES if name in request}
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
        (port_id, contract.terms.provider)
        for port_id, watch in watches.current.items()
        for contract in watch.contracts
    }
    query = sa.select(FlowTap.dst_port_id, FlowTap.provider).where(
        FlowTap.dst_port_id.in_({row.src_port_id for row in rows})
    )
    destinations = {(id, kind) for id, kind in session.execute(query.distinct())}
    added: dict[str, list[Contract]] = {}
    for row in rows:
        contract = contract_of(row)
        admission.check_roles(row.src_port_id, contract, sources, destinations)
        sources.add((row.src_port_id, row.provider))
        destinations.add((row.dst_port_id, row.provider))
        added.setdefault(row.src_port_id, []).append(contract)

    for port_id, contracts in added.items():
        watch = watches.current[port_id]
        every = (*(c for c in watch.contracts if c.id not in ids), *contracts)
        for provider in {contract.terms.provider for contract in contracts}:
            alike = [c for c in every if c.terms.provider == provider]
            admission.check_siblings(port_id, alike)
        watch = replace(watch, contracts=every)
        watches.current[port_id] = numbers.connect(watch, watches.rows)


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


def _views(context: Any, ids: list[str]) -> list[View]:
    context.session.expire_all()
    found = objects.FlowTap.get_objects(context.elevated(), id=ids)
    views = {contract.id: contract.view() for contract in found}
    return [views[id] for id in ids]
