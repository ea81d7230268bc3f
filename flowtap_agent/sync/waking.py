"""Sleep until another thread has news."""

import threading


def take(event: threading.Event, seconds: float) -> bool:
    """Wait for an event and clear it. One set just as the time ends is not lost."""
    if happened := event.wait(seconds):
        event.clear()
    return happened
