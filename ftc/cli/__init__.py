"""The ``ftc`` command."""

from ftc.cli.entry import main

__all__ = ["main"]
