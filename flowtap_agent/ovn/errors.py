"""The error that ends the daemon with a message."""


class StartError(Exception):
    """Its text says what is wrong, and what to do."""
