"""The FlowTap API, over an openstacksdk connection."""

import contextlib
import time
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from openstack import exceptions
from openstack.connection import Connection

from flowtap.client.resources import FlowTap, FlowTapPolicy
from flowtap.model.contract import Status

EXTENSION = "flowtap"

# uWSGI's default allows a request 4 KiB, and an id in a query takes 40 bytes.
_IDS_IN_A_QUERY = 50
# An agent may report an error that its next pass mends.
_ERROR_GRACE_SECONDS = 3.0
_CONTRACTS_IN_A_MESSAGE = 10
_POLICY_STATE = ["id", "name", "status", "status_detail", "uncovered"]

_R = TypeVar("_R", FlowTap, FlowTapPolicy)


class ExtensionMissing(exceptions.SDKException):
    def __init__(self) -> None:
        super().__init__(
            f"This cloud's network service has no '{EXTENSION}' extension. Its "
            "operator must install networking-flowtap and add 'flowtap' to "
            "service_plugins in neutron.conf."
        )


class Client:
    """Methods take a resource or its id, and raise openstacksdk's exceptions."""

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
        return self._list(FlowTap, filters)

    def get_flowtap(self, flowtap: FlowTap | str) -> FlowTap:
        with self._extension_required():
            return self._handle(flowtap).fetch(self._network)

    def find_flowtap(self, name_or_id: str) -> FlowTap:
        """Raises ``NotFoundException`` or ``DuplicateResource``."""
        return self._find(FlowTap, "flowtap", name_or_id)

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

    def create_policy(self, **attrs: Any) -> FlowTapPolicy:
        with self._extension_required():
            policy = FlowTapPolicy.new(connection=self.connection, **attrs)
            return policy.create(self._network)

    def policies(self, **filters: Any) -> Iterator[FlowTapPolicy]:
        """As `flowtaps`. Give ``fields`` to leave out the texts."""
        return self._list(FlowTapPolicy, filters)

    def get_policy(self, policy: FlowTapPolicy | str) -> FlowTapPolicy:
        with self._extension_required():
            return self._policy_handle(policy).fetch(self._network)

    def find_policy(self, name_or_id: str) -> FlowTapPolicy:
        """Raises ``NotFoundException`` or ``DuplicateResource``."""
        try:
            return self._find(FlowTapPolicy, "policy", name_or_id)
        except exceptions.DuplicateResource:
            # An admin sees every project's, and a name is unique only within one.
            own = self.connection.current_project_id
            for policy in self.policies(name=name_or_id, project_id=own):
                return policy
            raise

    def update_policy(
        self,
        policy: FlowTapPolicy | str,
        *,
        if_revision: int | None = None,
        **attrs: Any,
    ) -> FlowTapPolicy:
        """With ``if_revision``, fail if another change has come in between."""
        if not attrs:
            return self.get_policy(policy)
        if if_revision is not None:
            attrs["if_match"] = f"revision_number={if_revision}"
        with self._extension_required():
            return self._policy_handle(policy, **attrs).commit(self._network)

    def delete_policy(
        self, policy: FlowTapPolicy | str, ignore_missing: bool = True
    ) -> None:
        """Deletes its contracts too."""
        try:
            with self._extension_required():
                self._policy_handle(policy).delete(self._network)
        except exceptions.NotFoundException:
            if not ignore_missing:
                raise

    def wait_for_policy(
        self, policy: FlowTapPolicy | str, timeout: float = 60
    ) -> FlowTapPolicy:
        """Return the policy once it is ``ACTIVE``.

        Raises ``ResourceFailure`` if it is deleted, or stays ``DEGRADED`` or in
        ``ERROR``, and ``ResourceTimeout`` for any other status.
        """
        deadline = time.monotonic() + timeout
        give_up = deadline
        pause = 0.1
        while True:
            current = next(self.policies(id=_id(policy), fields=_POLICY_STATE), None)
            if current is None:
                raise exceptions.ResourceFailure(
                    f"policy {_id(policy)} no longer exists"
                )
            if current.status == "ACTIVE":
                return self.get_policy(policy)
            now = time.monotonic()
            failed = current.status in ("DEGRADED", "ERROR")
            give_up = min(give_up, now + _ERROR_GRACE_SECONDS) if failed else deadline
            if now >= give_up:
                if failed:
                    raise exceptions.ResourceFailure(_describe_policy(current))
                raise exceptions.ResourceTimeout(
                    f"After {timeout:g} s, {_describe_policy(current)}"
                )
            time.sleep(min(pause, give_up - now))
            pause = min(pause * 1.5, 2.0)

    def report_policy_status(
        self,
        policy: FlowTapPolicy | str,
        revision_number: int,
        status: str,
        status_detail: str = "",
        uncovered: Iterable[Mapping[str, str]] = (),
    ) -> None:
        """For ``ftc serve``. Raises ``ConflictException`` for an outdated revision."""
        report = {
            "revision_number": revision_number,
            "status": status,
            "status_detail": status_detail,
            "uncovered": list(uncovered),
        }
        id = urllib.parse.quote(_id(policy), safe="")
        path = f"{FlowTapPolicy.base_path}/{id}/report_policy_status"
        exceptions.raise_from_response(self._network.put(path, json={"report": report}))

    def _list(self, kind: type[_R], filters: dict[str, Any]) -> Iterator[_R]:
        # The SDK drops an unknown or empty filter, which would list everything.
        kind._query_mapping._validate(filters, base_path=kind.base_path)
        if any(value in ([], (), set()) for value in filters.values()):
            return
        with self._extension_required():
            yield from kind.list(self._network, **filters)

    def _find(self, kind: type[_R], noun: str, name_or_id: str) -> _R:
        if not name_or_id:
            raise exceptions.NotFoundException(f"The {noun}'s name or ID is empty")
        # Not fetched by path, where a name with a slash or a dot means something else.
        found = list(self._list(kind, {"id": name_or_id})) or list(
            self._list(kind, {"name": name_or_id})
        )
        if not found:
            raise exceptions.NotFoundException(
                f"No {noun} has the name or ID '{name_or_id}'"
            )
        if len(found) > 1:
            raise exceptions.DuplicateResource(
                f"{len(found)} {kind.resources_key} are named '{name_or_id}'; use an "
                f"ID, such as {found[0].id} or {found[1].id}"
            )
        return found[0]

    def _policy_handle(
        self, policy: FlowTapPolicy | str, **attrs: Any
    ) -> FlowTapPolicy:
        return FlowTapPolicy.new(connection=self.connection, id=_id(policy), **attrs)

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


def _id(resource: FlowTap | FlowTapPolicy | str) -> str:
    return resource if isinstance(resource, str) else str(resource.id)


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


def _describe_policy(policy: FlowTapPolicy) -> str:
    name = f"{policy.name} ({policy.id})" if policy.name else policy.id
    lines = [f"policy {name} is {policy.status}: {policy.status_detail}"]
    for port in policy.uncovered[:_CONTRACTS_IN_A_MESSAGE]:
        lines.append(f"port {port['port_id']}: {port['reason']}")
    return "\n".join(lines)
