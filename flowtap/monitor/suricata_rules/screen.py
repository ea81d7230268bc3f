"""The nftables rules for what Suricata cannot drop: by tag, direction or EtherType."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

_FROM_VM, _TO_VM = "vlan pcp { 0, 2, 4, 6 }", "vlan pcp { 1, 3, 5, 7 }"


class Admission(NamedTuple):
    """A tag whose frames may go to Suricata."""

    enforces: bool = False
    addresses: tuple[str, ...] = ()


def rules(admitted: Mapping[int, Admission]) -> Iterator[str]:
    yield f"vlan id != {_set(admitted)} drop" if admitted else "drop"
    enforced = {tag: one for tag, one in admitted.items() if one.enforces}
    if not enforced:
        return
    yield f"vlan id != {_set(enforced)} return"
    # Not "meta protocol", which in newer kernels looks behind a second tag.
    yield "vlan type != { ip, ip6, arp } drop"
    # Suricata would take such a frame for the other end's, so a VM could forge the
    # opening of a connection to itself, or acknowledge its own segments.
    for family, is_v6 in (("ip", False), ("ip6", True)):
        own = [
            f"{tag} . {address}"
            for tag, one in enforced.items()
            for address in one.addresses
            if (":" in address) is is_v6
        ]
        for direction, end in ((_FROM_VM, "daddr"), (_TO_VM, "saddr")) if own else ():
            yield (
                f"vlan type {family} {direction} "
                f"vlan id . {family} {end} {_set(own)} drop"
            )


def _set(items: Iterable[object]) -> str:
    return f"{{ {', '.join(sorted(set(map(str, items))))} }}"
