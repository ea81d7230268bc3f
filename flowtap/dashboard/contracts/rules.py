"""A contract's rules in words, with the addresses of the services that they name."""

import json
from collections.abc import Mapping
from typing import Any

from django.utils.translation import gettext as _

from flowtap.dashboard import markup
from ftc.compile.rules.words import describe

_ADDRESSES_OF_A_SERVICE = 20


def lines(document: Mapping[str, Any]) -> list[str]:
    places = [
        _("%(service)s is at %(addresses)s")
        % {
            "service": service,
            "addresses": ", ".join(markup.some(addresses, _ADDRESSES_OF_A_SERVICE)),
        }
        for service, addresses in sorted((document.get("services") or {}).items())
        if addresses
    ]
    return [*describe(json.dumps(document)), *places]
