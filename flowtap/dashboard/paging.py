"""Fetch part of a collection: a page from a marker, or what a page refers to."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from openstack import exceptions

from flowtap.model.ids import as_uuid
from flowtap.model.limits import IDS_IN_A_QUERY


@dataclasses.dataclass(frozen=True)
class Page:
    items: list[Any] = dataclasses.field(default_factory=list)
    has_before: bool = False
    has_after: bool = False


def fetch(
    each: Callable[..., Iterator[Any]],
    order: Mapping[str, bool],
    size: int,
    after: str | None = None,
    before: str | None = None,
) -> Page:
    """``order`` maps sort keys to whether they rise; together they are unique."""

    def take(forwards: bool, **marker: str) -> tuple[list[Any], bool]:
        directions = ["asc" if up == forwards else "desc" for up in order.values()]
        found = each(
            sort_key=list(order), sort_dir=directions, limit=size + 1, **marker
        )
        items = list(itertools.islice(found, size + 1))
        return items[:size], len(items) > size

    # Where the marker or all beyond it has gone, the first page is the best answer.
    gone = exceptions.NotFoundException, exceptions.BadRequestException
    with contextlib.suppress(*gone):
        if before:
            items, more = take(False, marker=before)
            if more:
                return Page(items[::-1], True, True)
        elif after:
            items, more = take(True, marker=after)
            if items:
                return Page(items, True, more)
    items, more = take(True)
    return Page(items, False, more)


def among(
    each: Callable[..., Iterator[Any]], ids: Iterable[str | None], **filters: Any
) -> Iterator[Any]:
    """Those with these ids, for their names. What is no id is left out."""
    wanted = sorted({id for id in ids if id and as_uuid(id)})
    for start in range(0, len(wanted), IDS_IN_A_QUERY):
        some = wanted[start : start + IDS_IN_A_QUERY]
        yield from each(id=some, fields=["id", "name"], **filters)
