"""Read a row of ``execute[flowtap:tap]`` as a contract."""

import dataclasses
import re
from collections.abc import Callable, Container, Iterator, Mapping
from functools import partial
from typing import Any

from flowtap.model import flow, limits
from flowtap.model.contract import SENDING, TERMS, Action, Delivery, Term, misfit
from flowtap.model.monitor import Mode
from ftc.compile.contract import Contract, default_delivery
from ftc.compile.monitors import Monitor
from ftc.errors import AdviceError
from ftc.language.diagnostics import did_you_mean
from ftc.language.values import Row, Value, show

_TEXT_CHARACTERS = 255
_SEPARATORS = re.compile(r"[\s;,]*")
_NAME = re.compile(r"([\w-]+)\s*=\s*")
# A quoted value holds its own quote doubled, as policies have no escapes.
_VALUE = re.compile(r"""'[^']*(?:''[^']*)*'|"[^"]*(?:""[^"]*)*"|(?!['"])[^;,\n]*""")
_END = re.compile(r"[^\S\n]*(?:[;,\n]|\Z)")
_QUOTING = "quote a value that holds ';' or ',', as in exclude = 'tcp; tp_dst = 22'"
_ACTIONS: dict[str | None, str] = {
    Mode.PASSIVE: Action.FORWARD,
    Mode.INLINE: Action.REDIRECT,
}


class TapError(AdviceError):
    """An argument of ``flowtap:tap`` makes no contract."""


def contract_of(
    row: Row, owner: str, monitors: Mapping[str, Monitor] | None = None
) -> Contract:
    """The destination is a port, unless it is among ``monitors``."""
    source, destination, filter_, action, *rest = row
    verb = read_action(action)
    options = read_attributes(rest[0]) if rest else {}
    check_together(verb, options)
    contract = Contract(
        owner,
        read_port(source),
        read_port(destination),
        read_flow(filter_),
        verb,
        **{"delivery": default_delivery(verb), **options},
    )
    if monitor := (monitors or {}).get(contract.dst_port_id):
        return _to_monitor(contract, monitor, options.get("delivery"))
    return contract


def contract_of_pod(row: Row, owner: str, others: Container[str]) -> Contract:
    """The destination is a monitor's name, so it is none of the ids in ``others``."""
    contract = contract_of(row, owner)
    name = contract.dst_port_id
    if name in others:
        raise TapError(
            f"a pod's frames go only to a monitor, and {_brief(name)} is not one",
            "give the name under which a flowtap-monitor joins its node",
        )
    if contract.provider:
        raise TapError("a pod has no provider contracts", "remove provider")
    delivery = read_attributes(row[4]).get("delivery") if row[4:] else None
    monitor = Monitor(name, name, "", False, delivery=Delivery.VLAN.value)
    return _to_monitor(contract, monitor, delivery)


def _to_monitor(contract: Contract, monitor: Monitor, delivery: str | None) -> Contract:
    subject = f"the monitor {_brief(monitor.name or monitor.id)}"
    action = _ACTIONS.get(monitor.mode, contract.action)
    if action != contract.action:
        raise TapError(
            f"{subject} is {monitor.mode}, so it takes no {contract.action}",
            f"use {action}, or another monitor",
        )
    fixed = monitor.delivery or (Delivery.VLAN.value if monitor.shared else None)
    if fixed and delivery not in (None, fixed):
        raise TapError(f"{subject} has the delivery {fixed}", "remove delivery")
    return dataclasses.replace(
        contract,
        dst_port_id="",
        monitor_id=monitor.id,
        delivery=fixed or contract.delivery,
    )


def read_port(value: Value) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= _TEXT_CHARACTERS:
        raise TapError(f"{_brief(value)} is not a port's id", "take it from a table")
    return value


def read_flow(value: Value) -> str:
    if not isinstance(value, str):
        raise TapError(f"{value} is not a filter", 'write one such as "tp_dst = 80"')
    try:
        return str(flow.parse(value))
    except flow.FlowError as error:
        raise TapError("the filter is not valid", str(error)) from None


def read_action(value: Value) -> str:
    return choice(SENDING, "action", str(value))


def read_attributes(value: Value) -> dict[str, Any]:
    options: dict[str, Any] = {}
    excludes = []
    for name, text in pairs(str(value)):
        if name == "exclude":
            excludes.append(text)
        elif name == "member_id":
            raise TapError("ftc chooses the member, by load", "remove member_id")
        elif name not in _READERS:
            known = [*_READERS, "exclude"]
            hint = _QUOTING if excludes else f"use {', '.join(known)}"
            hint = did_you_mean(name, known, hint)
            raise TapError(f"there is no attribute {_brief(name)}", hint)
        elif name in options:
            raise TapError(f"the attribute {name} is given twice", "keep one")
        else:
            options[name] = _READERS[name](name, text)
    if len(excludes) > limits.EXCLUDES:
        raise TapError(f"more than {limits.EXCLUDES} excludes", "join some with sets")
    if excludes:
        options["exclude"] = tuple(sorted(set(map(read_flow, excludes))))
        if "" in options["exclude"]:
            raise TapError("an empty exclude leaves nothing to watch", "give a filter")
    return options


def check_together(action: str, options: dict[str, Any]) -> None:
    if term := misfit(action, options):
        raise TapError(f"{term.name} is only for {term.only_for[0]}", "remove it")


def pairs(text: str) -> Iterator[tuple[str, str]]:
    at = 0
    while (gap := _SEPARATORS.match(text, at)) and (at := gap.end()) < len(text):
        name = _NAME.match(text, at)
        value = name and _VALUE.match(text, name.end())
        if not (name and value and _END.match(text, value.end())):
            raise TapError(f"expected name = value at {_brief(text[at:])}", _QUOTING)
        at, written = value.end(), value[0].strip()
        if written.startswith(("'", '"')):
            written = written[1:-1].replace(written[0] * 2, written[0])
        yield name[1].lower().replace("-", "_"), written


def choice(choices: Any, name: str, text: str) -> str:
    allowed = list(map(str, choices))
    word = text.strip().lower()
    if word not in allowed:
        hint = did_you_mean(word, allowed, f"use {' or '.join(allowed)}")
        raise TapError(f"{name} cannot be {_brief(text)}", hint)
    return word


def boolean(name: str, text: str) -> bool:
    return choice(("true", "false"), name, text) == "true"


def number(allowed: range, name: str, text: str) -> int:
    if not re.fullmatch("[0-9]{1,10}", text) or int(text) not in allowed:
        hint = f"give a number from {allowed[0]} to {allowed[-1]}"
        raise TapError(f"{name} cannot be {_brief(text)}", hint)
    return int(text)


def _text(name: str, text: str) -> str:
    if len(text) > _TEXT_CHARACTERS:
        raise TapError(
            f"{name} is too long", f"use at most {_TEXT_CHARACTERS} characters"
        )
    return text


def _brief(value: Value) -> str:
    return show(value[:40] if isinstance(value, str) else value)


def _reader(term: Term) -> Callable[[str, str], object]:
    if term.kind is bool:
        return boolean
    if term.kind is int:
        return partial(number, term.allowed)
    return partial(choice, term.kind)


_READ_APART = "flow", "exclude", "action"
# A tap has no rules.
_NOT_READ = (*_READ_APART, "offload")
_READERS: dict[str, Callable[[str, str], object]] = {
    "name": _text,
    "description": _text,
    **{name: _reader(term) for name, term in TERMS.items() if name not in _NOT_READ},
    "admin_state_up": boolean,
}
