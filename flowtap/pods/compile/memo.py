"""Results that the next pass may need again."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

_T = TypeVar("_T")


class Memo:
    """It keeps only what the last pass has used, so a rollout leaves nothing behind."""

    def __init__(self) -> None:
        self._old: dict[Hashable, Any] = {}
        self._new: dict[Hashable, Any] = {}

    def begin_pass(self) -> None:
        self._old, self._new = self._new, {}

    def __call__(self, make: Callable[..., _T], *inputs: Hashable) -> _T:
        key = make, inputs
        if (found := self._new.get(key)) is None:
            self._new[key] = found = self._old.get(key) or make(*inputs)
        return cast(_T, found)
