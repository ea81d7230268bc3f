"""What the rules have a monitor read, beyond who may connect to whom."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from flowtap.dashboard.graph.rows import Row
from flowtap.model.rules import GRPC, WEBSOCKET, Protocol

_CASES = (GRPC, WEBSOCKET)


class Spoken(NamedTuple):
    """A protocol that is read on some connections."""

    #: As a policy writes it, so also ``grpc`` or ``websocket``.
    protocol: str
    #: Whether the monitor has a key to end their TLS.
    has_key: bool = False


class Traits(NamedTuple):
    """What the rules of a service's ports say of it as a whole."""

    inspectors: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    #: If there are any, it may look up only these and its peers' names.
    lookups: tuple[str, ...] = ()


def spoken(rules: Row) -> Iterator[tuple[Row, Spoken]]:
    """Each with the rule that has its direction, peer and port."""
    for rule in rules.get("speaks") or ():
        yield rule, Spoken(rule["protocol"], bool(rule.get("keys")))
    for rule in rules.get("requests") or ():
        if rule["protocol"] == Protocol.HTTP and rule["action"] in _CASES:
            yield rule, Spoken(rule["action"])


def traits(documents: Iterable[Row]) -> Traits:
    inspectors: list[str] = []
    keys: list[str] = []
    lookups: list[str] = []
    for rules in documents:
        inspectors += rules.get("inspectors") or ()
        lookups += rules.get("lookups") or ()
        for rule in rules.get("speaks") or ():
            keys += rule.get("keys") or ()
    return Traits(*(tuple(dict.fromkeys(each)) for each in (inspectors, keys, lookups)))


def summed(found: Iterable[Spoken]) -> list[Spoken]:
    """What both ends' rules say of one channel. Its cases count only beside HTTP."""
    has_key: dict[str, bool] = {}
    for each in found:
        has_key[each.protocol] = has_key.get(each.protocol, False) or each.has_key
    cases = [name for name in _CASES if name in has_key and Protocol.HTTP in has_key]
    names = [*sorted(has_key.keys() - _CASES), *cases]
    return [Spoken(name, has_key[name]) for name in names]
