"""Heat's resource types. A file in its ``plugin_dirs`` imports `resource_mapping`."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from heat.common import exception
from heat.engine import attributes, constraints, properties, resource
from heat.objects import resource as resource_rows
from openstack import exceptions

from flowtap.as_code import fields, kinds
from flowtap.as_code.fields import DeclarationError, Field, Values
from flowtap.client.api import EXTENSION, Client
from flowtap.model.contract import Status

# Heat makes resources side by side, so what mends an error may be on its way.
_ERROR_GRACE_SECONDS = 15
_TYPES = {
    bool: properties.Schema.BOOLEAN,
    dict: properties.Schema.MAP,
    int: properties.Schema.INTEGER,
    list: properties.Schema.LIST,
    str: properties.Schema.STRING,
}
# By default not for ACTIVE, since a port's server may depend on this resource.
_WAIT_FOR = Field(
    "wait_for",
    str,
    "When it is complete: once it is stored, once it has settled on a status other "
    "than BUILD and ERROR, or once it is active, which for a member is UP.",
    "settled",
    ("stored", "settled", "active"),
)


def _property(field: Field) -> Any:
    limits = []
    if field.choices:
        limits.append(constraints.AllowedValues(list(field.choices)))
    if field.allowed:
        limits.append(constraints.Range(field.allowed[0], field.allowed[-1]))
    return properties.Schema(
        _TYPES[field.kind],
        field.help,
        default=field.default,
        schema=properties.Schema(_TYPES[str]) if field.kind is list else None,
        required=field.required,
        constraints=limits,
        update_allowed=not field.fixed,
    )


def _schemas(kind: type[kinds.Kind], *more: Field) -> tuple[Any, Any]:
    """Of a type's properties, and of its attributes."""
    uncached = attributes.Schema.CACHE_NONE
    return (
        {f.name: _property(f) for f in (*kind.fields, *kind.switches, *more)},
        {n: attributes.Schema(s, cache_mode=uncached) for n, s in kind.outputs.items()},
    )


def _given(values: Values) -> dict[str, Any]:
    # Heat turns a null, and what is not known yet, into the empty value of its type.
    given = {
        name: None if values[name] in ("", {}) else values[name] for name in values
    }
    return given | ({"text": values["text"]} if "text" in values else {})


@contextlib.contextmanager
def _cause_first() -> Iterator[None]:
    """Heat cuts an event's reason short, and the SDK begins with the whole URL."""
    try:
        yield
    except exceptions.HttpException as error:
        raise exception.Error(error.details or str(error)) from error


@dataclass
class _Progress:
    wait_for: str
    failing_since: float | None = None


