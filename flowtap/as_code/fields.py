"""What a template or a playbook can declare, and how that compares with the cloud."""

import enum
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from flowtap.model import flow, limits, rules
from flowtap.model.contract import SENDING, TERMS, Action, Delivery, Term
from flowtap.model.monitor import MemberSelection, Mode

#: Values by the names of their fields.
Values = Mapping[str, Any]


class DeclarationError(Exception):
    """What is declared cannot be made so. The message says why."""


@dataclass(frozen=True)
class Field:
    name: str
    kind: type
    """`bool`, `int`, `str`, `dict`, or `list` for one of strings."""
    help: str
    default: Any = None
    choices: tuple[str, ...] = ()
    allowed: range = range(0)
    required: bool = False
    fixed: bool = False
    """Whether the API refuses to update it."""
    refers: bool = False
    """Whether it is the name or id of something, of which the API takes the id."""
    meaning: Callable[[Any], Any] = lambda value: value
    """Gives the same for all spellings of a value."""

    @property
    def attribute(self) -> str:
        return f"{self.name}_id" if self.refers else self.name


def _filter(text: str) -> str:
    return str(flow.parse(text))


def _rules(document: Any) -> Any:
    canonical = rules.to_json(rules.parse(document, with_book=True))
    # Even an empty ``services`` keeps rules from using the address book.
    return canonical, document.get("services") is None


def _words(kind: Iterable[enum.StrEnum]) -> tuple[str, ...]:
    return tuple(member.value for member in kind)


def _reference(name: str, what: str, **more: Any) -> Field:
    return Field(name, str, f"{what}, by name or id.", refers=True, **more)


_TERM_DETAILS: dict[str, dict[str, Any]] = {
    "flow": {"meaning": _filter},
    "exclude": {"meaning": lambda filters: sorted(map(_filter, filters))},
    "action": {
        "default": None,
        "choices": _words((*SENDING, Action.ISOLATE, Action.QUARANTINE, Action.BLOCK)),
        "help": "By default redirect to an inline monitor, and otherwise forward.",
    },
    "delivery": {
        "default": None,
        "help": "By default that of the monitor, or else of the action.",
    },
    "provider": {"fixed": True},
}


def _term(term: Term) -> Field:
    details: dict[str, Any] = {
        "kind": term.kind,
        "help": f"The contract's {term.name}, as in the REST API.",
        "default": term.default,
        "allowed": term.allowed,
    }
    if term.kind is tuple:
        details |= {"kind": list, "default": list(term.default)}
    elif issubclass(term.kind, enum.StrEnum):
        choices = _words(term.kind)
        details |= {"kind": str, "default": str(term.default), "choices": choices}
    return Field(term.name, **details | _TERM_DETAILS.get(term.name, {}))


_NAME = Field("name", str, "Its name.", "")
_DESCRIPTION = Field("description", str, "What it is for.", "")

CONTRACT = (
    _NAME,
    _DESCRIPTION,
    _reference("src_port", "The watched port", required=True, fixed=True),
    _reference("dst_port", "The port that receives the frames"),
    _reference("monitor", "The monitor that receives the frames"),
    _reference("member", "For admins, the monitor's member to prefer"),
    Field("rules", dict, "What the monitor or the switch enforces.", meaning=_rules),
    *map(_term, TERMS.values()),
    Field("owner", str, "Whose address book the rules use.", "", fixed=True),
    Field("admin_state_up", bool, "If false, the contract does nothing.", True),
    Field("tags", list, "All its tags.", [], meaning=lambda tags: sorted(set(tags))),
)
MONITOR = (
    _NAME,
    _DESCRIPTION,
    Field(
        "mode",
        str,
        "Whether it gets copies, or hands frames back.",
        Mode.PASSIVE.value,
        _words(Mode),
        fixed=True,
    ),
    Field("shared", bool, "For admins, whether every project may use it.", False),
    Field(
        "delivery",
        str,
        "By default vlan if it is inline or shared, and otherwise plain.",
        choices=_words(Delivery),
    ),
    Field(
        "selection",
        str,
        "How traffic is divided among its members.",
        MemberSelection.LOCAL.value,
        _words(MemberSelection),
    ),
)
MEMBER = (
    _NAME,
    _reference("monitor", "Its monitor", required=True, fixed=True),
    _reference("port", "The port where frames enter", required=True, fixed=True),
    _reference("return_port", "The second port of an inline appliance", fixed=True),
    Field("weight", int, "Its share of the traffic.", 1, allowed=limits.WEIGHTS),
    Field("admin_state_up", bool, "False drains the member.", True),
)
POLICY = (
    _NAME,
    _DESCRIPTION,
    Field("text", str, "Datalog, or one policy in YAML.", required=True),
    Field(
        "mode",
        str,
        "Whether it blocks, or only reports.",
        rules.Mode.ENFORCE.value,
        _words(rules.Mode),
    ),
)

#: No attribute, but a choice of how to update a contract.
TOGETHER = Field(
    "together",
    bool,
    "Whether the source's other contracts to this destination take a new action or "
    "order too. Without that, the API refuses the change while there are any.",
    False,
)


def completed(fields: Iterable[Field], given: Values) -> dict[str, Any]:
    """A value for each field, so that what is no longer declared is undone."""
    values = {}
    for field in fields:
        value = given.get(field.name)
        values[field.name] = field.default if value is None else value
        try:
            _meaning(field, value)
        except (flow.FlowError, rules.RulesError) as error:
            raise DeclarationError(f"Invalid {field.name}: {error}") from None
    return values


def differing(fields: Iterable[Field], stored: Values, wanted: Values) -> list[Field]:
    """Those of the wanted fields that mean something else than what is stored."""
    return [
        field
        for field in fields
        if field.name in wanted
        and not _is_same(field, stored[field.name], wanted[field.name])
    ]


def _is_same(field: Field, stored: Any, wanted: Any) -> bool:
    try:
        return bool(_meaning(field, stored) == _meaning(field, wanted))
    except (flow.FlowError, rules.RulesError):
        # A newer cloud may hold what this release cannot read, and so cannot want.
        return False


def _meaning(field: Field, value: Any) -> Any:
    return None if value is None else field.meaning(value)
