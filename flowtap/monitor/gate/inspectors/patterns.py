"""Block a payload that matches a regular expression, however it is cut."""

import contextlib
import re
from pathlib import Path

import hyperscan

from flowtap.monitor.gate.inspectors.base import Ends

_LOOKS_AHEAD = re.compile(r"(?<!\\)(?:\\\\)*(?:\\[bBzZ]|\$)\)*(?:\||\Z)").search


class Patterns:
    """Each line of its files is a name and an expression, or a comment after ``#``."""

    is_light = True

    def __init__(self, *files: str) -> None:
        self.names: list[str] = []
        expressions = []
        for file in files:
            lines = Path(file).read_text("utf-8-sig").splitlines()
            for number, line in enumerate(lines, 1):
                words = line.strip().split(None, 1)
                if words and not words[0].startswith("#"):
                    if len(words) < 2:
                        raise ValueError(f"{file}:{number} has no expression")
                    if _LOOKS_AHEAD(words[1]):
                        raise ValueError(
                            f"{file}:{number} would match only after its bytes have "
                            "gone on; take the anchor off its end"
                        )
                    self.names.append(words[0])
                    expressions.append(words[1].encode())
        if not expressions:
            raise ValueError("it has no patterns; name a file with some")
        try:
            self.database = _compiled(expressions)
        except hyperscan.error as error:
            raise ValueError(self._fault(expressions) or error) from None

    def _fault(self, expressions: list[bytes]) -> str:
        for name, expression in zip(self.names, expressions, strict=True):
            try:
                _compiled([expression])
            except hyperscan.error as error:
                return f"the pattern {name} is not valid: {error}"
        return ""

    def open(self, ends: Ends) -> "_Scan":
        return _Scan(self)


def _compiled(expressions: list[bytes]) -> hyperscan.Database:
    database = hyperscan.Database(mode=hyperscan.HS_MODE_STREAM)
    numbers = list(range(len(expressions)))
    database.compile(expressions, numbers, flags=hyperscan.HS_FLAG_SINGLEMATCH)
    return database


class _Scan:
    def __init__(self, patterns: Patterns) -> None:
        self._names = patterns.names
        found: list[int] = []
        self._found = found
        # A stream keeps no reference of its own to this.
        self._note = lambda number, *_: found.append(number)
        self._closing = contextlib.ExitStack()
        self._streams = [
            self._closing.enter_context(patterns.database.stream(self._note))
            for _ in range(2)
        ]

    def __call__(self, from_client: bool, payload: bytes | memoryview) -> str | None:
        self._streams[from_client].scan(bytes(payload))
        if not self._found:
            return None
        name = self._names[self._found[0]]
        self._found.clear()
        return f"the {'client' if from_client else 'server'} sent the pattern {name}"

    def __del__(self) -> None:
        self._closing.close()
