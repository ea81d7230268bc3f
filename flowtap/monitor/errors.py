"""The failure that the daemon reports to its operator in words."""


class MonitorError(Exception):
    """Says what is wrong, where, and what to do next."""
