"""How OpenStack writes the id of a resource."""

import re

UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def as_uuid(text: str) -> str | None:
    return text if re.fullmatch(UUID, text) else None
