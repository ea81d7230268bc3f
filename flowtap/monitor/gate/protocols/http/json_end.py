"""Tell when a decoder could have a whole JSON value, though its message is not over."""

import re
from typing import Final

# Comments, other quotes and UTF-16: lenient decoders end the value elsewhere.
_LENIENT: Final = b"/#'\0\xef\xfe\xff"
_OUTSIDE_STRING: Final = re.compile(rb'[][{}"%s]' % _LENIENT).search
_INSIDE_STRING: Final = re.compile(rb'["\\]').search
NOT_BLANK: Final = re.compile(rb"[^ \t\r\n]").search


class JsonEnd:
    """Reads each byte of a growing text once."""

    def __init__(self, is_form: bool) -> None:
        self._is_form = is_form
        self._at = self._depth = 0
        self._in_string = False

    def is_in(self, text: bytearray, must_be_json: bool) -> bool:
        """Also true as soon as only a lenient decoder could find the end.

        Unless it ``must_be_json``, only an object is taken for JSON.
        """
        if not self._depth:
            first = NOT_BLANK(text, self._at)
            self._at = first.start() if first else len(text)
            if first is None or not (must_be_json or first[0] == b"{"):
                return False
            if first[0] not in b"{[":
                return not self._is_form or first[0] in _LENIENT
        while self._at < len(text):
            search = _INSIDE_STRING if self._in_string else _OUTSIDE_STRING
            found = search(text, self._at)
            if found is None:
                self._at = len(text)
                break
            mark: int = text[found.start()]
            self._at = found.end()
            if mark == ord("\\"):
                self._at += 1
            elif mark == ord('"'):
                self._in_string = not self._in_string
            elif mark in (ord("{"), ord("[")):
                self._depth += 1
            elif mark in (ord("}"), ord("]")) and self._depth > 1:
                self._depth -= 1
            else:
                return True
        return False
