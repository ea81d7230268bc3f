"""Random clouds and packets: the wire against what Neutron's API promises."""

import ipaddress
import random

import pytest

from flowtap import edge_sync
from flowtap.model import edge, rules
from flowtap.model.rules.connections import Connections, FiveTuple
from flowtap.server.core.exposure import (
    Exposure,
    Forwarding,
    GroupRule,
    Place,
    Receiver,
    rules_of,
)
from tests.harness.edge_wire import Rig, frame

NUMBERS = {"tcp": 6, "udp": 17, "sctp": 132, "gre": 47, "6": 6, "112": 112}
# Few, so that rules overlap and packets come near them.
PORTS = [1, 21, 22, 23, 80, 81, 443, 8000, 8001, 8080, 65534, 65535]
ICMP_TYPES = {4: [8, 9, 40], 6: [128, 141, 200]}
LENGTHS = {
    4: [0, 1, 8, 16, 23, 24, 25, 31, 32],
    6: [0, 1, 32, 47, 48, 63, 64, 65, 127, 128],
}


class Cloud:
    def __init__(self, seed, version):
        self.dice, self.version = random.Random(seed), version
        self.bits = 32 if version == 4 else 128
        self.bases = [self.dice.getrandbits(self.bits) for _ in range(3)]

    def peer(self):
        number = self.dice.choice(self.bases)
        if self.dice.random() < 0.6:
            number ^= 1 << self.dice.randrange(self.bits)
        kind = ipaddress.IPv4Address if self.version == 4 else ipaddress.IPv6Address
        return kind(number)

    def prefixes(self, most=3):
        lengths = self.dice.choices(LENGTHS[self.version], k=self.dice.randint(1, most))
        return tuple(edge.network(f"{self.peer()}/{length}") for length in lengths)

    def group_rule(self):
        protocol = self.dice.choice([None, "icmp", "tcp", "udp", *NUMBERS])
        ports = None, None
        if protocol == "icmp" and self.dice.random() < 0.7:
            ports = (
                self.dice.choice(ICMP_TYPES[self.version]),
                self.dice.choice([None, 0, 1]),
            )
        elif NUMBERS.get(protocol) in (6, 17, 132) and self.dice.random() < 0.9:
            ports = sorted(self.dice.choices(PORTS, k=2))
        return GroupRule("id", self.version, protocol, *ports, self.prefixes())

    def isolation(self):
        connections = []
        for peer in self.dice.choices([None, "a", "b"], k=3):
            one = {"direction": self.dice.choice(["in", "in", "out"]), "peer": peer}
            one["protocol"] = self.dice.choice([None, "tcp", "udp", "icmp"])
            if one["protocol"] in ("tcp", "udp"):
                one["port"] = sorted(self.dice.choices(PORTS, k=2))
            connections.append(one)
        services = {name: [*map(str, self.prefixes())] for name in "ab"}
        document = {"version": 1, "service": "s", "services": services}
        return rules.parse(document | {"connections": connections})

    def receiver(self):
        dice = self.dice
        return Receiver(
            "port",
            is_bound=dice.random() < 0.8,
            unfiltered="is open" if dice.random() < 0.1 else "",
            rules=tuple(self.group_rule() for _ in range(dice.randrange(12))),
            isolations=(("", self.isolation()),) * (dice.random() < 0.3),
            blocks=(("", self.prefixes(1)),) * (dice.random() < 0.2),
        )

    def place(self):
        others = (self.receiver() for _ in range(self.dice.choice([0, 0, 0, 1, 2])))
        return Place(self.receiver(), tuple(others))

    def exposure(self):
        if self.dice.random() < 0.75:
            return Exposure((self.place(),))
        shifted = Forwarding("tcp", range(8000, 8002), range(22, 24), self.place())
        funnel = Forwarding("udp", range(80, 444), range(443, 444), self.place())
        return Exposure((), (shifted, funnel))

    def packet(self):
        icmp = edge.ICMP_OF[self.version]
        protocol = self.dice.choice([6, 6, 17, 17, 132, 47, 112, icmp])
        port = self.dice.choice(PORTS)
        if protocol == icmp:
            port = 256 * self.dice.choice(
                ICMP_TYPES[self.version]
            ) + self.dice.randrange(3)
        return self.peer(), protocol, port


