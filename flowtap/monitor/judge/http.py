"""Read an HTTP request as its server would, or refuse to."""

from collections.abc import Sequence
from dataclasses import dataclass

MAX_BODY = 2**20


@dataclass(frozen=True, slots=True)
class HttpHead:
    """The bytes as sent: ``target`` is not unescaped, and no header is left out."""

    method: bytes
    target: bytes
    headers: Sequence[tuple[bytes, bytes]]
