"""Poll until the cloud has done what was asked of it."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from openstack import exceptions

# An agent may report an error that its next pass mends.
_ERROR_GRACE_SECONDS = 3.0

_T = TypeVar("_T")


class NotYet(Exception):
    """Raised by a poll. ``failed`` has the ids of what is in error, not just slow."""

    def __init__(self, why: str, failed: Iterable[str] = ()) -> None:
        super().__init__(why)
        self.failed = frozenset(failed)


def wait(poll: Callable[[], _T], timeout: float) -> _T:
    """Return what ``poll`` does, once it no longer raises `NotYet`."""
    deadline = time.monotonic() + timeout
    failing_since: dict[str, float] = {}
    pause = 0.1
    while True:
        try:
            return poll()
        except NotYet as state:
            now = time.monotonic()
            failing_since = {id: failing_since.get(id, now) for id in state.failed}
            graces = (since + _ERROR_GRACE_SECONDS for since in failing_since.values())
            give_up = min([deadline, *graces])
            if now >= give_up and state.failed:
                raise exceptions.ResourceFailure(str(state)) from None
            if now >= give_up:
                raise exceptions.ResourceTimeout(
                    f"After {timeout:g} s, {state}"
                ) from None
        time.sleep(min(pause, give_up - now))
        pause = min(pause * 1.5, 2.0)