def in_group(rule, source, protocol, port):
    if not any(source in prefix for prefix in rule.sources):
        return False
    if rule.protocol == "icmp":
        kind, code = divmod(port, 256)
        fits = rule.least in (None, kind) and rule.most in (None, code)
        return protocol in (1, 58) and fits
    fits = rule.least is None or rule.least <= port <= rule.most
    return rule.protocol is None or (NUMBERS[rule.protocol] == protocol and fits)


def accepts(receiver, source, protocol, port):
    flow = FiveTuple(
        rules.Direction.IN, protocol, str(source), 40000, str(source), port
    )
    return all(Connections(each).allows(flow) for _, each in receiver.isolations) and (
        bool(receiver.unfiltered)
        or any(in_group(rule, source, protocol, port) for rule in receiver.rules)
    )


def is_delivered(exposure, source, protocol, port):
    places = [(place, port) for place in exposure.places]
    for one in exposure.forwardings:
        if NUMBERS[one.protocol] == protocol and port in one.outer:
            places.append(
                (one.place, one.inner[one.outer.index(port) % len(one.inner)])
            )
    for place, inner in places:
        if any(source in prefix for _, some in place.owner.blocks for prefix in some):
            return False
        own = [place.owner] if place.owner.is_bound or not place.others else []
        if any(
            accepts(each, source, protocol, inner) for each in (*own, *place.others)
        ):
            return True
    return False


@pytest.mark.parametrize("version", [4, 6])
def test_exactly_what_neutron_would_deliver_passes(version):
    cloud, verdicts = Cloud(22, version), []
    first = ipaddress.ip_address("203.0.113.0" if version == 4 else "2001:db8:e::1")
    with Rig() as rig:
        # Each round replaces some addresses' rules, and the tables outgrow their room.
        exposures, programs = {}, set()
        for _ in range(12):
            new = {
                str(first + cloud.dice.randrange(2500)): cloud.exposure()
                for _ in range(120)
            }
            derived = {ip: rules_of(each, version, False) for ip, each in new.items()}
            gone = [ip for ip in list(exposures)[:15] if ip not in new]
            groups = [
                edge_sync.Group("p", edge_sync.pack(r), [ip])
                for ip, r in derived.items()
            ]
            rig.wall.apply(groups, gone)
            exposures |= {ip: (new[ip], derived[ip]) for ip in new}
            exposures |= dict.fromkeys(gone, (Exposure(), []))
            programs.add(rig.wall.tables.seed)
            for address in cloud.dice.choices(list(exposures), k=2000):
                (exposure, ours), packet = exposures[address], cloud.packet()
                wanted = is_delivered(exposure, *packet)
                rule = edge.deciding(ours, *packet)
                assert bool(rule and not rule.blocks) == wanted, (packet, exposure)
                passes = rig.passes(frame(packet[0], address, *packet[1:]))
                assert passes == wanted, (packet, ours)
                verdicts.append(wanted)
    assert len(programs) > 1
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8


def test_the_rules_of_an_address_do_not_read_its_remote_group():
    """With a group of thousands at thousands of addresses, that would take minutes."""

    class Members(tuple):
        def __iter__(self):
            raise AssertionError("read")

        __hash__ = __iter__

    members = Members([edge.network("10.0.0.1")])
    port = Receiver("port", rules=(GroupRule("id", 4, "tcp", None, None, members),))
    forwarding = Forwarding("tcp", range(80, 81), range(80, 81), Place(port))
    found = rules_of(Exposure((Place(port),), (forwarding,)), 4, False)
    assert [rule.sources is members for rule in set(found)] == [True, True]
