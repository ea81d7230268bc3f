"""The rules of a public address: all that Neutron would deliver there, and no more."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from neutron_lib import constants

from flowtap.model import edge
from flowtap.model.edge import ANYWHERE, ICMP_OF, PORTS, Rule
from flowtap.model.rules import Network, Rules
from flowtap.model.rules.connections import ICMP, UDP

_BFD, _IKE, _IKE_BEHIND_NAT, _ESP, _AH = 3784, 500, 4500, 50, 51
_GATEWAYS = (constants.DEVICE_OWNER_ROUTER_GW, constants.DEVICE_OWNER_AGENT_GW)


@dataclass(frozen=True)
class GroupRule:
    """An ingress rule of a security group, as Neutron stores it."""

    id: str
    version: int
    protocol: str | None
    least: int | None
    most: int | None
    sources: tuple[Network, ...]
    remote: str = ""


@dataclass(frozen=True)
class Receiver:
    """A port, as far as it decides what is delivered."""

    id: str
    device_owner: str = ""
    is_bound: bool = True
    unfiltered: str = ""
    """Why no security group applies to it, if none does."""
    rules: tuple[GroupRule, ...] = ()
    isolations: tuple[tuple[str, Rules], ...] = ()
    """Those in force, each with its origin."""
    blocks: tuple[tuple[str, tuple[Network, ...]], ...] = ()


@dataclass(frozen=True)
class Place:
    """An address inside, and the ports that may answer at it."""

    owner: Receiver | None
    others: tuple[Receiver, ...] = ()


@dataclass(frozen=True)
class Forwarding:
    protocol: str
    outer: range
    inner: range
    place: Place


@dataclass(frozen=True)
class Exposure:
    """What lies behind one public address."""

    places: tuple[Place, ...] = ()
    forwardings: tuple[Forwarding, ...] = ()
    has_helpers: bool = False
    """Whether its router has conntrack helpers, which open ports as they read along."""


def rules_of(exposure: Exposure, version: int, has_vpn: bool) -> list[Rule]:
    found = [r for place in exposure.places for r in _at(place, version, has_vpn)]
    for each in exposure.forwardings:
        found += _forwarded(each, _at(each.place, version, has_vpn), version)
    if exposure.has_helpers:
        found.append(_everything(version, "the router's conntrack helpers"))
    return list(dict.fromkeys(found))


def _at(place: Place, version: int, has_vpn: bool) -> Iterator[Rule]:
    owner = place.owner
    # A port that only reserves an address for others receives nothing itself.
    is_virtual = bool(owner and not owner.is_bound and place.others)
    for port in (*([owner] if owner and not is_virtual else ()), *place.others):
        yield from _admitted(port, version, has_vpn)
    for origin, prefixes in owner.blocks if owner else ():
        if sources := tuple(each for each in prefixes if each.version == version):
            yield Rule(sources, blocks=True, origin=origin)


def _admitted(port: Receiver, version: int, has_vpn: bool) -> Sequence[Rule]:
    rules: Sequence[Rule]
    if port.device_owner in _GATEWAYS:
        rules = list(_of_gateway(version, has_vpn))
    elif port.unfiltered:
        rules = [_everything(version, f"port {port.id}, which {port.unfiltered}")]
    else:
        rules = [_of_group(r) for r in port.rules if r.version == version and r.sources]
    for origin, isolation in port.isolations:
        rules = edge.narrowed(rules, [*edge.from_isolation(isolation, version, origin)])
    return rules


def _everything(version: int, origin: str) -> Rule:
    return Rule((ANYWHERE[version],), origin=origin)


def _of_gateway(version: int, has_vpn: bool) -> Iterator[Rule]:
    gateway = _everything(version, "the router's gateway")
    ping = _icmp(edge.ECHO_REQUEST[version], None)
    yield replace(gateway, protocol=ICMP_OF[version], ports=ping)
    for port in (_BFD, _IKE, _IKE_BEHIND_NAT) if has_vpn else (_BFD,):
        yield replace(gateway, protocol=UDP, ports=range(port, port + 1))
    for protocol in (_ESP, _AH) if has_vpn else ():
        yield replace(gateway, protocol=protocol)


def _of_group(rule: GroupRule) -> Rule:
    protocol, ports = _number(rule.protocol, rule.version), PORTS
    if rule.least is not None and protocol == ICMP_OF[rule.version]:
        ports = _icmp(rule.least, rule.most)
    elif rule.least is not None and edge.has_ports(protocol, rule.version):
        ports = range(rule.least, (rule.most or rule.least) + 1)
    origin = f"security group rule {rule.id}"
    return Rule(rule.sources, protocol, ports, origin=origin, remote=rule.remote)


def _number(name: str | None, version: int) -> int | None:
    known: Mapping[str, int] = constants.IP_PROTOCOL_MAP
    text = (name or "").lower()
    number = int(text) if text.isdigit() else known.get(text)
    # The firewall drivers read "icmp" as the IP version's own, and 0 as any.
    return ICMP_OF[version] if number == ICMP else number or None


def _icmp(kind: int, code: int | None) -> range:
    first = 256 * kind + (code or 0)
    return range(first, first + (256 if code is None else 1))


def _forwarded(one: Forwarding, rules: Iterable[Rule], version: int) -> Iterator[Rule]:
    protocol = _number(one.protocol, version)
    if not edge.has_ports(protocol, version) or protocol == ICMP_OF[version]:
        one = replace(one, outer=PORTS, inner=PORTS)
    window = Rule((ANYWHERE[version],), protocol, one.inner)
    shift = one.outer.start - one.inner.start
    for rule in filter(None, (edge.common(rule, window) for rule in rules)):
        ports = range(rule.ports.start + shift, rule.ports.stop + shift)
        yield replace(
            rule, ports=ports if len(one.inner) == len(one.outer) else one.outer
        )
