"""Wait for a condition, on a machine that may be very slow."""

import os
import time

# The kernel datapath runs in an emulated guest.
SLOWNESS = 2 if os.environ.get("FLOWTAP_DATAPATH") == "system" else 1
PATIENCE = 120 * SLOWNESS


def holds(condition, seconds=PATIENCE, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(pause)
    return result


def eventually(check, seconds=PATIENCE, pause=0.2):
    """Run `check` until it no longer fails an assertion."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return check()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(pause)


def quiet():
    """Long enough for a frame that should not come to have come."""
    time.sleep(0.3 * SLOWNESS)
