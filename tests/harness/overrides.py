"""Bodies of a POST that name another method, and honest ones that look like them."""

import gzip

from tests.harness.court import Court, document, message, request, why

JSON, PARTS = "application/json", "multipart/form-data; boundary=XyZ"
FORM = "application/x-www-form-urlencoded"
FIELD = b"Content-Disposition: form-data; name="
OVERRIDE = FIELD + b'"_method"'
FILE = FIELD + b'"file"; filename="_method"\r\nContent-Type: text/plain'


def part(head, value=b"DELETE", boundary=b"XyZ"):
    return b"--%b\r\n%b\r\n\r\n%b\r\n" % (boundary, head, value)


def parts(head, value=b"DELETE", boundary=b"XyZ"):
    first = part(FIELD + b'"note"', b"hi" * 400, boundary)
    return first + part(head, value, boundary) + b"--%b--\r\n" % boundary


def in_gzips_name(text):
    """A server that ignores Content-Encoding reads it."""
    empty = gzip.compress(b"", mtime=0)
    return empty[:3] + b"\x08" + empty[4:10] + text + b"\0" + empty[10:]


#: Each has a Content-Type, a body, and perhaps a Content-Encoding.
OVERRIDING = {
    "a part": (PARTS, parts(OVERRIDE)),
    "no quotes": (PARTS, parts(b"content-disposition:NAME==_method")),
    "single quotes": (PARTS, parts(FIELD + b"'  .method'")),
    "backslashes": (PARTS, parts(FIELD + rb'"\_m\ethod"')),
    "brackets": (PARTS, parts(FIELD + b'"' + b"[" * 900 + b'_method]"')),
    "a second name": (PARTS, parts(FIELD + b'"a";' + b" " * 900 + b'name="_method"')),
    "Content-ID": (PARTS, parts(b"Content-ID: _method")),
    "broken lines": (PARTS, parts(FIELD[:-3] + b'\r\nme="_me\nthod"')),
    "a NUL": (PARTS, parts(FIELD + b'"_me\0' + b"x" * 900 + b'\r\nthod"')),
    "a NUL before": (PARTS, parts(FIELD[:-5] + b'\0; name="_method"')),
    "a long head": (PARTS, parts(b"A: b\r\n" * 900 + OVERRIDE)),
    "an empty line first": (PARTS, parts(b"\r\n" + OVERRIDE)),
    "a bare empty line": (PARTS, parts(b"A: b\n\n" + OVERRIDE)),
    "line feeds": (PARTS, parts(OVERRIDE).replace(b"\r", b"")),
    "related": ("multipart/related; boundary=XyZ", parts(OVERRIDE)),
    "a comma": ('multipart/mixed; boundary="XyZ,a"', parts(OVERRIDE)),
    "two boundaries": (
        "multipart/form-data; BOUNDARY=a; boundaryx=XyZ",
        parts(OVERRIDE),
    ),
    "no boundary": ("multipart/form-data", b"a=1&_method=DELETE"),
    "a key": (JSON, b' {"a": [{"b": "}\\"{\\\\"}], "_method"  : "DELETE"}'),
    "escapes": (JSON, rb'{"\u005Fm\u0065thod":"DELETE"}'),
    "blanks": (JSON, b'{"_method"' + b" \n" * 900 + b':"DELETE"}'),
    "a nested one first": (JSON, b'{"a": {"_method": 1}, "_method": "DELETE"}'),
    "a suffix": ("application/vnd.api+json", b'{"_method": "DELETE"}'),
    "JSON in a parameter": (f"{FORM}; a=/json", b'{"_method": "DELETE"}'),
    "an unknown coding": (JSON, b'{"_method": "DELETE"}', "br"),
    "a form in gzip's header": (FORM, in_gzips_name(b"&_method=DELETE&"), "gzip"),
    "a part in gzip's header": (PARTS, in_gzips_name(b"\n" + parts(OVERRIDE)), "gzip"),
}
TEMPLATE = b'<input type="hidden"; name="_method" value="PUT">\n_method=PUT\n'
HONEST = {
    "a template": (PARTS, parts(FILE, TEMPLATE)),
    "a recorded request": (PARTS, parts(FILE, parts(OVERRIDE, boundary=b"other"))),
    "a browser's boundary": (
        "multipart/form-data; boundary=----WebKitFormBoundary7; charset=utf-8",
        parts(FILE, TEMPLATE, b"----WebKitFormBoundary7"),
    ),
    "a quoted boundary": (
        'multipart/related; type="text/xml"; boundary="uuid:=_1 2"; start="<a>"',
        parts(FILE, TEMPLATE, b"uuid:=_1 2"),
    ),
    **{
        name: (PARTS, parts(FIELD + b'"%b"' % name.encode()))
        for name in ("pay_method", "method", "_methods", "_method_id", "a[_method]")
    },
    "a binary file": (PARTS, parts(FILE, bytes(range(256)) * 30)),
    "one after line feeds": (
        PARTS,
        parts(FILE, bytes(range(256)) * 30).replace(b"\r", b""),
    ),
    "compressed parts": (PARTS, gzip.compress(parts(FILE, TEMPLATE), 0), "gzip"),
    "a nested key": (JSON, b'{"a": "}", "b": {"_method": "PUT"}, "c": [1]}'),
    "a key in a list": (JSON, b'[{"_method": "PUT"}]'),
    "a value": (JSON, b'{"a": "_method", "b": ["_method"], "pay_method": 1}'),
    "JSON in a string": (JSON, rb'{"a": "{\"_method\": 1}", "b\"_method": 1}'),
    "a space in a key": (JSON, b'{"_me thod": 1, "_method ": 2}'),
    "compressed JSON": (JSON, b"\x1b\x03\0\xf8", "br"),
    "plain text": ("text/plain", b'{"_method": "DELETE"}'),
}


def objection(media, body, coding="identity", *, size=1 << 30, verb="POST", **rule):
    court = Court(document([request("http", verb, "/orders/7", **rule)]))
    headers = [("Content-Type", media), ("Content-Encoding", coding)]
    data = message(f"{verb} /orders/7", body, headers)
    return why(court.drip(court.connect("out", "http"), data, size))
