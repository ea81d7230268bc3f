"""What the scenario needs of a cloud's machines."""

from collections.abc import Callable, Sequence
from typing import Protocol

Shell = Callable[[Sequence[str]], str]
"""Runs a command as root in one guest. Returns its output, or raises if it fails."""


class Driver(Protocol):
    """It is made for one test, and gives that test the cleanups for what it makes."""

    def connect(self, subnet_id: str) -> None:
        """Do what it takes to reach guests on this subnet."""

    def boot(self, port_id: str, location: str | None) -> Shell:
        """Make a guest with this one port, and wait until it runs commands."""

    def destroy(self, port_id: str) -> None:
        """Delete the guest, and leave its port free for its owner to delete."""
