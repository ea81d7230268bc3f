"""Put the names that the user chose in place of the ids in the cloud's messages."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from django.http import HttpRequest

from flowtap.dashboard import api, failures
from flowtap.dashboard.ports import Ports
from flowtap.model.ids import UUID
from flowtap.model.limits import IDS_IN_A_QUERY

_ID = re.compile(rf"\b{UUID}\b")
# So that a page of long messages costs a bounded number of calls.
_MOST_IDS = 2 * IDS_IN_A_QUERY


class Mentions:
    """What some messages mention, fetched together. An unknown id stays as it is."""

    def __init__(self, request: HttpRequest, messages: Iterable[str | None]) -> None:
        ids = dict.fromkeys(id for text in messages for id in _ID.findall(text or ""))
        wanted = list(ids)[:_MOST_IDS]
        self._names: dict[str, str] = {}
        # A message with ids is better than none.
        with contextlib.suppress(*api.FAILURES):
            for start in range(0, len(wanted), IDS_IN_A_QUERY):
                some = wanted[start : start + IDS_IN_A_QUERY]
                self._names.update(_names(request, some))

    def named(self, message: str | None) -> str:
        return _ID.sub(lambda id: self._names.get(id[0], id[0]), message or "")


def named(request: HttpRequest, message: str | None) -> str:
    return Mentions(request, [message]).named(message)


def explain(request: HttpRequest, error: Exception) -> str:
    return named(request, failures.explain(error))


def _names(request: HttpRequest, ids: list[str]) -> Iterator[tuple[str, str]]:
    ports = Ports.among(request, ids, request.user.project_id)
    yield from ((id, ports.label(id)) for id in ids if id in ports)
    unknown = {id for id in ids if id not in ports}
    client = api.client(request)
    lists: list[Any] = [client.monitors, client.flowtaps, client.policies]
    for each in lists:
        for found in list(each(id=sorted(unknown), fields=["id", "name"])):
            unknown.discard(found.id)
            if found.name:
                yield found.id, f'"{found.name}"'
