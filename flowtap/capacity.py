"""How many packets a second a member can handle, learnt from its reports.

Only a busy member shows its capacity, and placement needs it most once the member
is idle again. So the server keeps the estimate with the member's load, where it
outlives any ``ftc`` and is the same for all of them.
"""

from collections.abc import Mapping
from typing import Any

DROPPING = 0.005
"""The share of its packets beyond which a member's drops are more than an accident."""

# An idle engine uses some processor too, so rate divided by CPU is only a lower bound
# on its capacity. The bound is useful above the first of these CPU shares, and accurate
# above the second.
_TELLING_CPU = 0.25
_BUSY_CPU = 0.7
_LEAST_CPU = 0.05
_SMOOTHING = 0.3
# Without this margin, noise would raise the estimate by degrees, since only its upward
# half could count.
_CLEARLY_MORE = 1.25
# An estimate expires. Otherwise a member that was once starved of CPU would never get
# the traffic that shows its true capacity.
_KEPT_SECONDS = 24 * 3600


def is_busy(cpu: float, offered: float, drops: float) -> bool:
    """Whether `at_least` is close to the capacity."""
    return cpu >= _BUSY_CPU or drops > offered * DROPPING


def at_least(cpu: float, offered: float, drops: float) -> float:
    """The capacity that one report proves."""
    handled = max(offered - drops, 0)
    if drops > offered * DROPPING:
        return handled
    return handled / min(max(cpu, _LEAST_CPU), 1)


def outdates(proven: float, known: float) -> bool:
    """Whether a member that is not busy has shown that it can do more."""
    return proven > known * _CLEARLY_MORE


def learn(
    previous: Mapping[str, Any] | None, report: Mapping[str, Any], now: float
) -> dict[str, float | None]:
    """``capacity`` and ``capacity_at`` for a member's load; None while unknown.

    ``previous`` is the load that the report replaces. Times are Unix times.
    """
    known, at = (previous or {}).get("capacity"), (previous or {}).get("capacity_at")
    if known is None or at is None or now - at > _KEPT_SECONDS:
        known = at = None
    cpu, offered, drops = (
        report.get(name) or 0
        for name in ("cpu", "packets_per_second", "drops_per_second")
    )
    seen = at_least(cpu, offered, drops)
    busy = is_busy(cpu, offered, drops)
    if seen and known is None and (busy or cpu >= _TELLING_CPU):
        known, at = seen, int(now)
    elif seen and known is not None and (busy or outdates(seen, known)):
        known, at = known + (seen - known) * _SMOOTHING, int(now)
    return {"capacity": known and round(known, 1), "capacity_at": at}
