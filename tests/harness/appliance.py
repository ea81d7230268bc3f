"""An inline appliance in a process of its own, which is scheduled apart from others."""

import contextlib
import subprocess
import sys

from flowtap.lab.lab import Lab
from tests.harness.guest import Guest


@contextlib.contextmanager
def apart(lab, guest):
    """Yields the process that hands the guest's frames back meanwhile."""
    argv = [sys.executable, "-m", __name__, lab.name, guest.vm.name]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, **pipes) as process:
        try:
            assert process.stdout.readline()
            guest.on_tagged = None
            yield process
        finally:
            guest.hand_back()
            process.kill()


def _serve(lab, vm):
    Guest(Lab(lab).vm(vm), vm, None, (), None).hand_back()
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
