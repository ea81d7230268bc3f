"""The FlowTap API, over an openstacksdk connection."""

import contextlib
import time
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from openstack import exceptions
from openstack.connection import Connection

from flowtap.client.resources import FlowTap
from flowtap.model.contract import Status

EXTENSION = "flowtap"

# uWSGI's default allows a request 4 KiB, and an id in a query takes 40 bytes.
_IDS_IN_A_QUERY = 50
# An agent may report an error that its next pass mends.
_ERROR_GRACE_SECONDS = 3.0
_CONTRACTS_IN_A_MESSAGE = 10


class ExtensionMissing(exceptions.SDKException):
    def __init__(self) -> None:
        super().__init__(
            f"This cloud's network service has no '{EXTENSION}' extension. Its "
            "operator must install networking-flowtap and add 'flowtap' to "
            "service_plugins in neutron.conf."
        )


class Client:
    """Methods take a contract or its id, and raise openstacksdk's exceptions."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    @property
    def _network(self) -> Any:
        return self.connection.network

    def create_flowtap(self, **attrs: Any) -> FlowTap:
        with self._extension_required():
            flowtap = FlowTap.new(connection=self.connection, **attrs)
            return flowtap.create(self._network)

    def create_flowtaps(self, data: Iterable[Mapping[str, Any]]) -> list[FlowTap]:
        """Create all of the contracts or none, in one request."""
        if not (bodies := list(data)):
            return []
        with self._extension_required():
            return list(FlowTap.bulk_create(self._network, bodies))

    def flowtaps(self, **filters: Any) -> Iterator[FlowTap]:
        """All pages. A filter's value may be a list, of which any one must hold."""
        # The SDK drops an unknown or empty filter, which would list every contract.
        FlowTap._query_mapping._validate(filters, base_path=FlowTap.base_path)
        if any(value in ([], (), set()) for value in filters.values()):
            return
        with self._extension_required():
            yield from FlowTap.list(self._network, **filters)

    def get_flowtap(self, flowtap: FlowTap | str) -> FlowTap:
        with self._extension_required():
            return self._handle(flowtap).fetch(self._network)

    def find_flowtap(self, name_or_id: str) -> FlowTap:
        """Raises ``NotFoundException`` or ``DuplicateResource``."""
        if not name_or_id:
            raise exceptions.NotFoundException("The contract's name or ID is empty")
        # Not fetched by path, where a name with a slash or a dot means something else.
        found = list(self.flowtaps(id=name_or_id)) or list(
            self.flowtaps(name=name_or_id)
        )
        if not found:
            raise exceptions.NotFoundException(
                f"No flowtap has the name or ID '{name_or_id}'"
            )
        if len(found) > 1:
            raise exceptions.DuplicateResource(
                f"{len(found)} flowtaps are named '{name_or_id}'; use an ID, "
                f"such as {found[0].id} or {found[1].id}"
            )
        return found[0]

    def update_flowtap(
        self, flowtap: FlowTap | str, *, if_revision: int | None = None, **attrs: Any
    ) -> FlowTap:
        """With ``if_revision``, fail if another change has come in between."""
        if not attrs:
            return self.get_flowtap(flowtap)
        if if_revision is not None:
            attrs["if_match"] = f"revision_number={if_revision}"
        with self._extension_required():
            return self._handle(flowtap, **attrs).commit(self._network)

    def delete_flowtap(
        self, flowtap: FlowTap | str, ignore_missing: bool = True
    ) -> None:
        try:
            with self._extension_required():
                self._handle(flowtap).delete(self._network)
        except exceptions.NotFoundException:
            if not ignore_missing:
                raise

    def set_tags(self, flowtap: FlowTap | str, tags: Iterable[str]) -> None:
        """Replace the contract's tags."""
        with self._extension_required():
            self._handle(flowtap).set_tags(self._network, sorted(set(tags)))

    def flowtap_stats(self, flowtap: FlowTap | str) -> dict[str, Any]:
        """The counters of ``ingress`` and ``egress``, as the API gives them."""
        path = f"{FlowTap.base_path}/{urllib.parse.quote(_id(flowtap), safe='')}/stats"
        with self._extension_required():
            response = self._network.get(path)
            exceptions.raise_from_response(response)
        return dict(response.json()["stats"])

    def wait_for_flowtaps(
        self, flowtaps: Iterable[FlowTap | str], timeout: float = 60
    ) -> list[FlowTap]:
        """Return the contracts once each is ``ACTIVE``, or ``DOWN`` if disabled.

        Raises ``ResourceFailure`` if one is deleted or stays in ``ERROR``, and
        ``ResourceTimeout`` for any other status, ``DOWN`` included, which can pass.
        """
        watched = list(flowtaps)
        deadline = time.monotonic() + timeout
        failing_since: dict[str, float] = {}
        pause = 0.1
        while True:
            current = self._poll(watched)
            watched = list(current)
            waiting = [flowtap for flowtap in current if not _settled(flowtap)]
            if not waiting:
                return current
            now = time.monotonic()
            failed = [flowtap for flowtap in waiting if flowtap.status == Status.ERROR]
            failing_since = {f.id: failing_since.get(f.id, now) for f in failed}
            if failed and now >= min(
                deadline, min(failing_since.values()) + _ERROR_GRACE_SECONDS
            ):
                raise exceptions.ResourceFailure(_describe(failed))
            if now >= deadline:
                raise exceptions.ResourceTimeout(
                    f"After {timeout:g} s, {_describe(waiting)}"
                )
            time.sleep(min(pause, deadline - now))
            pause = min(pause * 1.5, 2.0)

    def _poll(self, flowtaps: list[FlowTap | str]) -> list[FlowTap]:
        ids = [_id(flowtap) for flowtap in flowtaps]
        filters: dict[str, Any] = {"id": ids}
        if len(ids) > _IDS_IN_A_QUERY:
            filters = {}
            for name in ("project_id", "owner"):
                values = {getattr(flowtap, name, None) for flowtap in flowtaps}
                if len(values) == 1 and all(values):
                    filters[name] = values.pop()
        found = {flowtap.id: flowtap for flowtap in self.flowtaps(**filters)}
        if gone := [each for each in ids if each not in found]:
            raise exceptions.ResourceFailure(f"flowtap {gone[0]} no longer exists")
        return [found[each] for each in ids]

    def _handle(self, flowtap: FlowTap | str, **attrs: Any) -> FlowTap:
        # A new object, as the SDK would not send what a stale copy already shows.
        return FlowTap.new(connection=self.connection, id=_id(flowtap), **attrs)

    @contextlib.contextmanager
    def _extension_required(self) -> Iterator[None]:
        """Tell a missing API from a missing contract or port: all are 404."""
        try:
            yield
        except exceptions.NotFoundException:
            if self._network.get(f"/extensions/{EXTENSION}").status_code == 404:
                raise ExtensionMissing from None
            raise


def _id(flowtap: FlowTap | str) -> str:
    return flowtap if isinstance(flowtap, str) else str(flowtap.id)


def _settled(flowtap: FlowTap) -> bool:
    return bool(
        flowtap.status == (Status.ACTIVE if flowtap.admin_state_up else Status.DOWN)
    )


def _describe(flowtaps: list[FlowTap]) -> str:
    parts = [
        f"flowtap {f'{f.name} ({f.id})' if f.name else f.id} is {f.status}"
        + (f": {f.status_detail}" if f.status_detail else "")
        for f in flowtaps[:_CONTRACTS_IN_A_MESSAGE]
    ]
    if len(flowtaps) > len(parts):
        parts.append(f"and {len(flowtaps) - len(parts)} more")
    return "; ".join(parts)
