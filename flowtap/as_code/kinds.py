"""Find, compare, write and delete each kind of resource, through the client."""

import abc
from collections.abc import Iterable
from typing import Any, ClassVar

from openstack import exceptions
from osc_lib.exceptions import CommandError

from flowtap.as_code import fields
from flowtap.as_code.fields import TOGETHER, DeclarationError, Field, Values
from flowtap.client.api import Client
from flowtap.client.osc import lookup
from flowtap.model.contract import SENDING, Action, Delivery, defaults_for
from flowtap.model.monitor import Mode


class MissingReference(DeclarationError):
    """A field names something that does not exist, or not yet."""


class Kind(abc.ABC):
    """``wanted`` is always what `resolve` gave, and ``found`` a client's resource."""

    noun: ClassVar[str]
    fields: ClassVar[tuple[Field, ...]]
    #: What can be declared beside the fields, and is not stored.
    switches: ClassVar[tuple[Field, ...]] = ()
    #: The attributes that the cloud sets, with what they mean.
    outputs: ClassVar[dict[str, str]]
    #: The fields by which `find` tells it from others.
    identity: ClassVar[tuple[str, ...]] = ("name",)

    def __init__(self, client: Client) -> None:
        self.client = client
        self.project_id = client.connection.current_project_id

    def resolve(self, given: Values) -> dict[str, Any]:
        """What should be stored: with ids for names, and with all defaults."""
        wanted = fields.completed(self.fields, given)
        for field in self.fields:
            if field.refers and (name := wanted[field.name]) is not None:
                wanted[field.name] = self._id(field.name, name, wanted)
        return self._with_defaults(wanted)

    def stored(self, found: Any) -> dict[str, Any]:
        return {field.name: getattr(found, field.attribute) for field in self.fields}

    def changes(self, stored: Values, wanted: Values) -> dict[str, Any]:
        differing = fields.differing(self.fields, stored, wanted)
        return {field.name: wanted[field.name] for field in differing}

    @classmethod
    def unchangeable(cls, old: Values, changes: Values) -> list[str]:
        """The fields among these changes that take a new resource."""
        return [f.name for f in cls.fields if f.fixed and f.name in changes]

    def find(self, given: Values) -> Any:
        """The project's resource that is declared so, or None."""
        name = given["name"]
        if not name:
            raise DeclarationError(f"The {self.noun}'s name is empty")
        found = list(self._list(id=name, project_id=self.project_id)) or [
            each
            for each in self._list(name=name, project_id=self.project_id)
            # The database ignores case and trailing spaces.
            if all(getattr(each, key) == (given[key] or "") for key in self.identity)
        ]
        if len(found) > 1:
            raise DeclarationError(
                f"{len(found)} {found[0].plural} are named '{name}'; use an ID, "
                f"such as {found[0].id} or {found[1].id}"
            )
        return found[0] if found else None

    def get(self, id: str, monitor_id: str | None = None) -> Any:
        """None if it is gone. Only a member needs ``monitor_id``."""
        return next(iter(self._list(id=id)), None)

    @abc.abstractmethod
    def create(self, wanted: Values) -> Any: ...

    @abc.abstractmethod
    def update(self, found: Any, changes: Values, given: Values) -> None: ...

    @abc.abstractmethod
    def delete(self, found: Any) -> None: ...

    @abc.abstractmethod
    def wait(self, found: Any, timeout: float) -> None:
        """As ``--wait`` does. Raises ``ResourceFailure`` or ``ResourceTimeout``."""

    @abc.abstractmethod
    def _list(self, **filters: Any) -> Iterable[Any]: ...

    def _with_defaults(self, wanted: dict[str, Any]) -> dict[str, Any]:
        """Fill in those that depend on other fields."""
        return wanted

    def _attributes(self, values: Values) -> dict[str, Any]:
        return {f.attribute: values[f.name] for f in self.fields if f.name in values}

    def _id(self, field: str, name: str, wanted: Values) -> str:
        try:
            if field == "monitor":
                return str(self.client.find_monitor(name).id)
            if field != "member":
                return str(lookup.find_port(self.client, name, self.project_id).id)
            if wanted["monitor"] is None:
                raise DeclarationError("member: it needs a monitor")
            return str(lookup.find_member(self.client, wanted["monitor"], name).id)
        except exceptions.NotFoundException as error:
            raise MissingReference(f"{field}: {error.message}") from None
        except lookup.NoSuchPort as error:
            raise MissingReference(f"{field}: {error}") from None
        except CommandError as error:
            raise DeclarationError(f"{field}: {error}") from None


