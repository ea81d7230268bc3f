"""The requests that every collection of the API answers alike."""

import contextlib
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from openstack import exceptions
from openstack.connection import Connection

from flowtap.client.resources import Resource

EXTENSION = "flowtap"

_R = TypeVar("_R", bound=Resource)


class ExtensionMissing(exceptions.SDKException):
    def __init__(self) -> None:
        super().__init__(
            f"This cloud's network service has no '{EXTENSION}' extension. Its "
            "operator must install networking-flowtap and add 'flowtap' to "
            "service_plugins in neutron.conf."
        )


def id_of(resource: Resource | str) -> str:
    return resource if isinstance(resource, str) else str(resource.id)


def request_json(connection: Connection, method: str, path: str, **request: Any) -> Any:
    """Send a request to a route that is no resource, and return the answer's JSON."""
    network: Any = connection.network
    response = network.request(path, method, **request)
    exceptions.raise_from_response(response)
    return response.json() if response.content else None


class Collection(Generic[_R]):
    """``parents`` are the ids in the path of a sub-resource."""

    def __init__(self, connection: Connection, kind: type[_R], **parents: str) -> None:
        self._connection = connection
        self._network: Any = connection.network
        self._kind = kind
        self._parents = parents

    def create(self, attrs: Mapping[str, Any]) -> _R:
        with self.extension_required():
            return self._new(**attrs).create(self._network)

    def create_many(self, data: Iterable[Mapping[str, Any]]) -> list[_R]:
        if not (bodies := list(data)):
            return []
        with self.extension_required():
            return list(self._kind.bulk_create(self._network, bodies))

    def each(self, filters: Mapping[str, Any]) -> Iterator[_R]:
        # The SDK drops an unknown or empty filter, which would list everything.
        self._kind._query_mapping._validate(dict(filters))
        if any(value in ([], (), set()) for value in filters.values()):
            return
        query: dict[str, Any] = {**filters, **self._parents}
        with self.extension_required():
            yield from self._kind.list(self._network, **query)

    def get(self, which: _R | str) -> _R:
        with self.extension_required():
            return self._new(id=id_of(which)).fetch(self._network)

    def find(self, name_or_id: str) -> _R:
        noun = self._kind.noun
        if not name_or_id:
            raise exceptions.NotFoundException(f"The {noun}'s name or ID is empty")
        # Not fetched by path, where a name with a slash or a dot means something else.
        found = list(self.each({"id": name_or_id})) or list(
            self.each({"name": name_or_id})
        )
        if not found:
            raise exceptions.NotFoundException(
                f"No {noun} has the name or ID '{name_or_id}'"
            )
        if len(found) > 1:
            raise exceptions.DuplicateResource(
                f"{len(found)} {self._kind.plural} are named '{name_or_id}'; use an "
                f"ID, such as {found[0].id} or {found[1].id}"
            )
        return found[0]

    def find_own_first(self, name_or_id: str, project_id: str | None = None) -> _R:
        """As `find`, but of several with a name, this project's or the caller's."""
        try:
            return self.find(name_or_id)
        except exceptions.DuplicateResource:
            project_id = project_id or self._connection.current_project_id
            own = list(self.each({"name": name_or_id, "project_id": project_id}))
            if len(own) != 1:
                raise
            return own[0]

    def update(
        self, which: _R | str, attrs: Mapping[str, Any], if_revision: int | None = None
    ) -> _R:
        if not attrs:
            return self.get(which)
        if if_revision is not None:
            attrs = {**attrs, "if_match": f"revision_number={if_revision}"}
        with self.extension_required():
            return self._new(id=id_of(which), **attrs).commit(self._network)

    def delete(self, which: _R | str, ignore_missing: bool) -> None:
        try:
            with self.extension_required():
                self._new(id=id_of(which)).delete(self._network)
        except exceptions.NotFoundException:
            if not ignore_missing:
                raise

    def call(self, method: str, which: _R | str, action: str, **request: Any) -> Any:
        """Send a request to a path under one resource, and return the answer's JSON."""
        base = self._kind.base_path % {
            name: urllib.parse.quote(id, safe="") for name, id in self._parents.items()
        }
        path = f"{base}/{urllib.parse.quote(id_of(which), safe='')}/{action}"
        with self.extension_required():
            return request_json(self._connection, method, path, **request)

    def _new(self, **attrs: Any) -> _R:
        # Always a new object: the SDK would not send what a stale copy already shows.
        return self._kind.new(connection=self._connection, **attrs | self._parents)

    @contextlib.contextmanager
    def extension_required(self) -> Iterator[None]:
        """Tell a missing API from a missing contract or port: all are 404."""
        try:
            yield
        except exceptions.NotFoundException:
            if self._network.get(f"/extensions/{EXTENSION}").status_code == 404:
                raise ExtensionMissing from None
            raise