class _Resource(resource.Resource):
    kind: ClassVar[type[kinds.Kind]]

    default_client_name = "openstack"
    required_service_extension = EXTENSION
    # An update mends whatever a check has found, unless the resource is gone.
    always_replace_on_check_failed = False

    @property
    def _calls(self) -> kinds.Kind:
        return self.kind(Client(self.client()))

    def _find(self) -> Any:
        if self.resource_id is None:
            return None
        return self._calls.get(self.resource_id, self.data().get("monitor_id"))

    def _existing(self) -> Any:
        if (found := self._find()) is None:
            raise exception.EntityNotFound(entity=self.kind.noun, name=self.name)
        return found

    def _wanted(self, values: Values) -> dict[str, Any]:
        name = values["name"] or self.physical_resource_name()
        return self._calls.resolve(_given(values) | {"name": name})

    def _drift(self, values: Values) -> list[str]:
        """The properties that say something else than what is stored."""
        stored = self._calls.stored(self._existing())
        differing = fields.differing(self.kind.fields, stored, self._wanted(values))
        return [field.name for field in differing]

    def validate(self) -> None:
        super().validate()
        try:
            fields.completed(self.kind.fields, _given(self.properties))
        except DeclarationError as error:
            raise exception.StackValidationFailed(
                path=[self.stack.t.RESOURCES, self.name], message=str(error)
            ) from None

    @_cause_first()
    def handle_create(self) -> _Progress:
        wanted = self._wanted(self.properties)
        self._prepare(wanted)
        self.resource_id_set(self._calls.create(wanted).id)
        return self._progress(self.properties)

    def _prepare(self, wanted: Values) -> None:
        """Do what must come before it is created."""

    @_cause_first()
    def handle_update(self, definition: Any, *diffs: Any) -> _Progress:
        # Compared with the cloud, and not with the last template, which may be stale.
        values = definition.properties(self.properties_schema, self.context)
        calls, found = self._calls, self._existing()
        stored = calls.stored(found)
        changes = calls.changes(stored, self._wanted(values))
        if calls.unchangeable(stored, changes):
            raise resource.UpdateReplace(self.name)
        if changes:
            calls.update(found, changes, values)
        return self._progress(values)

    def _progress(self, values: Values) -> _Progress:
        return _Progress(values.get(_WAIT_FOR.name, "stored"))

    def check_create_complete(self, progress: _Progress) -> bool:
        try:
            is_complete = self._has_reached(progress.wait_for)
        except exceptions.ResourceFailure as failure:
            progress.failing_since = progress.failing_since or time.monotonic()
            if time.monotonic() - progress.failing_since < _ERROR_GRACE_SECONDS:
                return False
            raise exception.Error(str(failure)) from None
        progress.failing_since = None
        return is_complete

    check_update_complete = check_create_complete

    def _has_reached(self, goal: str) -> bool:
        """Raises ``ResourceFailure`` while it is in error."""
        if goal == "stored":
            return True
        found = self._existing()
        if goal == "active":
            try:
                self._calls.wait(found, timeout=0)
            except exceptions.ResourceTimeout:
                return False
            return True
        status = getattr(found, "status", None)
        if status == Status.ERROR:
            raise exceptions.ResourceFailure(
                f"{found.label} is {status}: {found.status_detail}"
            )
        return bool(status != Status.BUILD)

    def handle_check(self) -> None:
        if drift := self._drift(self.properties):
            raise exception.Error(
                f"The {self.kind.noun} differs from the template in "
                f"{', '.join(drift)}. Update the stack to restore it."
            )
        found = self._existing()
        if getattr(found, "status", None) in (Status.ERROR, "DEGRADED"):
            raise exception.Error(
                f"{found.label} is {found.status}: {found.status_detail}"
            )

    @_cause_first()
    def handle_delete(self) -> None:
        if (found := self._find()) is not None:
            self._calls.delete(found)

    def preview_update(
        self,
        after: Any,
        before: Any,
        after_props: Any,
        before_props: Values,
        *args: Any,
        **kwargs: Any,
    ) -> bool:
        # In a preview, get_resource gives a resource's name, which would always differ
        # from the id that it gave before.
        values = dict(after_props.data)
        for field in (each for each in self.kind.fields if each.refers):
            name = values.get(field.name)
            id = (
                isinstance(name, str)
                and name in self.stack
                and self.stack[name].resource_id
            )
            if id and id == before_props[field.name]:
                values[field.name] = id
        after = after.freeze(properties=values)
        props = after.properties(self.properties_schema, self.context)
        return bool(
            super().preview_update(after, before, props, before_props, *args, **kwargs)
        )

    def needs_replace(self, after_props: Values) -> bool:
        return self._find() is None

    def needs_replace_failed(self) -> bool:
        # A new policy could not have the name of the old one, which still exists.
        return False

    def needs_replace_with_prop_diff(
        self, changed: set[str], after_props: Values, before_props: Values
    ) -> bool:
        after = _given(after_props)
        changes = {name: after[name] for name in changed}
        return bool(self.kind.unchangeable(_given(before_props), changes))

    def _needs_update(
        self, after: Any, before: Any, after_props: Values, *args: Any, **kwargs: Any
    ) -> bool:
        if super()._needs_update(after, before, after_props, *args, **kwargs):
            return True
        # Not left to --converge, which Heat forgets for a resource with dependencies.
        try:
            return bool(self.status == self.FAILED or self._drift(after_props))
        except (DeclarationError, exceptions.SDKException):
            # The update then fails with the cause.
            return True

    def get_live_state(self, resource_properties: Values) -> dict[str, Any]:
        """Nothing, or Heat would take another spelling of a filter for a change."""
        return {}

    def _show_resource(self) -> Mapping[str, Any] | None:
        found = self._find()
        return None if found is None else dict(found.to_dict(computed=False))

    def _resolve_attribute(self, name: str) -> Any:
        return getattr(self._find(), name, None)


class Contract(_Resource):
    """A contract, which copies, redirects or isolates a port's traffic."""

    kind = kinds.Contract
    properties_schema, attributes_schema = _schemas(kind, _WAIT_FOR)


class Monitor(_Resource):
    """A pool of appliances that contracts send to."""

    kind = kinds.Monitor
    properties_schema, attributes_schema = _schemas(kind)


class Member(_Resource):
    """One appliance of a monitor."""

    kind = kinds.Member
    properties_schema, attributes_schema = _schemas(kind, _WAIT_FOR)

    def _prepare(self, wanted: Values) -> None:
        self.data_set("monitor_id", wanted["monitor"])
        # Heat deletes what it replaces last, but a port can be only one member's.
        ports = {wanted["port"], wanted["return_port"]} - {None}
        rows = resource_rows.Resource.get_all_active_by_stack(
            self.context, self.stack.id
        )
        for row in rows.values():
            data = {item.key: item.value for item in row.data or ()}
            if (
                row.name == self.name
                and row.physical_resource_id
                and "monitor_id" in data
            ):
                old = self._calls.get(row.physical_resource_id, data["monitor_id"])
                if old is not None and ports & {old.port_id, old.return_port_id}:
                    self._calls.delete(old)


class Policy(_Resource):
    """A stored policy, whose contracts the cloud keeps up to date."""

    kind = kinds.Policy
    properties_schema, attributes_schema = _schemas(kind, _WAIT_FOR)


def resource_mapping() -> dict[str, type[_Resource]]:
    types = (Contract, Monitor, Member, Policy)
    return {f"OS::FlowTap::{each.__name__}": each for each in types}
