"""What the Ansible modules take and do. Those in ``collection`` only call this."""

import json
from typing import Any

import openstack
from keystoneauth1.exceptions import ClientException
from openstack.exceptions import SDKException

from flowtap.as_code import fields
from flowtap.as_code.fields import DeclarationError, Field, Values
from flowtap.as_code.kinds import KINDS, Kind, MissingReference, Monitor
from flowtap.client.api import Client
from flowtap.model.ids import as_uuid

_STATE = Field(
    "state", str, "Whether it should exist.", "present", ("present", "absent")
)
_WAITING = (
    Field("wait", bool, "Whether to wait until it is ACTIVE, or a member UP.", False),
    Field("timeout", int, "How many seconds to wait.", 60),
)
_LOGIN = (
    Field("cloud", str, "A cloud of clouds.yaml. By default OS_* variables apply."),
    Field("region_name", str, "The cloud's region."),
)


def _options(kind: type[Kind]) -> tuple[Field, ...]:
    waiting = () if kind is Monitor else _WAITING
    return (*kind.fields, *kind.switches, _STATE, *waiting, *_LOGIN)


def _specification(kind: type[Kind], field: Field) -> dict[str, Any]:
    entry: dict[str, Any] = {"type": field.kind.__name__}
    if field.kind is list:
        entry["elements"] = "str"
    if field.choices:
        entry["choices"] = list(field.choices)
    if field.name in kind.identity and field.name != "owner":
        entry["required"] = True
    elif field.default is not None:
        entry["default"] = field.default
    return entry


def documentation(noun: str) -> str:
    """The fragment of a module's documentation that has its options."""
    kind, options = KINDS[noun], {}
    for field in _options(kind):
        entry, lines = _specification(kind, field), [field.help]
        if field.name == "name" and entry.get("required"):
            lines = ["Its name, or the id of one that exists."]
        lines += ["It cannot be changed."] * field.fixed
        if field.required and not entry.get("required"):
            lines.append("It is required unless the state is absent.")
        options[field.name] = entry | {"description": lines}
    return json.dumps(
        {
            "options": options,
            "requirements": ["networking-flowtap"],
            "notes": [
                "An option that is left out is set to its default.",
                "Check mode and diff mode are supported.",
            ],
        }
    )


def main(noun: str, module_class: Any) -> None:
    """``module_class`` is ``AnsibleModule``."""
    kind = KINDS[noun]
    module = module_class(
        argument_spec={f.name: _specification(kind, f) for f in _options(kind)},
        required_if=[("state", "present", [f.name for f in kind.fields if f.required])],
        supports_check_mode=True,
    )
    given = module.params
    # Filled in as the work goes on, so that a failure still tells what has changed.
    result: dict[str, Any] = {"changed": False, noun: None}
    try:
        login = {f.name: given[f.name] for f in _LOGIN if given[f.name]}
        calls = kind(Client(openstack.connect(**login)))
        act = _ensure_present if given["state"] == "present" else _ensure_absent
        act(module, calls, result)
    except (DeclarationError, SDKException, ClientException) as error:
        module.fail_json(msg=getattr(error, "details", None) or str(error), **result)
    module.exit_json(**result)


def _ensure_absent(module: Any, calls: Kind, result: dict[str, Any]) -> None:
    if (found := calls.find(module.params)) is not None:
        before = calls.stored(found)
        if not module.check_mode:
            calls.delete(found)
        result |= _changed(module, before, {})


def _ensure_present(module: Any, calls: Kind, result: dict[str, Any]) -> None:
    given = module.params
    found = calls.find(given)
    if "name" in calls.identity:
        if found is not None:
            given = given | {"name": found.name}
        elif as_uuid(given["name"]):
            raise DeclarationError(f"No {calls.noun} has the ID {given['name']}")
    stored = {} if found is None else calls.stored(found)
    try:
        wanted = calls.resolve(given)
    except MissingReference as error:
        if not module.check_mode:
            raise
        module.warn(f"{error}. The task will fail unless an earlier one creates it.")
        result |= _changed(module, stored, fields.completed(calls.fields, given))
        return

    changes = wanted if found is None else calls.changes(stored, wanted)
    if found is not None and (fixed := calls.unchangeable(stored, changes)):
        raise DeclarationError(
            f"The {' and '.join(fixed)} of {found.label} cannot be changed. Remove it "
            "first, with 'state: absent'."
        )
    if changes and not module.check_mode:
        if found is None:
            found = calls.create(wanted)
        else:
            calls.update(found, changes, given)
    if changes:
        result |= _changed(module, stored, stored | changes)
    if found is not None:
        try:
            if given.get("wait") and not module.check_mode:
                calls.wait(found, given["timeout"])
        finally:
            now = calls.get(found.id, getattr(found, "monitor_id", None))
            result[calls.noun] = None if now is None else now.to_dict(computed=False)


def _changed(module: Any, before: Values, after: Values) -> dict[str, Any]:
    diff = {"diff": {"before": before, "after": after}} if module._diff else {}
    return {"changed": True, **diff}
