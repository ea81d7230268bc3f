"""Decode a file, however an editor saved it."""

import json


class Undecodable(ValueError):
    def __init__(self, error: UnicodeDecodeError) -> None:
        super().__init__(
            f"byte {error.object[error.start]:#04x} is not valid "
            f"{error.encoding.upper()}; save the file as UTF-8"
        )
        before = error.object[: error.start].decode(error.encoding, "replace")
        self.line = before.count("\n") + 1
        self.column = len(before) - before.rfind("\n")


def decode(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise Undecodable(error) from None
