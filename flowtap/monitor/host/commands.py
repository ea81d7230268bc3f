"""Find and run the system's programs."""

import os
import shlex
import shutil
import subprocess

from flowtap.monitor.errors import MonitorError

# A service's PATH often lacks these.
_ALSO = ("/usr/sbin", "/sbin", "/opt/zeek/bin")
_SECONDS = 60


def _which(program: str) -> str | None:
    path = os.pathsep.join((os.environ.get("PATH", os.defpath), *_ALSO))
    return shutil.which(program, path=path)


def has(program: str) -> bool:
    return _which(program) is not None


def find(program: str) -> str:
    if found := _which(program):
        return os.path.abspath(found)
    raise MonitorError(f"cannot find the program {program}; install it")


def run(program: str, *arguments: str, input: str = "") -> str:
    """Return the output of a command that must succeed."""
    what = shlex.join((program, *arguments))
    try:
        done = subprocess.run(
            [find(program), *arguments],
            input=input,
            capture_output=True,
            text=True,
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise MonitorError(f"'{what}' did not end in {_SECONDS} s") from None
    if done.returncode:
        raise MonitorError(f"'{what}' failed: {done.stderr.strip()}")
    return done.stdout
