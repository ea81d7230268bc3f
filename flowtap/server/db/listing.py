"""How the rows of a table are found, listed and deleted."""

import datetime
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from neutron_lib import context as n_context
from neutron_lib.db import api as db_api
from neutron_lib.db import model_query
from oslo_db.sqlalchemy.utils import paginate_query
from oslo_utils import uuidutils
from sqlalchemy.orm import Session

View = dict[str, Any]

#: Rows that one transaction of a sweep deletes.
DELETED_AT_ONCE = 1000


def find(context: Any, model: Any, id: str, missing: Callable[..., Exception]) -> Any:
    """The row, if the caller may see it. ``missing`` is called with the ``id``."""
    row = None
    if uuidutils.is_uuid_like(id):
        query = model_query.query_with_hooks(context, model)
        row = query.filter(model.id == id).one_or_none()
    if row is None:
        raise missing(id=id)
    return row


def page(
    context: Any,
    model: Any,
    filters: Mapping[str, list[Any]],
    conditions: Iterable[Any],
    order: Mapping[str, bool],
    limit: int | None,
    after: Any,
    page_reverse: bool,
) -> list[Any]:
    """The rows that the caller may see. Any one of a filter's values will do."""
    backwards = bool(limit and page_reverse)
    query = model_query.get_collection_query(context, model, dict(filters))
    if times := filters.get("seen_since"):
        query = query.filter(model.last_seen >= min(times))
    rows: list[Any] = paginate_query(
        query.order_by(None).filter(*conditions),
        model,
        limit,
        list(order),
        marker=after,
        sort_dirs=["asc" if up != backwards else "desc" for up in order.values()],
    ).all()
    return rows[::-1] if backwards else rows


def view(row: Any, shown: Sequence[str], fields: list[str] | None) -> View:
    names = [name for name in shown if name in fields] if fields else shown
    return {
        name: moment(value) if isinstance(value, datetime.datetime) else value
        for name in names
        for value in [getattr(row, name)]
    }


def moment(value: datetime.datetime) -> str:
    """As the API shows it. The database has UTC, with no zone."""
    return value.isoformat(timespec="seconds")[:19] + "Z"


def delete_selected(session: Session, model: Any, ids: Any) -> int:
    """By primary key, which locks no gaps. ``ids`` is a query."""
    if found := session.scalars(ids).all():
        session.execute(sa.delete(model).where(model.id.in_(found)))
    return len(found)


def delete_all(model: Any, ids: Any) -> None:
    """The same, in transactions of their own."""
    while _delete_some(model, ids.limit(DELETED_AT_ONCE)) == DELETED_AT_ONCE:
        pass


@db_api.retry_db_errors
def _delete_some(model: Any, ids: Any) -> int:
    with db_api.CONTEXT_WRITER.using(n_context.get_admin_context()) as session:
        return delete_selected(session, model, ids)
