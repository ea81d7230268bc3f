"""The client's methods for stored policies."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from openstack import exceptions
from openstack.connection import Connection

from flowtap.client import difference
from flowtap.client.calls.collection import Collection, id_of, request_json
from flowtap.client.calls.waiting import NotYet, wait
from flowtap.client.resources import FlowTapPolicy

_STATE = ["id", "name", "status", "status_detail", "uncovered"]
_PORTS_IN_A_MESSAGE = 10


class PolicyCalls:
    connection: Connection

    @property
    def _policies(self) -> Collection[FlowTapPolicy]:
        return Collection(self.connection, FlowTapPolicy)

    def create_policy(self, **attrs: Any) -> FlowTapPolicy:
        return self._policies.create(attrs)

    def policies(self, **filters: Any) -> Iterator[FlowTapPolicy]:
        """As `flowtaps`. Give ``fields`` to leave out the texts."""
        return self._policies.each(filters)

    def get_policy(self, policy: FlowTapPolicy | str) -> FlowTapPolicy:
        return self._policies.get(policy)

    def find_policy(self, name_or_id: str) -> FlowTapPolicy:
        """Raises ``NotFoundException`` or ``DuplicateResource``."""
        return self._policies.find_own_first(name_or_id)

    def update_policy(
        self,
        policy: FlowTapPolicy | str,
        *,
        if_revision: int | None = None,
        **attrs: Any,
    ) -> FlowTapPolicy:
        """With ``if_revision``, fail if another change has come in between."""
        return self._policies.update(policy, attrs, if_revision)

    def delete_policy(
        self, policy: FlowTapPolicy | str, ignore_missing: bool = True
    ) -> None:
        """Deletes its contracts too."""
        self._policies.delete(policy, ignore_missing)

    def policy_history(self, policy: FlowTapPolicy | str) -> list[dict[str, Any]]:
        """Its versions, the oldest first, without their texts."""
        return list(self._policies.call("GET", policy, "history")["versions"])

    def policy_version(
        self, policy: FlowTapPolicy | str, version: int
    ) -> dict[str, Any]:
        """With its ``text``."""
        asked = {"version": version}
        answer = self._policies.call("GET", policy, "history", params=asked)
        return dict(answer["versions"][0])

    def policy_diff(self, policy: FlowTapPolicy | str, version: int) -> str:
        """What that version changed in the text, as a unified diff."""
        new, old = self.policy_version(policy, version)["text"], ""
        if version > 1:
            # The oldest that is kept has none before it.
            with contextlib.suppress(exceptions.NotFoundException):
                old = self.policy_version(policy, version - 1)["text"]
        lines = list(difference.unified(old, new))
        names = [f"--- version {version - 1}", f"+++ version {version}"]
        return "\n".join(names + lines) if lines else ""

    def roll_back_policy(
        self, policy: FlowTapPolicy | str, version: int | None = None
    ) -> FlowTapPolicy:
        """Give it the text and mode of a version, by default of the one before."""
        now = self.get_policy(policy)
        if version is None:
            if not (earlier := self.policy_history(now)[:-1]):
                raise exceptions.NotFoundException(
                    f"{now.label} has no earlier version"
                )
            version = earlier[-1]["version"]
        old = self.policy_version(now, version)
        return self.update_policy(
            now, if_revision=now.revision_number, text=old["text"], mode=old["mode"]
        )

    def wait_for_policy(
        self, policy: FlowTapPolicy | str, timeout: float = 60
    ) -> FlowTapPolicy:
        """Return the policy once it is ``ACTIVE``.

        Raises ``ResourceFailure`` if it is deleted, or stays ``DEGRADED`` or in
        ``ERROR``, and ``ResourceTimeout`` for any other status.
        """
        id = id_of(policy)

        def poll() -> FlowTapPolicy:
            current = next(self.policies(id=id, fields=_STATE), None)
            if current is None:
                raise exceptions.ResourceFailure(f"policy {id} no longer exists")
            if current.status != "ACTIVE":
                failed = current.status in ("DEGRADED", "ERROR")
                raise NotYet(_describe(current), [id] if failed else [])
            return self.get_policy(id)

        return wait(poll, timeout)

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
        self._policies.call(
            "PUT", policy, "report_policy_status", json={"report": report}
        )

    def policy_marks(self) -> dict[str, str]:
        """For ``ftc serve``: say that it lives, and learn whose inputs have changed."""
        return dict(self._service("PUT", json={})["marks"])

    def policy_inputs(self, project_id: str) -> dict[str, Any]:
        """For ``ftc serve``: what shows a project's changes, and its held ports."""
        return dict(self._service("GET", params={"project_id": project_id}))

    def policy_stamps(
        self, project_id: str, buckets: Mapping[str, Iterable[str]]
    ) -> dict[str, Any]:
        """For ``ftc serve``: what makes up those sums of `policy_inputs`."""
        asked = {kind: ",".join(names) for kind, names in buckets.items()}
        return dict(self._service("GET", params={"project_id": project_id, **asked}))

    def report_judged_ports(self, ports: Mapping[str, str]) -> None:
        """For ``ftc serve``: release the ports that `policy_inputs` gave."""
        self._service("POST", json={"judged": dict(ports)})

    def _service(self, method: str, **request: Any) -> Any:
        path = "/flowtap-policy-service"
        return request_json(self.connection, method, path, **request)


def _describe(policy: FlowTapPolicy) -> str:
    lines = [f"{policy.label} is {policy.status}: {policy.status_detail}"]
    for port in policy.uncovered[:_PORTS_IN_A_MESSAGE]:
        lines.append(f"port {port['port_id']}: {port['reason']}")
    return "\n".join(lines)
