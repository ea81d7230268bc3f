"""The exit statuses, which scripts rely on."""

import enum


class Exit(enum.IntEnum):
    OK = 0
    ERROR = 1
    PENDING = 2
    UNCOVERED = 3
    INTERRUPTED = 130
