"""Call builtins, holding what they make to the limits."""

from collections.abc import Callable
from typing import Any

from ftc.engine.limits import LimitMeter
from ftc.errors import LimitError
from ftc.language import builtins, dates, validators
from ftc.language.values import INTEGER_DIGITS, Real, Row, Value

_LARGEST = 10**INTEGER_DIGITS

# Inputs to outputs, or to None where the builtin does not hold.
Function = Callable[[Row], Row | None]


class Calls:
    """The builtins of one evaluation, in which ``now`` stands still."""

    def __init__(self, meter: LimitMeter) -> None:
        self._meter = meter
        self._characters = meter.limits.characters
        now = dates.now()
        self._own: dict[str, Callable[..., Any]] = {
            "now": lambda: now,
            "mul": self._multiply,
            "validate_string": self._validate,
        }

    def function(self, name: str) -> Function:
        builtin = builtins.ALL[name]
        compute, admit = self._own.get(name, builtin.function), self._admit

        def call(inputs: Row) -> Row | None:
            try:
                result = compute(*inputs)
                if builtin.outputs == 0:
                    return () if result else None
                return (admit(result),) if builtin.outputs == 1 else tuple(result)
            except builtins.FAILURES:
                return None

        return call

    def _multiply(self, left: Any, right: Any) -> Any:
        # The one builtin whose result can be too large even to make.
        for text, times in ((left, right), (right, left)):
            if isinstance(text, str) and isinstance(times, int):
                self._admit_length(len(text) * times)
        return left * right

    def _validate(self, *inputs: Value) -> str:
        # Matching is linear, but in the product of both lengths at worst.
        self._meter.spend(len(str(inputs[0])) * (len(str(inputs[-1])) + 1))
        return validators.string(*inputs)

    def _admit(self, value: str | int | float) -> Value:
        if isinstance(value, float):
            return Real(value)
        if isinstance(value, str):
            self._admit_length(len(value))
        elif abs(value) >= _LARGEST:
            raise LimitError(
                f"a number grew past the limit of {INTEGER_DIGITS:,} digits",
                "bound it with a condition such as lt(x, 1000)",
            )
        return value

    def _admit_length(self, length: int) -> None:
        if length > self._characters:
            raise LimitError(
                f"a string grew past the limit of {self._characters:,} characters",
                "bound its length with len and lt",
            )
