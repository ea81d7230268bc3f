"""A project's ports, and its policies' contracts and books, fetched as they change."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from flowtap.client.api import Client
from flowtap.model.limits import BUCKET_CHARACTERS, IDS_IN_A_QUERY
from ftc.cloud import books, contracts, neutron
from ftc.cloud.listing import Item
from ftc.cloud.session import failing_as
from ftc.compile.books import StoredBook
from ftc.compile.contract import Stored
from ftc.placement import slices
from ftc.scope import Scope

#: By id, as `flowtap.server.policies.stamps` gives them.
_Rows = Mapping[str, list[Any]]


class News(NamedTuple):
    ports: set[str]
    #: The ports whose contracts have changed.
    sources: set[str]
    #: Whether anything else that a policy can read has.
    others: bool
    #: The ports that are held, each with its device.
    unjudged: dict[str, str]


class _Stamps:
    def __init__(self) -> None:
        self._buckets: dict[str, dict[str, list[Any]]] = defaultdict(dict)
        self._sums: dict[str, int] = {}

    def __len__(self) -> int:
        return sum(map(len, self._buckets.values()))

    def stale(self, sums: Mapping[str, int]) -> set[str]:
        return {bucket for bucket, _ in sums.items() ^ self._sums.items()}

    def within(self, buckets: Iterable[str]) -> _Rows:
        return {id: row for b in buckets for id, row in self._buckets[b].items()}

    def replace(self, buckets: Iterable[str], rows: _Rows) -> None:
        for bucket in buckets:
            self._buckets[bucket] = {}
            self._sums.pop(bucket, None)
        for id, row in rows.items():
            bucket = id[:BUCKET_CHARACTERS]
            self._buckets[bucket][id] = row
            self._sums[bucket] = self._sums.get(bucket, 0) + row[0]


class Mirror:
    def __init__(self, client: Client, project_id: str) -> None:
        self._client, self._project_id = client, project_id
        self._scope = Scope(project_id)
        self._stamps = {"ports": _Stamps(), "contracts": _Stamps()}
        self._mark = ""
        self._contracts: dict[str, Stored] = {}
        self._by_source: dict[str, set[str]] = defaultdict(set)
        self._revisions: dict[str, int] = {}
        self._books: dict[str, tuple[int, StoredBook]] = {}
        #: Those that were fetched longest ago come first.
        self.ports: dict[str, Item] = {}
        self.running: set[str] = set()

    def refresh(self, *, doubting: bool) -> News:
        """Nothing changes here if it raises `CloudError`.

        ``doubting`` fetches some ports again, lest one have changed with no revision.
        """
        with failing_as("ask what has changed"):
            # The held ports are read first, so the facts have them as they are bound.
            inputs = self._client.policy_inputs(self._project_id)
            stale = {k: s.stale(inputs["sums"][k]) for k, s in self._stamps.items()}
            new: Mapping[str, _Rows] = {kind: {} for kind in stale}
            if any(stale.values()):
                new = self._client.policy_stamps(self._project_id, stale)
        old = {kind: self._stamps[kind].within(stale[kind]) for kind in stale}
        revised = {kind: _revised(old[kind], new[kind]) for kind in stale}
        if doubting:
            revised["ports"].update(itertools.islice(self.ports, IDS_IN_A_QUERY))
        with failing_as("read the ports"):
            ports = self._fetch("ports", revised["ports"], self._list_ports)
        found = self._fetch("contracts", revised["contracts"], self._list_contracts)

        for kind, stamps in self._stamps.items():
            stamps.replace(stale[kind], new[kind])
        changed = revised["ports"] | (old["ports"].keys() - new["ports"].keys())
        for id in sorted(changed):
            self._put_port(id, ports.get(id))
        sources: set[str] = set()
        for id in {*old["contracts"], *new["contracts"]}:
            if (row := new["contracts"].get(id)) != old["contracts"].get(id):
                known = found if id in revised["contracts"] else self._contracts
                sources.update(self._put_contract(id, known.get(id), row))
        others, self._mark = inputs["mark"] != self._mark, inputs["mark"]
        self._revisions = inputs["books"]
        return News(changed, sources, others, inputs["unjudged"])

    def _fetch(
        self,
        kind: str,
        ids: Collection[str],
        listed: Callable[..., Iterable[tuple[str, Any]]],
    ) -> dict[str, Any]:
        if len(ids) > max(IDS_IN_A_QUERY, len(self._stamps[kind]) // 2):
            return dict(listed())
        wanted = sorted(ids)
        found: dict[str, Any] = {}
        for at in range(0, len(wanted), IDS_IN_A_QUERY):
            found |= dict(listed(id=wanted[at : at + IDS_IN_A_QUERY]))
        return found

    def _list_ports(self, **query: Any) -> Iterator[tuple[str, Item]]:
        ports = neutron.ports(self._client.connection, self._scope, **query)
        return ((port["id"], port) for port in ports)

    def _list_contracts(self, **query: Any) -> Iterator[tuple[str, Stored]]:
        found = contracts.listed(self._client, self._scope, **query)
        return ((stored.id, stored) for stored in found)

    def _put_port(self, id: str, port: Item | None) -> None:
        self.running.discard(id)
        self.ports.pop(id, None)
        if port:
            self.ports[id] = port
            if port["status"] == "ACTIVE":
                self.running.add(id)

    def _put_contract(
        self, id: str, stored: Stored | None, row: list[Any] | None
    ) -> Iterator[str]:
        """Yields its source."""
        if old := self._contracts.pop(id, None):
            source = old.contract.src_port_id
            self._by_source[source].remove(id)
            if not self._by_source[source]:
                del self._by_source[source]
            yield source
        if stored and row:
            # The stamp's status, or one that changed and changed back would be missed.
            stored = dataclasses.replace(stored, status=row[2], status_detail=row[3])
            self._contracts[id] = stored
            self._by_source[stored.contract.src_port_id].add(id)
            yield stored.contract.src_port_id

    def owned(self, owner: str, sources: Iterable[str] | None = None) -> list[Stored]:
        """As `ftc.cloud.contracts.owned`."""
        ids: Iterable[str] = self._contracts
        if sources is not None:
            ids = (id for source in sources for id in self._by_source.get(source, ()))
        found = map(self._contracts.__getitem__, ids)
        return slices.fold(each for each in found if each.contract.owner == owner)

    def book(self, owner: str, *, afresh: bool = False) -> StoredBook | None:
        revision = self._revisions.get(owner)
        known = self._books.pop(owner, None)
        if revision is None:
            return None
        if afresh or known is None or known[0] != revision:
            found = books.owned(self._client, self._scope, [owner])
            if not found:
                return None
            known = revision, found[0]
        self._books[owner] = known
        return known[1]

    def amend(self, book: StoredBook, sets: Mapping[str, tuple[str, ...]]) -> None:
        """Write these sets, and remember them so as not to read the book again."""
        with failing_as("write the address book"):
            revision = self._client.update_address_book(book.id, sets).revision
        self._books[book.owner] = revision, book._replace(sets={**book.sets, **sets})


def _revised(old: _Rows, new: _Rows) -> set[str]:
    return {id for id, row in new.items() if id not in old or old[id][1] != row[1]}
