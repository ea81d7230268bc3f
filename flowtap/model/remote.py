"""A member that is a sensor outside the cloud, and the text that names it."""

import enum
import ipaddress
import re
from dataclasses import dataclass

_FORM = re.compile(r"([a-z]+):([^,]+)(?:,key=([0-9]{1,10}))?")


class Encapsulation(enum.StrEnum):
    VXLAN = "vxlan"
    GRE = "gre"
    ERSPAN = "erspan"


#: The VNI, GRE's key, and ERSPAN's session id.
_KEY_BITS = {Encapsulation.VXLAN: 24, Encapsulation.GRE: 32, Encapsulation.ERSPAN: 10}


@dataclass(frozen=True)
class Remote:
    encapsulation: Encapsulation
    address: ipaddress.IPv4Address
    key: int = 0

    @classmethod
    def parse(cls, text: str) -> "Remote":
        """Raises `ValueError`."""
        found = _FORM.fullmatch(text)
        if not found or found[1] not in _KEY_BITS:
            raise ValueError(
                "write vxlan:ADDRESS, gre:ADDRESS or erspan:ADDRESS, and then ,key=N "
                "if the sensor expects a key"
            )
        encapsulation, key = Encapsulation(found[1]), int(found[3] or 0)
        try:
            address = ipaddress.IPv4Address(found[2])
        except ValueError:
            raise ValueError("give the sensor's IPv4 address, with no port") from None
        if key >= (end := 1 << _KEY_BITS[encapsulation]):
            raise ValueError(f"the key of {encapsulation} is from 0 to {end - 1}")
        return cls(encapsulation, address, key)
