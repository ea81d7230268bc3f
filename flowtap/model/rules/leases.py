"""The addresses that one port has been told for DNS names, and until when they hold."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Final

from flowtap.model import limits

# Java keeps an address for 30 s whatever its time to live, which a resolver's cache may
# have counted down to nothing.
_SHORTEST: Final = 30
_LONGEST: Final = 7 * 24 * 3600
# From the answer to the connection.
_GRACE: Final = 5
#: An expired lease serves open connections until they are silent for so long. It is
#: over the two hours after which TCP sends a keep-alive.
IDLE_SECONDS: Final = 3 * 3600
_ANNOUNCEMENT_BYTES: Final = 1200


@dataclass(frozen=True)
class Lease:
    name: str
    target: str
    """An address, or an alias of the name."""
    expires: float
    """In Unix seconds."""
    used: float = 0.0
    """When a connection last needed it, if that is later."""
    service: str = ""
    """For links and alerts. Empty for an alias."""

    @property
    def last_needed(self) -> float:
        return max(self.expires, self.used)


def lifetime(ttl: int) -> int:
    return min(max(ttl, _SHORTEST), _LONGEST) + _GRACE


class Leases:
    def __init__(self) -> None:
        self._by_target: dict[str, dict[str, Lease]] = {}
        self._count = 0

    def __iter__(self) -> Iterator[Lease]:
        for some in self._by_target.values():
            yield from some.values()

    def names(self, target: str, now: float) -> tuple[str, ...]:
        """Those that lead to the target at present."""
        some = self._by_target.get(target)
        if some is None:
            return ()
        return tuple([name for name, lease in some.items() if lease.expires > now])

    def add(self, new: Lease) -> None:
        """It shortens none. If there is no room, the longest unused gives way."""
        some = self._by_target.setdefault(new.target, {})
        if old := some.get(new.name):
            expires, used = max(old.expires, new.expires), max(old.used, new.used)
            some[new.name] = replace(new, expires=expires, used=used)
            return
        if self._count >= limits.LEASES:
            self._remove(min(self, key=lambda lease: lease.last_needed))
        self._by_target.setdefault(new.target, {})[new.name] = new
        self._count += 1

    def note_use(self, address: str, now: float) -> None:
        for lease in list(self._by_target.get(address, {}).values()):
            self.add(replace(lease, used=now))

    def forget_idle(self, now: float) -> None:
        for lease in [one for one in self if one.last_needed + IDLE_SECONDS < now]:
            self._remove(lease)

    def _remove(self, lease: Lease) -> None:
        some = self._by_target[lease.target]
        del some[lease.name]
        self._count -= 1
        if not some:
            del self._by_target[lease.target]


def announcements(leases: Iterable[Lease], now: float) -> Iterator[bytes]:
    """How a node tells a monitor of those that hold. Their clocks may differ."""
    text = ""
    for lease in leases:
        if lease.expires > now:
            line = f"{lease.name} {lease.target} {lease.expires - now:.1f}\n"
            if len(text) + len(line) > _ANNOUNCEMENT_BYTES:
                yield text.encode()
                text = ""
            text += line
    if text:
        yield text.encode()


def announced(payload: bytes, now: float) -> list[Lease]:
    """Raises `ValueError`."""
    rows = [line.split(" ") for line in payload.decode().split("\n")[:-1]]
    return [Lease(name, target, now + float(left)) for name, target, left in rows]
