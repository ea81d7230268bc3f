"""Keep Python's garbage collector away while very many objects are made."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Rows and flows form no cycles, and scanning millions can double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if not gc.get_freeze_count():
                # This moves the new objects to the oldest generation without scanning
                # them. Otherwise the next allocation would scan them all.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
