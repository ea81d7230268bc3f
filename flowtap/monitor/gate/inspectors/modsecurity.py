"""The binding to libmodsecurity 3."""

import ctypes
import re
from collections.abc import Iterable
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p

_LOG = ctypes.CFUNCTYPE(None, c_void_p, c_char_p)
_MATCH = re.compile(rb'\[id "(\d+)"\].*?\[msg "([^"]*)"\]', re.S)


class _Intervention(ctypes.Structure):
    _fields_ = (
        *(("status", c_int), ("pause", c_int)),
        *(("url", c_void_p), ("log", c_void_p), ("disruptive", c_int)),
    )


_SIGNATURES = {
    "init": (c_void_p,),
    "set_log_cb": (None, c_void_p, _LOG),
    "create_rules_set": (c_void_p,),
    "rules_add": (c_int, c_void_p, c_char_p, POINTER(c_char_p)),
    "rules_add_file": (c_int, c_void_p, c_char_p, POINTER(c_char_p)),
    "new_transaction": (c_void_p, c_void_p, c_void_p, c_void_p),
    "process_connection": (c_int, c_void_p, c_char_p, c_int, c_char_p, c_int),
    "process_uri": (c_int, c_void_p, c_char_p, c_char_p, c_char_p),
    "add_request_header": (c_int, c_void_p, c_char_p, c_char_p),
    "process_request_headers": (c_int, c_void_p),
    "append_request_body": (c_int, c_void_p, c_char_p, c_size_t),
    "process_request_body": (c_int, c_void_p),
    "intervention": (c_int, c_void_p, POINTER(_Intervention)),
    "transaction_cleanup": (None, c_void_p),
}


class RuleSet:
    def __init__(self) -> None:
        try:
            self._library = library = ctypes.CDLL("libmodsecurity.so.3")
        except OSError:
            raise ValueError("install libmodsecurity3 and modsecurity-crs") from None
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(library, f"msc_{name}")
            function.restype, function.argtypes = result, arguments
        self._free = ctypes.CDLL(None).free
        self._free.argtypes = [c_void_p]
        self._engine, self._rules = library.msc_init(), library.msc_create_rules_set()
        self._logged: list[bytes] = []
        self._log = _LOG(lambda _, line: self._logged.append(line))
        library.msc_set_log_cb(self._engine, self._log)

    def add(self, text: str, is_file: bool = False) -> None:
        library, error = self._library, c_char_p()
        add = library.msc_rules_add_file if is_file else library.msc_rules_add
        if add(self._rules, text.encode(), byref(error)) < 0:
            raise ValueError((error.value or b"").decode(errors="replace"))

    def objection(
        self,
        ends: tuple[bytes, int, bytes, int],
        line: tuple[bytes, bytes, bytes],
        headers: Iterable[tuple[bytes, bytes]],
        body: bytes,
    ) -> str | None:
        """``line`` is the target, the method and the version."""
        library, verdict = self._library, _Intervention(200)
        self._logged.clear()
        handle = library.msc_new_transaction(self._engine, self._rules, None)
        library.msc_process_connection(handle, *ends)
        library.msc_process_uri(handle, *line)
        for name, value in headers:
            library.msc_add_request_header(handle, name, value)
        library.msc_process_request_headers(handle)
        if not library.msc_intervention(handle, byref(verdict)):
            library.msc_append_request_body(handle, body, len(body))
            library.msc_process_request_body(handle)
            library.msc_intervention(handle, byref(verdict))
        library.msc_transaction_cleanup(handle)
        if verdict.log:
            self._logged.append(ctypes.string_at(verdict.log))
        self._free(verdict.log)
        self._free(verdict.url)
        if not verdict.disruptive:
            return None
        found = {m[1]: m[2] for text in self._logged if (m := _MATCH.search(text))}
        rules = b"; ".join(b"rule %b: %b" % pair for pair in found.items())
        return rules.decode(errors="replace") or "the request is over a limit"
