"""Contracts as a policy wants them, as the cloud has them, and as neither could."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from flowtap.model.contract import Action, Status, Terms, defaults_for
from flowtap.model.roles import Stage


@dataclass(frozen=True)
class Contract:
    """The fields are the API's attributes, in the form that the API returns.

    Enumerations are plain strings, as a newer server may know more values. With a
    ``monitor_id``, or for one that isolates or blocks, ``dst_port_id`` is empty.
    """

    owner: str
    src_port_id: str
    dst_port_id: str
    flow: str = Terms.flow
    action: str = Terms.action.value
    direction: str = Terms.direction.value
    replies: bool = Terms.replies
    delivery: str = Terms.delivery.value
    order: int = Terms.order
    failure_mode: str = Terms.failure_mode.value
    snaplen: int | None = Terms.snaplen
    max_kbps: int | None = Terms.max_kbps
    exclude: tuple[str, ...] = Terms.exclude
    provider: bool = Terms.provider
    admin_state_up: bool = True
    name: str = ""
    description: str = ""
    monitor_id: str | None = None
    # As `rules_text` gives them, so that a contract can be hashed and compared.
    rules: str | None = None
    offload: bool = Terms.offload

    @property
    def destination(self) -> str:
        return self.monitor_id or self.dst_port_id

    @property
    def address(self) -> dict[str, str]:
        """Its two ends, as the API's attributes."""
        kind = "monitor_id" if self.monitor_id else "dst_port_id"
        ends = {"src_port_id": self.src_port_id, kind: self.destination}
        return {name: id for name, id in ends.items() if id}

    @property
    def link(self) -> tuple[str, str, bool]:
        """The API demands that contracts with one link have one ``stage``."""
        end = self.action if self.is_block else self.destination
        return self.src_port_id, end, self.provider

    @property
    def is_block(self) -> bool:
        return self.action == Action.BLOCK

    @property
    def stage(self) -> Stage:
        return Stage(self.action, self.order)

    @property
    def frames(self) -> tuple[object, ...]:
        """Contracts of one source that are equal in this take the same frames."""
        return (
            *(self.flow, self.exclude, self.direction),
            *(self.replies, self.admin_state_up),
        )

    def attributes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FIELDS}

    def changes_from(self, old: "Contract") -> dict[str, Any]:
        return {
            name: value
            for name, value in self.attributes().items()
            if value != getattr(old, name)
        }

    def options(self) -> dict[str, Any]:
        """The attributes beyond the primitive's four that are not at their default."""
        plain = Contract(
            self.owner,
            self.src_port_id,
            self.dst_port_id,
            self.flow,
            self.action,
            # A monitor sets the delivery of its contracts.
            delivery=self.delivery
            if self.monitor_id
            else default_delivery(self.action),
            monitor_id=self.monitor_id,
        )
        return self.changes_from(plain)


FIELDS = tuple(field.name for field in dataclasses.fields(Contract))


def rules_text(document: object) -> str:
    return json.dumps(document, sort_keys=True, separators=(",", ":"))


def as_json(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Some of a contract's attributes, as the API takes them."""
    plain = {k: list(v) if isinstance(v, tuple) else v for k, v in attributes.items()}
    if attributes.get("rules") is not None:
        plain["rules"] = json.loads(attributes["rules"])
    return plain


def default_delivery(action: str) -> str:
    return str(defaults_for(action)["delivery"])


@dataclass(frozen=True)
class Origin:
    """What ftc notes on a contract, since it keeps no state of its own."""

    # None if its owner was named outright.
    file: str | None = None
    # Of the source of a redirect or an isolation, when the policy last selected it.
    tags: tuple[str, ...] | None = None

    @classmethod
    def of(cls, item: Mapping[str, Any] | None) -> "Origin":
        file, tags = (item or {}).get("file"), (item or {}).get("tags")
        return cls(
            file if isinstance(file, str) else None,
            tuple(map(str, tags)) if isinstance(tags, list) else None,
        )

    def as_json(self) -> dict[str, Any]:
        return as_json({k: v for k, v in vars(self).items() if v is not None})


@dataclass(frozen=True)
class Stored:
    """A contract that exists."""

    id: str
    contract: Contract
    status: str
    status_detail: str = ""
    # Placement's, and no part of what a policy asks for. See ftc.placement.slices.
    member_id: str | None = None
    slices: tuple["Stored", ...] = ()
    # The exclude by which it leaves frames to its slices.
    ceded: str = ""
    project_id: str = dataclasses.field(default="", compare=False)
    revision: int | None = dataclasses.field(default=None, compare=False)
    updated_at: float = dataclasses.field(default=0, compare=False)
    origin: Origin = dataclasses.field(default=Origin(), compare=False)

    @property
    def idle(self) -> bool:
        """Whether it should deliver traffic, and does not."""
        return self.contract.admin_state_up and self.status != Status.ACTIVE

    def as_uncovered(self) -> "Uncovered":
        detail = f": {self.status_detail}" if self.status_detail else ""
        reason = f"contract {self.id} is {self.status}{detail}"
        return Uncovered(self.contract.src_port_id, reason)


ATTRIBUTES = (
    *(name for name in FIELDS if name != "rules"),
    *("rules_as_written", "id", "status", "status_detail", "member_id"),
    *("project_id", "revision_number", "updated_at", "origin"),
)


def stored_of(item: Mapping[str, Any]) -> Stored:
    """From the API's JSON, of which it reads `ATTRIBUTES`."""
    given = {name: item[name] for name in FIELDS if item.get(name) is not None}
    given["exclude"] = tuple(sorted(given.get("exclude", ())))
    given.setdefault("dst_port_id", "")
    # An answer to a change has only ``rules``.
    if rules := item.get("rules_as_written") or item.get("rules"):
        given["rules"] = rules_text(rules)
    return Stored(
        item["id"],
        Contract(**given),
        item["status"],
        item.get("status_detail") or "",
        member_id=item.get("member_id"),
        project_id=item.get("project_id") or "",
        revision=item.get("revision_number"),
        updated_at=unix_time(item["updated_at"]) if item.get("updated_at") else 0,
        origin=Origin.of(item.get("origin")),
    )


def unix_time(text: str) -> float:
    """The API's times are in UTC, whether or not they say so."""
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


@dataclass(frozen=True, order=True)
class Uncovered:
    """A port that a policy selects and that could not be served."""

    port_id: str
    reason: str
