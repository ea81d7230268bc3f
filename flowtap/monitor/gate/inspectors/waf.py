"""A web application firewall: ModSecurity, with OWASP's core rule set."""

import time
from pathlib import Path

from flowtap.model.rules import Protocol
from flowtap.monitor.gate.inspectors.base import Ends
from flowtap.monitor.gate.inspectors.modsecurity import RuleSet
from flowtap.monitor.gate.protocols.budget import Budget, Meter
from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.http.body import Body
from flowtap.monitor.gate.protocols.http.headers import Headers
from flowtap.monitor.gate.protocols.http.json_end import JsonEnd
from flowtap.monitor.gate.protocols.reader import Reader
from flowtap.monitor.gate.protocols.requests import Missing
from flowtap.monitor.gate.protocols.web import Web

MAX_BODY = 12 << 20

_SETTINGS = f"""
SecRuleEngine On
SecAuditEngine Off
SecRequestBodyAccess On
SecRequestBodyLimit {MAX_BODY}
SecRequestBodyNoFilesLimit {1 << 20}
SecRequestBodyLimitAction Reject
SecRule REQUEST_HEADERS:Content-Type "(?i)^[^;]*[/+]json" \
    "id:1001,phase:1,pass,nolog,ctl:requestBodyProcessor=JSON"
SecRule REQUEST_HEADERS:Content-Type "(?i)^[^;]*[/+]xml" \
    "id:1002,phase:1,pass,nolog,ctl:requestBodyProcessor=XML"
SecRule REQBODY_ERROR "!@eq 0" "id:1003,phase:2,deny,log,msg:'The body cannot be read'"
"""
_CORE_RULES = (
    "/etc/modsecurity/crs/crs-setup.conf",
    "/etc/modsecurity/crs/REQUEST-*.conf",
    "/usr/share/modsecurity-crs/rules/REQUEST-*.conf",
    "/etc/modsecurity/crs/RESPONSE-*.conf",
)
# By default it would allow neither PUT nor DELETE. Methods are for the policy to allow.
_AFTERWARDS = "SecRuleRemoveById 911100"
# The gate has decoded the body.
_STALE = (b"content-encoding",)


class Waf:
    """Its arguments are files of rules, which replace the distribution's."""

    def __init__(self, *files: str) -> None:
        self.rules = RuleSet()
        self.rules.add(_SETTINGS)
        for pattern in map(Path, files or _CORE_RULES):
            found = sorted(pattern.parent.glob(pattern.name))
            if not found and (files or pattern.name == "crs-setup.conf"):
                raise ValueError(
                    f"there is no {pattern}; is modsecurity-crs installed?"
                )
            for path in found:
                self.rules.add(str(path), is_file=True)
        self.rules.add(_AFTERWARDS)

    def open(self, ends: Ends) -> "_Connection | None":
        return _Connection(self.rules, ends) if ends.protocol == Protocol.HTTP else None


class _Request:
    def __init__(
        self, method: bytes, target: bytes, headers: Headers, body: Body | None
    ) -> None:
        self.method, self.target, self.headers, self.body = (
            method,
            target,
            headers,
            body,
        )
        self.content = bytearray()
        self._json_end = JsonEnd(False) if headers.media.endswith(b"json") else None
        if body is not None:
            body.copy = self.content

    def is_due(self) -> bool:
        """Whether a server could act on all of it."""
        if self.body is None or self.body.is_whole or self.body.is_abandoned:
            return True
        try:
            return bool(self._json_end and self._json_end.is_in(self.content, True))
        except (Missing, Unreadable):
            return True


class _Connection:
    def __init__(self, rules: RuleSet, ends: Ends) -> None:
        self._rules = rules
        self._ends = (
            *(ends.src_ip.encode(), ends.src_port),
            *(ends.dst_ip.encode(), ends.dst_port),
        )
        waiting: list[_Request] = []
        self._waiting = waiting
        self._meter = Meter(Budget())
        self._meter.onlooker = lambda *parts: waiting.append(_Request(*parts))
        self._reader: Reader = Web(self._meter, True)

    def __call__(self, from_client: bool, payload: bytes | memoryview) -> str | None:
        self._meter.begin_call(time.time())
        known = len(self._waiting)
        for event in self._reader.feed(from_client, bytes(payload)) if payload else ():
            for operation in getattr(event, "operations", ()):
                operation.shrink()
        reason = None
        for number, request in enumerate(list(self._waiting) if from_client else ()):
            if len(request.content) > MAX_BODY:
                found: str | None = f"the body is over {MAX_BODY >> 20} MiB"
            elif request.is_due() or not payload:
                found = self._objection(request, bytes(request.content))
            else:
                # A server may act on the head, before the body has come.
                reason = reason or (self._of_head(request) if number >= known else None)
                continue
            reason = reason or found
            self._waiting.remove(request)
            if request.body is not None:
                request.body.copy = None
        return reason

    def _of_head(self, request: _Request) -> str | None:
        return self._objection(
            request, b"", without=(b"content-type", b"content-length")
        )

    def _objection(
        self, request: _Request, body: bytes, without: tuple[bytes, ...] = ()
    ) -> str | None:
        fields, left_out = request.headers.fields, (*_STALE, *without)
        pairs = zip(fields[::2], fields[1::2], strict=True)
        headers = [pair for pair in pairs if pair[0].lower() not in left_out]
        if without:
            headers.append((b"Content-Length", b"0"))
        version = b"2.0" if self._reader.is_http2() else b"1.1"
        line = request.target, request.method, version
        return self._rules.objection(self._ends, line, headers, body)

    def __del__(self) -> None:
        self._reader.close()
