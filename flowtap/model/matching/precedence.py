"""Which contract applies when several with one destination match a frame."""

from flowtap.model.contract import Delivery, FailureMode, Terms

_UNLIMITED = 2**32
_DELIVERIES = (Delivery.MAC_REWRITE, Delivery.PLAIN, Delivery.VLAN)


def strength(terms: Terms) -> tuple[bool, int, int, int]:
    """Sort key. The greatest gives the monitor the most, and applies."""
    return (
        terms.failure_mode is FailureMode.CLOSED,
        terms.max_kbps or _UNLIMITED,
        terms.snaplen or _UNLIMITED,
        _DELIVERIES.index(terms.delivery),
    )
