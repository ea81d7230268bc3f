"""Say why HTTP is refused: in an alert, and to the client."""

from typing import Final
from urllib.parse import quote

from flowtap.monitor.gate.protocols.findings import Unreadable, malformed

# With its head, the answer fits the smallest segment that IPv6 allows.
_MAX_TEXT: Final = 900
_FORBIDDEN: Final = (
    b"HTTP/1.1 403 Forbidden\r\n"
    b"Content-Type: text/plain; charset=utf-8\r\n"
    b"X-Content-Type-Options: nosniff\r\n"
    b"Cache-Control: no-store\r\n"
    b"Connection: close\r\n"
    b"Content-Length: %d\r\n\r\n"
)
# Words in llhttp's reasons, and what we call the fault. The first that fits counts.
_FAULTS: Final = (
    ("can't be present", "both Content-Length and Transfer-Encoding"),
    ("Duplicate Content-Length", "the HTTP header content-length more than once"),
    ("Content-Length", "a malformed Content-Length"),
    ("Transfer-Encoding", "a Transfer-Encoding other than HTTP/1.1's chunked"),
    ("after chunk data", "an HTTP chunk that is longer than it says"),
    ("expected CR", "an HTTP line that ends without a carriage return"),
    ("hunk", "a malformed HTTP chunk size"),
    ("whitespace after header", "a folded HTTP header"),
    ("space after start", "a folded HTTP header"),
    ("header", "a malformed HTTP header"),
)


def unparsed(error: Exception, sender: str) -> Unreadable:
    """For an error of httptools."""
    reason = str(error)
    for words, fault in _FAULTS:
        if words in reason:
            return malformed(fault, sender)
    kind = "request" if sender == "client" else "response"
    return malformed(f"what is not an HTTP/1 {kind} ({reason})", sender)


def forbidden(text: str, is_head: bool) -> bytes:
    """A 403 with this text. The answer to a HEAD has no body."""
    body = _body(text)
    return _FORBIDDEN % len(body) + (b"" if is_head else body)


def for_http2(
    text: str, is_call: bool, is_head: bool
) -> tuple[list[tuple[bytes, bytes]], bytes]:
    """The same as headers and a body. A gRPC call gets PERMISSION_DENIED."""
    if not is_call:
        fields = [(b":status", b"403"), (b"content-type", b"text/plain; charset=utf-8")]
        fields += [
            (b"x-content-type-options", b"nosniff"),
            (b"cache-control", b"no-store"),
        ]
        return fields, b"" if is_head else _body(text)
    message = quote(" ".join(text.split()), safe=" /:=+.,-'\"")[:_MAX_TEXT].strip()
    fields = [(b":status", b"200"), (b"content-type", b"application/grpc")]
    return [*fields, (b"grpc-status", b"7"), (b"grpc-message", message.encode())], b""


def _body(text: str) -> bytes:
    return text.encode()[:_MAX_TEXT].decode(errors="ignore").encode() + b"\n"
