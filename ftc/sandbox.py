"""Evaluate a tenant's policy in a child process, under the kernel's limits.

The engine's own meter gives the better message. The child is for what the
meter cannot interrupt, and keeps the evaluation off the caller's interpreter
lock. It gets none of the caller's credentials.
"""

import math
import os
import pickle
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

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


def interpreter() -> Path:
    """Under uWSGI or mod_wsgi, ``sys.executable`` is the server or another Python."""
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    own = Path(sys.exec_prefix, "bin", name)
    return own if own.exists() else Path(sys.base_exec_prefix, "bin", name)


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
    environment = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    if "TZ" in os.environ:
        environment["TZ"] = os.environ["TZ"]
    try:
        child = subprocess.run(
            [interpreter(), "-P", "-m", "ftc.sandbox"],
            input=pickle.dumps((function, arguments, limits)),
            capture_output=True,
            env=environment,
            timeout=(limits.seconds + _SPARE_SECONDS) * _SLOWDOWN + 30,
        )
    except subprocess.TimeoutExpired:
        raise out_of_time(limits) from None
    if child.returncode == -signal.SIGXCPU:
        raise out_of_time(limits)
    if child.returncode:
        last_words = child.stderr.decode(errors="replace").strip().split("\n")[-1]
        raise FtcError(f"evaluation ended with status {child.returncode}: {last_words}")
    # The child runs only our own code, so its pickle is as good as ours.
    result: _T | FtcError = pickle.loads(child.stdout)
    if isinstance(result, FtcError):
        raise result
    return result


def _serve() -> None:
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
    for kind, most in (
        (resource.RLIMIT_AS, size + (limits.megabytes + _SPARE_MEGABYTES) * 2**20),
        (resource.RLIMIT_CPU, math.ceil(spent + limits.seconds + _SPARE_SECONDS)),
        (resource.RLIMIT_CORE, 0),
    ):
        hard = resource.getrlimit(kind)[1]
        unbounded = hard == resource.RLIM_INFINITY
        resource.setrlimit(kind, (most if unbounded else min(most, hard), hard))


if __name__ == "__main__":
    _serve()
