"""What an alert says, and the form in which an attacker's text is kept and shown."""

import enum


class Severity(enum.StrEnum):
    """In rising order."""

    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


class Verdict(enum.StrEnum):
    BLOCKED = "blocked"
    LOGGED = "logged"


def printable(text: str, most: int | None = None) -> str:
    """One line that can neither steer a terminal nor upset a database.

    Control, format and surrogate characters become Python's escapes, and so do those
    of four bytes in UTF-8. A second pass changes nothing.
    """
    shown = text if most is None else text[: most + 1]
    if not (shown.isascii() and shown.isprintable()):
        shown = "".join(
            char
            if char.isprintable() and char <= "\uffff"
            else char.encode("unicode_escape").decode()
            for char in shown
        )
    return shown if most is None or len(shown) <= most else shown[: most - 3] + "..."
