"""The builtins: Congress's 42, and a few more under the prefix ``builtin:``.

A builtin without outputs returns whether it holds; one with outputs returns
them. It fails, making its literal false, by raising one of ``FAILURES``.
"""

import functools
import ipaddress
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from ftc.language import dates, validators
from ftc.language.values import INTEGER_DIGITS, Value

FAILURES = (TypeError, ValueError, ArithmeticError)

COMPARISONS = {
    "lt": operator.lt,
    "lteq": operator.le,
    "equal": operator.eq,
    "gt": operator.gt,
    "gteq": operator.ge,
}


class Builtin(NamedTuple):
    inputs: int
    outputs: int
    function: Callable[..., Any]


def _plain(value: Value) -> object:
    return float(value) if isinstance(value, float) else value


def _comparison(compare: Callable[[Any, Any], Any], key: Callable[..., Any]) -> Builtin:
    return Builtin(2, 0, lambda left, right: compare(key(left), key(right)))


def _divide(left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        return left // right
    return left / right


def _integer(value: Value) -> int:
    if isinstance(value, str) and len(value) > INTEGER_DIGITS:
        raise ValueError(value)
    return int(value)


@functools.lru_cache(maxsize=4096, typed=True)
def _address(value: str | int) -> tuple[int, int]:
    address = ipaddress.ip_address(value)
    return address.version, int(address)


@functools.lru_cache(maxsize=4096, typed=True)
def _network(value: str | int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The first and the last address."""
    network = ipaddress.ip_network(value, strict=False)
    return (network.version, int(network[0])), (network.version, int(network[-1]))


def _in_network(address: str, network: str) -> bool:
    first, last = _network(network)
    return first <= _address(address) <= last


def _intersect(left: str, right: str) -> bool:
    (first, last), (other_first, other_last) = _network(left), _network(right)
    return first <= other_last and other_first <= last


def quote(value: Value) -> str:
    """Write any text as one value in the attributes of ``flowtap:tap``."""
    return "'" + str(value).replace("'", "''") + "'"


CONGRESS = {
    **{name: _comparison(test, _plain) for name, test in COMPARISONS.items()},
    "max": Builtin(2, 1, max),
    "plus": Builtin(2, 1, operator.add),
    "minus": Builtin(2, 1, operator.sub),
    "mul": Builtin(2, 1, operator.mul),
    "div": Builtin(2, 1, _divide),
    "int": Builtin(1, 1, _integer),
    "float": Builtin(1, 1, float),
    "concat": Builtin(2, 1, operator.add),
    "len": Builtin(1, 1, len),
    "now": Builtin(0, 1, dates.now),
    "unpack_date": Builtin(1, 3, lambda text: dates.fields(text)[:3]),
    "unpack_time": Builtin(1, 3, lambda text: dates.fields(text)[3:]),
    "unpack_datetime": Builtin(1, 6, dates.fields),
    "pack_date": Builtin(3, 1, "{}-{}-{}".format),
    "pack_time": Builtin(3, 1, "{}:{}:{}".format),
    "pack_datetime": Builtin(6, 1, "{}-{}-{} {}:{}:{}".format),
    "extract_date": Builtin(1, 1, lambda text: str(dates.parse(text).date())),
    "extract_time": Builtin(1, 1, lambda text: str(dates.parse(text).time())),
    "datetime_to_seconds": Builtin(1, 1, dates.to_seconds),
    "datetime_plus": Builtin(2, 1, dates.plus),
    "datetime_minus": Builtin(2, 1, dates.minus),
    **{f"datetime_{n}": _comparison(t, dates.parse) for n, t in COMPARISONS.items()},
    **{f"ips_{n}": _comparison(t, _address) for n, t in COMPARISONS.items()},
    "networks_equal": _comparison(operator.eq, _network),
    "networks_overlap": Builtin(2, 0, _intersect),
    "ip_in_network": Builtin(2, 0, _in_network),
    "validate_int": Builtin(3, 1, functools.partial(validators.number, _integer)),
    "validate_float": Builtin(3, 1, functools.partial(validators.number, float)),
    "validate_string": Builtin(5, 1, validators.string),
}

# Policies of kind z3 may use these without the prefix.
BITWISE = {
    "and": Builtin(2, 1, operator.and_),
    "or": Builtin(2, 1, operator.or_),
    "bnot": Builtin(1, 1, operator.invert),
}

# These need the prefix, so that they take no table's name from a Congress policy.
ALL = {
    **CONGRESS,
    **BITWISE,
    "networks_intersect": Builtin(2, 0, _intersect),
    "quote": Builtin(1, 1, quote),
    "str": Builtin(1, 1, str),
    # The atoms `true` and `false`.
    "true": Builtin(0, 0, lambda: True),
    "false": Builtin(0, 0, lambda: False),
}
