"""What the lexers of all servers are made of."""

import re
from typing import Final

# What stands for a value in a skeleton. The text may not have it outside a string.
MARK: Final = b"\x01"
# What an unquoted name is made of.
LETTER: Final = r"[\w$\x80-\xff]"


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def repeated(*options: str) -> str:
    # Before Python 3.11.5, a possessive loop keeps the position at which its last
    # option failed. This last option fails where it starts.
    return f"(?:{'|'.join(options)}|(?!))*+"


def compiled(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode(), re.S)
