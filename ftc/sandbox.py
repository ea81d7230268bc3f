"""Evaluate a tenant's policy in a child process, under the kernel's limits.

The engine's own meter gives the better message. The child is for what the
meter cannot interrupt, and keeps the evaluation off the caller's interpreter
lock. It gets none of the caller's credentials.
"""

import contextlib
import importlib
import math
import os
import pickle
import resource
import signal
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn, TypeVar

from ftc import fork_server
from ftc.compile import verdict
from ftc.engine.evaluation import Facts
from ftc.engine.limits import Limits, out_of_memory, out_of_time
from ftc.errors import FtcError
from ftc.language import schema
from ftc.language.program import Program

TENANT_LIMITS = Limits(seconds=10, megabytes=256, rows=1_000_000, contracts=20_000)

# The hard limits lie this far beyond the meter's.
_SPARE_SECONDS = 2
_SPARE_MEGABYTES = 64
# How little of a processor the child may get before it is given up.
_SLOWDOWN = 10
_NICENESS = 5

_T = TypeVar("_T")

_kept: fork_server.ForkServer | None = None


def interpreter() -> Path:
    """Under uWSGI or mod_wsgi, ``sys.executable`` is the server or another Python."""
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    own = Path(sys.exec_prefix, "bin", name)
    return own if own.exists() else Path(sys.base_exec_prefix, "bin", name)


def keep_ready(module: ModuleType) -> None:
    """For a service: calls of that module's functions then start no new Python."""
    global _kept
    _kept = _start(module.__name__)


def _start(*modules: str) -> fork_server.ForkServer:
    environment = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    if "TZ" in os.environ:
        environment["TZ"] = os.environ["TZ"]
    argv = [str(interpreter()), "-P", "-m", "ftc.sandbox", *modules]
    return fork_server.ForkServer(argv, environment)


def decide(
    program: Program,
    facts: Facts,
    owners: Mapping[str, str],
    limits: Limits = TENANT_LIMITS,
) -> verdict.Verdict:
    """As `ftc.compile.verdict.decide`. Blocks only the calling thread."""
    used = {table.name for table in program.widths} | schema.MONITOR_TABLES
    used |= program.datasource_tables
    facts = {name: rows for name, rows in facts.items() if name in used}
    return call(verdict.decide, (program, facts, dict(owners), limits), limits)


def call(
    function: Callable[..., _T],
    arguments: tuple[Any, ...],
    limits: Limits = TENANT_LIMITS,
) -> _T:
    """Run a module's function in the child, and return or raise what it does."""
    given = pickle.dumps((function, arguments, limits))
    if _kept:
        child = _kept.run(given)
    else:
        with contextlib.closing(_start()) as server:
            child = server.run(given)
    if child.status in (-signal.SIGXCPU, -signal.SIGALRM):
        raise out_of_time(limits)
    if child.status != 0:
        how = "early" if child.status is None else f"with status {child.status}"
        last_words = child.errors.decode(errors="replace").strip().split("\n")[-1]
        raise FtcError(f"evaluation ended {how}: {last_words}")
    # The child runs only our own code, so its pickle is as good as ours.
    result: _T | FtcError = pickle.loads(child.output)
    if isinstance(result, FtcError):
        raise result
    return result


def _answer() -> NoReturn:
    os.nice(_NICENESS)
    function, arguments, limits = pickle.load(sys.stdin.buffer)
    refusal = pickle.dumps(out_of_memory(limits))
    _confine(limits)
    try:
        try:
            answer = pickle.dumps(function(*arguments))
        except FtcError as error:
            answer = pickle.dumps(error)
    except MemoryError:
        answer = refusal
    sys.stdout.buffer.write(answer)
    sys.stdout.buffer.flush()
    os._exit(0)  # Freeing the rows one by one would only delay the caller.


def _confine(limits: Limits) -> None:
    with open("/proc/self/statm") as statm:
        size = int(statm.read().split()[0]) * resource.getpagesize()
    spent = sum(os.times()[:2])
    # Both signals end the process, whatever it is doing.
    for number in (signal.SIGALRM, signal.SIGXCPU):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.alarm(math.ceil((limits.seconds + _SPARE_SECONDS) * _SLOWDOWN + 30))
    for kind, most in (
        (resource.RLIMIT_AS, size + (limits.megabytes + _SPARE_MEGABYTES) * 2**20),
        (resource.RLIMIT_CPU, math.ceil(spent + limits.seconds + _SPARE_SECONDS)),
        (resource.RLIMIT_CORE, 0),
    ):
        hard = resource.getrlimit(kind)[1]
        unbounded = hard == resource.RLIM_INFINITY
        resource.setrlimit(kind, (most if unbounded else min(most, hard), hard))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        importlib.import_module(name)
    fork_server.serve(_answer)