class Contract(Kind):
    noun = "contract"
    fields = fields.CONTRACT
    switches = (TOGETHER,)
    outputs = {
        "status": "BUILD, ACTIVE, DOWN or ERROR.",
        "status_detail": "Why it has that status.",
        "vlan_id": "The VLAN id that the destination sees for this source.",
    }
    # So a contract that a policy has made is never taken for a playbook's.
    identity = ("name", "owner")

    def stored(self, found: Any) -> dict[str, Any]:
        stored = super().stored(found)
        if found.rules is not None:
            # ``rules`` has the address book's sets filled in.
            for each in self._list(id=found.id, fields=["id", "rules_as_written"]):
                stored["rules"] = each.rules_as_written
        return stored

    def changes(self, stored: Values, wanted: Values) -> dict[str, Any]:
        changes = super().changes(stored, wanted)
        if "action" in changes:
            # The server resets those that a request with a new action does not give.
            dependent = defaults_for(wanted["action"]).keys() & wanted.keys()
            changes |= {name: wanted[name] for name in dependent}
        return changes

    @classmethod
    def unchangeable(cls, old: Values, changes: Values) -> list[str]:
        # One that is not given is a forward or a redirect.
        actions = {old["action"], changes.get("action", old["action"])}
        is_fixed = len(actions) > 1 and not actions <= {*SENDING, None}
        return super().unchangeable(old, changes) + ["action"] * is_fixed

    def create(self, wanted: Values) -> Any:
        return self.client.create_flowtap(**self._attributes(wanted))

    def update(self, found: Any, changes: Values, given: Values) -> None:
        attrs = self._attributes(changes)
        tags = attrs.pop("tags", None)
        if given.get(TOGETHER.name) and (others := self.client.bound_to(found, attrs)):
            attrs["together_with"] = others
        self.client.update_flowtap(found, **attrs)
        if tags is not None:
            self.client.set_tags(found, tags)

    def delete(self, found: Any) -> None:
        self.client.delete_flowtap(found)

    def wait(self, found: Any, timeout: float) -> None:
        self.client.wait_for_flowtaps([found], timeout)

    def _list(self, **filters: Any) -> Iterable[Any]:
        return self.client.flowtaps(**filters)

    def _with_defaults(self, wanted: dict[str, Any]) -> dict[str, Any]:
        monitor_id = wanted["monitor"]
        if wanted["action"] is None:
            mode = monitor_id and self.client.get_monitor(monitor_id).mode
            action = Action.REDIRECT if mode == Mode.INLINE else Action.FORWARD
            wanted["action"] = action.value
        if wanted["delivery"] is None and monitor_id:
            del wanted["delivery"]
        elif wanted["delivery"] is None:
            wanted["delivery"] = str(defaults_for(wanted["action"])["delivery"])
        wanted["tags"] = sorted(set(wanted["tags"]))
        return wanted


class Monitor(Kind):
    noun = "monitor"
    fields = fields.MONITOR
    outputs = {"capabilities": "The kinds of rule that its ablest member can enforce."}

    def create(self, wanted: Values) -> Any:
        return self.client.create_monitor(**wanted)

    def update(self, found: Any, changes: Values, given: Values) -> None:
        self.client.update_monitor(found, **changes)

    def delete(self, found: Any) -> None:
        self.client.delete_monitor(found)

    def wait(self, found: Any, timeout: float) -> None:
        """A monitor has no status."""

    def _list(self, **filters: Any) -> Iterable[Any]:
        return self.client.monitors(**filters)

    def _with_defaults(self, wanted: dict[str, Any]) -> dict[str, Any]:
        is_tagged = wanted["shared"] or wanted["mode"] == Mode.INLINE
        usual = Delivery.VLAN if is_tagged else Delivery.PLAIN
        return wanted | {"delivery": wanted["delivery"] or usual.value}


class Member(Kind):
    noun = "member"
    fields = fields.MEMBER
    outputs = {
        "health": "UP, DOWN or UNKNOWN.",
        "health_detail": "Why it has that health.",
        "sources": "How many ports may still send to it.",
    }
    identity = ("monitor", "port")

    def find(self, given: Values) -> Any:
        try:
            monitor_id, port_id = (
                self._id(key, given[key], {}) for key in self.identity
            )
        except MissingReference:
            # A member goes with its monitor or its port.
            return None
        return next(iter(self._list(monitor=monitor_id, port_id=port_id)), None)

    def get(self, id: str, monitor_id: str | None = None) -> Any:
        try:
            return next(iter(self._list(monitor=monitor_id, id=id)), None)
        except exceptions.NotFoundException:
            return None

    def create(self, wanted: Values) -> Any:
        attrs = self._attributes(wanted)
        return self.client.create_member(attrs.pop("monitor_id"), **attrs)

    def update(self, found: Any, changes: Values, given: Values) -> None:
        self.client.update_member(found.monitor_id, found, **changes)

    def delete(self, found: Any) -> None:
        self.client.delete_member(found.monitor_id, found)

    def wait(self, found: Any, timeout: float) -> None:
        self.client.wait_for_member(found.monitor_id, found, timeout)

    def _list(self, **filters: Any) -> Iterable[Any]:
        return self.client.members(**filters)


class Policy(Kind):
    noun = "policy"
    fields = fields.POLICY
    outputs = {
        "status": "BUILD, ACTIVE, DEGRADED or ERROR.",
        "status_detail": "Why it has that status.",
        "uncovered": "The ports that are selected and not served.",
    }

    def create(self, wanted: Values) -> Any:
        return self.client.create_policy(**wanted)

    def update(self, found: Any, changes: Values, given: Values) -> None:
        self.client.update_policy(found, **changes)

    def delete(self, found: Any) -> None:
        self.client.delete_policy(found)

    def wait(self, found: Any, timeout: float) -> None:
        self.client.wait_for_policy(found, timeout)

    def _list(self, **filters: Any) -> Iterable[Any]:
        return self.client.policies(**filters)


KINDS = {kind.noun: kind for kind in (Contract, Monitor, Member, Policy)}
