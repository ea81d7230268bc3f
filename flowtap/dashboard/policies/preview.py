"""Ask another process what a policy would do.

The text is a tenant's, so the web process neither parses nor evaluates it. It starts
the planner, which uses the sandbox of ``ftc serve`` for both.
"""

import dataclasses
import logging
import os
import pickle
import subprocess
import sys
import threading

from flowtap.dashboard.login import Login
from ftc import sandbox

LOG = logging.getLogger(__name__)

_SECONDS = 240
# For each web process. A preview may take a processor and about 500 MB.
_TURNS = threading.BoundedSemaphore(2)


class Busy(Exception):
    """Too many previews are under way."""


class Failed(Exception):
    """The planner gave no answer. The log says why."""


@dataclasses.dataclass(frozen=True)
class Draft:
    #: Of the stored policy that it would replace, if any.
    id: str | None
    name: str
    mode: str
    text: str


@dataclasses.dataclass(frozen=True)
class Problem:
    message: str
    #: Both count from 1, and are 0 for what has no place in the draft.
    line: int = 0
    column: int = 0


@dataclasses.dataclass(frozen=True)
class Change:
    #: A key of `Preview.counts`.
    kind: str
    action: str
    src_port_id: str
    dst_port_id: str
    monitor_id: str | None
    flow: str
    #: Its other attributes or, for an update, those that change.
    details: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Preview:
    """The lists are cut to what a page can show, and the counts are whole."""

    errors: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()
    #: Of create, update, delete, held and unchanged.
    counts: dict[str, int] = dataclasses.field(default_factory=dict)
    changes: tuple[Change, ...] = ()
    #: The addresses that services gain and lose.
    addresses: tuple[str, ...] = ()
    #: Ports' ids, with the reasons.
    uncovered: tuple[tuple[str, str], ...] = ()
    uncovered_count: int = 0


def of(draft: Draft, login: Login) -> Preview:
    # Refuses at once, as a request that waited would hold one of Horizon's threads.
    if not _TURNS.acquire(blocking=False):
        raise Busy
    try:
        child = subprocess.run(
            [sandbox.interpreter(), "-P", "-m", "flowtap.dashboard.policies.planner"],
            input=pickle.dumps((draft, login)),
            capture_output=True,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            timeout=_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        LOG.error("A policy's preview failed: %s", error)
        raise Failed from error
    finally:
        _TURNS.release()
    if child.returncode:
        last_words = child.stderr.decode(errors="replace")[-2000:]
        LOG.error("A policy's preview ended with %d: %s", child.returncode, last_words)
        raise Failed
    # The child runs only our own code, so its pickle is as good as ours.
    preview: Preview = pickle.loads(child.stdout)
    return preview
