"""Read the files that a command is given."""

import json
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from osc_lib.exceptions import CommandError

from flowtap import encoding
from flowtap.model import rules
from flowtap.model.rules import dialects

LOG = logging.getLogger(__name__)


def read_text(path: str, what: str) -> str:
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        text = encoding.decode(data)
    except OSError as error:
        raise CommandError(f"Cannot read {_name(path)}: {error.strerror}") from None
    except encoding.Undecodable as error:
        raise CommandError(
            f"{_name(path)}, line {error.line}, column {error.column}: {error}"
        ) from None
    if not text.strip():
        raise CommandError(f"There is no {what} in {_name(path)}: it is empty")
    return text


def read_rules(path: str) -> dict[str, Any]:
    """Only as JSON: the server judges them, and may know a newer format."""
    try:
        document = json.loads(read_text(path, "JSON"), object_pairs_hook=_unique)
    except json.JSONDecodeError as error:
        raise CommandError(
            f"{_name(path)}, line {error.lineno}, column {error.colno}: {error.msg}"
        ) from None
    except (rules.RulesError, RecursionError) as error:
        raise CommandError(f"{_name(path)}: {error}") from None
    if not isinstance(document, dict):
        raise CommandError(f"{_name(path)}: the rules must be a JSON object")
    for warning in _literal(document):
        LOG.warning("Warning: %s: %s.", _name(path), warning)
    return document


def _literal(document: dict[str, Any]) -> Iterator[str]:
    """The rules that are in another tool's notation."""
    try:
        parsed = rules.parse(document)
    except rules.RulesError:
        return
    meanings = [
        (rule.target, meant.target)
        for rule in parsed.requests
        if (meant := dialects.rewrite(rule.protocol, rule.action, rule.target))
    ]
    meanings += (
        (str(selector), str(dialects.rewrite_selector(selector)))
        for rule in parsed.integrity
        for selector in (rule.value, rule.equals)
        if selector
    )
    for written, better in dict.fromkeys(meanings):
        if written != better:
            yield f"{written!r} is taken literally; you may mean {better!r}"


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise rules.RulesError(f"the key {key!r} is given twice; merge the two")
        found[key] = value
    return found


def _name(path: str) -> str:
    return "standard input" if path == "-" else path
