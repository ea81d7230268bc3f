"""The options of signatures that match forbidden HTTP requests.

They read the request line as it was sent, so nothing depends on how Suricata is
told to normalise it. A project's text is written as hex escapes, but for letters
and digits.
"""

from collections.abc import Iterable, Iterator

from flowtap.model.rules import RequestRule
from flowtap.monitor.gate.protocols.http.request import OVERRIDES

# No client escapes these, so an escaped one matches no rule.
_UNRESERVED = b"-._~"
_PARAMETER = r"(?:_|%5f)method(?:=|%5b|\[)"
_LINE = r"^[A-Z][A-Z_-]* \x2f[\x21\x22\x24-\x7e]* HTTP\x2f1\.[01]$"
_BAD_PATH = "|".join(
    (
        r"[\x3b\x5c]|\x2f\x2f|\x2f(?:\.|%2e){1,2}(?:%20)*[\x2f? ]",
        r"%(?![0-9a-f]{2})|%(?:[01].|2[3f]|3[bf]|5c|7f|c[01]|e0%[89]|f0%8|25[0-9a-fu%])",
    )
)
_EVENTS = (
    "duplicate_content_length_field_in_request",
    "invalid_content_length_field_in_request",
    "invalid_request_chunk_len",
    "invalid_request_field_folding",
    "invalid_transfer_encoding_value_in_request",
    "request_field_missing_colon",
    "request_field_too_long",
    "request_header_invalid",
    "request_line_invalid",
)
_NAMES = "|".join(name.replace("-", "[-_]") for name in ("upgrade", *OVERRIDES))

# By the cause that an alert gives.
AMBIGUOUS = {
    "the request line is not plain HTTP/1": [
        f'http.request_line; pcre:!"/{_LINE}/";',
        'http.method; content:"CONNECT";',
    ],
    "servers read the path differently": [
        rf'http.request_line; pcre:"/^\S+ [^? ]*?(?:{_BAD_PATH})/i";'
    ],
    "the request overrides its method or path, or asks for an upgrade": [
        rf'http.header_names; pcre:"/\n(?:{_NAMES})\r/i";',
        rf'http.request_line; pcre:"/[?&\x3b]{_PARAMETER}/i";',
        'http.content_type; content:"x-www-form-urlencoded"; nocase; '
        rf'http.request_body; pcre:"/(?:^|[&\x3b]){_PARAMETER}/i";',
    ],
    "the request's framing is ambiguous": [
        'http.header_names; content:"|0a|content-length|0d|"; nocase; '
        'content:"|0a|transfer-encoding|0d|"; nocase;',
        r'http.header; pcre:"/^transfer-encoding:(?! chunked\r)/im";',
        r'http.header; pcre:"/^content-length:(?! \d{1,18}\r)/im";',
        'http.header_names; content:"|0a|transfer-encoding|0d|"; nocase; '
        'http.protocol; content:"1.0";',
        *(f"app-layer-event:http.{event};" for event in _EVENTS),
    ],
}


def unlisted(rules: Iterable[RequestRule]) -> Iterator[str]:
    """One for each method, to keep them short, and one for the other methods."""
    paths: dict[str, set[str]] = {}
    for rule in rules:
        paths.setdefault(rule.action, set()).add(_path(rule.target))
    for_all = paths.pop("*", set())
    for method, own in sorted(paths.items()):
        start = f'content:"|{method.encode().hex(" ")} 20|"; startswith;'
        yield f"http.request_line; {start} {_none_of(own | for_all)}"
    others = "".join(f"(?!{_literal(method)} )" for method in sorted(paths))
    yield f'http.request_line; pcre:"/^{others}./"; {_none_of(for_all)}'.rstrip()


def _none_of(paths: set[str]) -> str:
    return rf'pcre:!"/^\S+ (?:{"|".join(sorted(paths))})[? ]/";' if paths else ""


def _path(pattern: str) -> str:
    segments = [
        r"[^\x2f? ]+" if segment == "*" or segment[:1] == "{" else _literal(segment)
        for segment in pattern.removesuffix("/**").split("/")
    ]
    rest = r"(?:\x2f[^? ]*)?" if pattern.endswith("/**") else ""
    return r"\x2f".join(segments) + rest


def _literal(text: str) -> str:
    return "".join(map(_byte, text.encode()))


def _byte(byte: int) -> str:
    if bytes([byte]).isalnum():
        return chr(byte)
    raw, escaped = rf"\x{byte:02x}", f"%(?i:{byte:02x})"
    if byte in _UNRESERVED:
        return raw
    return f"(?:{raw}|{escaped})" if 0x20 < byte < 0x7F else escaped
