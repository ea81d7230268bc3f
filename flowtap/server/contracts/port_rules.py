"""Check a contract's ``rules``, and derive the columns that summarize them."""

import hashlib
import json
from typing import Any

from flowtap.model import limits, rules
from flowtap.server.api import values
from flowtap.server.errors import FlowTapInvalid


def bounded(value: Any) -> Any:
    """Only the size: Neutron converts before it has checked rights and quota."""
    if value is None:
        return None
    if not isinstance(value, dict):
        raise values.expected("rules", "an object or null", value)
    size = len(_text(value))
    if size > limits.RULES_BYTES:
        raise FlowTapInvalid(
            attribute="rules",
            reason=f"{size:,} bytes of JSON exceed the limit of 1 MiB for a contract.",
        )
    return value


def columns(value: Any) -> dict[str, Any]:
    if value is None:
        return dict.fromkeys(("rules", "rules_digest", "rules_needs")) | {
            "rules_bytes": 0
        }
    try:
        needs = rules.needs(rules.parse(value, with_book=True))
    except rules.RulesError as error:
        raise FlowTapInvalid(attribute="rules", reason=str(error)) from None
    text = _text(value)
    return {
        "rules": value,
        "rules_digest": hashlib.sha256(text.encode()).hexdigest(),
        "rules_needs": sorted(str(need) for need in needs),
        "rules_bytes": len(text),
    }


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
