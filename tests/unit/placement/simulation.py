"""A cloud with one shared monitor, which sends its traffic where placement says.

It knows what placement must estimate: each member's capacity, and how a port's
traffic lies over the buckets of each hash.
"""

import dataclasses
import random
from collections import defaultdict
from dataclasses import dataclass, field

from flowtap import capacity
from ftc.placement.decide import decide
from ftc.placement.model import OVERLOADED, Load, Member, PlacedPort

CAPACITY = 100_000
IDLE_CPU = 0.02


@dataclass
class Node:
    """A host and its member, which go by one name."""

    capacity: float = CAPACITY
    weight: int = 1
    fault: str = ""
    silent: bool = False
    load: Load | None = None
    learnt: dict = field(default_factory=dict)


class Cloud:
    def __init__(self, **nodes):
        self.nodes = nodes
        self.ports = {}
        self.rates = {}
        # For a port of few connections: each one's (addr_hash, conn_hash).
        self.connections = {}
        self.now = 1_000_000.0

    def add(self, id, host, rate, connections=None, **attributes):
        self.ports[id] = PlacedPort(id, host, **attributes)
        self.rates[id] = rate
        if connections:
            self.connections[id] = connections

    def shares(self, port):
        """The share of the port's traffic that each member gets."""

        def member(id):
            return id if id and not self.nodes[id].fault else port.host

        layout = port.layout
        shares = defaultdict(float, {member(layout.member_id): 1.0})
        for id, buckets in layout.slices:
            share = len(buckets) / 256
            if known := self.connections.get(port.id):
                which = layout.hash == "conn_hash"
                share = sum(each[which] in buckets for each in known) / len(known)
            shares[member(id)] += share
            shares[member(layout.member_id)] -= share
        return {id: share for id, share in shares.items() if share > 1e-9}

    def offered(self, noise=lambda: 1):
        offered = {id: {} for id in self.nodes}
        for port in self.ports.values():
            rate = self.rates[port.id] * noise()
            for id, share in self.shares(port).items():
                offered[id][port.id] = rate * share
        return offered

    def report(self, noise=lambda: 1):
        for id, ports in self.offered(noise).items():
            node, total = self.nodes[id], sum(ports.values())
            if node.silent:
                continue
            cpu = min(IDLE_CPU + (1 - IDLE_CPU) * total / node.capacity * noise(), 1)
            drops = max(total - node.capacity, 0)
            report = {
                "cpu": cpu,
                "packets_per_second": total,
                "drops_per_second": drops,
            }
            node.learnt = capacity.learn(node.learnt, report, self.now)
            node.load = Load(
                self.now, cpu, total, drops, ports, node.learnt["capacity"]
            )
        return [
            Member(id, id, n.load, "", n.weight, n.fault)
            for id, n in self.nodes.items()
        ]

    def apply(self, moves):
        for move in moves:
            port = self.ports[move.port_id]
            assert move.before == port.layout
            self.ports[port.id] = dataclasses.replace(
                port, layout=move.after, changed_at=self.now
            )

    def step(self, seconds=100, history=None, noise=lambda: 1):
        self.now += seconds
        members, ports = self.report(noise), list(self.ports.values())
        if history:
            members = history.observe(members, ports, self.now)
        decision = decide(members, ports, self.now)
        self.apply(decision.moves)
        return decision

    def settle(self, most=12):
        """Step until nothing moves. Returns the moves of each step."""
        rounds = []
        while moves := self.step().moves:
            rounds.append(moves)
            assert len(rounds) <= most, f"still moving: {moves[0]}"
        return rounds

    def use(self):
        """Each member's load, as a share of its capacity."""
        return {
            id: sum(ports.values()) / self.nodes[id].capacity
            for id, ports in self.offered().items()
        }

    def overloaded(self):
        return [id for id, use in self.use().items() if use > OVERLOADED + 1e-6]

    def crossing(self):
        return sum(
            rate
            for id, ports in self.offered().items()
            for port, rate in ports.items()
            if self.ports[port].host != id
        )

    def least_crossing(self, share=OVERLOADED):
        """No placement that keeps members within that share sends less between nodes,
        even if it could divide every port at will."""
        own = defaultdict(float)
        for port in self.ports.values():
            own[port.host] += self.rates[port.id]
        return sum(max(own[id] - share * n.capacity, 0) for id, n in self.nodes.items())


# Each gives the weight of a node, and of a port on it.
SKEWS = {
    "hot nodes": (lambda r: 4 if r.random() < 0.1 else 1, lambda r: r.uniform(0, 2)),
    "mild": (lambda r: r.uniform(0.3, 1.7), lambda r: r.expovariate(1)),
    "log-normal": (
        lambda r: r.lognormvariate(0, 0.6),
        lambda r: r.lognormvariate(0, 1),
    ),
    "heavy ports": (lambda r: 1, lambda r: min(r.paretovariate(1.1), 2000)),
    "mixed": (lambda r: r.lognormvariate(0, 0.5), lambda r: r.lognormvariate(0, 1.5)),
}


def generate(skew, seed, nodes, ports, use=0.6):
    """``use`` is the traffic of all ports, as a share of all members' capacity.

    "mixed" has members of three sizes whose weights do not tell, a third of which
    cannot enforce rules; rules on a tenth of the other nodes' ports; and ports whose
    200 connections lie unevenly over the hashes, half of them between two addresses.
    """
    chance, mixed = random.Random(f"{skew} {seed}"), skew == "mixed"
    of_node, of_port = SKEWS[skew]
    cloud = Cloud(**{f"n{number}": Node() for number in range(nodes)})
    weights = {id: of_node(chance) for id in cloud.nodes}
    if mixed:
        for node in cloud.nodes.values():
            node.capacity *= chance.choice([0.5, 1, 2])
    hosts = chance.choices(list(cloud.nodes), k=ports)
    rates = [weights[host] * of_port(chance) for host in hosts]
    scale = use * sum(node.capacity for node in cloud.nodes.values()) / sum(rates)
    for number, (host, weight) in enumerate(zip(hosts, rates, strict=True)):
        rate, node, more = weight * scale, cloud.nodes[host], {}
        # No placement could serve a huge port that cannot be divided.
        if mixed and chance.random() < 0.1 and rate < 0.4 * node.capacity:
            more["hashes"] = ()
        elif mixed and rate > 0.05 * CAPACITY:
            pairs = chance.choice([1, 256])
            more["connections"] = [
                (chance.randrange(pairs), chance.randrange(256)) for _ in range(200)
            ]
        cloud.add(f"p{number}", host, rate, **more)
    return cloud
