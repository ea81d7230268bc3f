"""The stack allows exactly the connections that `flowtap.model.rules` does."""

import dataclasses
import ipaddress
import json
import random

import pytest
from scapy.layers import inet, inet6, sctp
from scapy.layers.l2 import Ether

from flowtap.model import rules
from flowtap.model.rules import Direction, books
from flowtap.model.rules.connections import Connections, FiveTuple
from ftc import policy
from ftc.compile import verdict
from tests.harness.pod_traffic import Wire

NETWORKS = [
    *("0.0.0.0/0", "10.0.0.0/8", "10.1.0.0/16", "10.1.2.0/25", "10.1.2.3", "10.1.2.4"),
    *("::/0", "fd01::/16", "fd01:1::/32", "fd01:1::3"),
]
PEERS = [
    *("192.0.2.1", "10.9.9.9", "10.1.9.9", "10.1.2.127", "10.1.2.128", "10.1.2.3"),
    *("2001:db8::1", "fd01:2::1", "fd01:1::4", "fd01:1::3"),
]
PORTS = [1, 53, 79, 80, 81, 1023, 1024, 4097, 65535]
ROUTER = "02:00:00:00:00:01"


def some_policy(chance):
    networks = chance.sample(NETWORKS, 7)
    rows = [f'service("s{at % 4}", "{each}")' for at, each in enumerate(networks)]
    for _ in range(12):
        ends = ["own", f"s{chance.randrange(4)}"][:: chance.choice((1, -1))]
        protocol = chance.choice(["tcp", "udp", "sctp"] * 3 + ["icmp", "*"])
        first, last = sorted(chance.sample(PORTS, 2))
        ports = chance.choice([first, f'"{first}-{last}"', f'"{first}-{last}"', '"*"'])
        ports = '"*"' if protocol in ("icmp", "*") else ports
        rows.append('may_connect("{}", "{}", "{}", {})'.format(*ends, protocol, ports))
    rows.append(
        'service("own", p) :- kubernetes:pods(p) execute[flowtap:isolate("own")]'
    )
    return "\n".join(rows)


def model_of(text, pod):
    program = policy.from_text(text)
    facts = {"kubernetes:pods": [(pod.uid, "shop", "own", "node1", pod.ip)]}
    facts["kubernetes:pod_ips"] = [(pod.uid, pod.ip), (pod.uid, pod.ip6)]
    said = verdict.decide(
        program, verdict.without_cloud(program, facts), {"policy": "p"}
    )
    document = json.loads(said.pods[pod.uid][0].rules)
    whole = rules.parse(books.filled(document, books.set_apart(said.books["p"])))
    resolvers = (ipaddress.ip_network(PEERS[1]),)
    return Connections(dataclasses.replace(whole, resolvers=resolvers))


def first_packet(flow, token):
    is_ipv6 = ":" in flow.src_ip
    head = (inet6.IPv6 if is_ipv6 else inet.IP)(src=flow.src_ip, dst=flow.dst_ip)
    ports = {"sport": flow.src_port, "dport": flow.dst_port}
    kinds = {6: inet.TCP, 17: inet.UDP, 132: sctp.SCTP}
    if flow.protocol in kinds:
        return head / kinds[flow.protocol](**ports) / token
    if flow.protocol > 200:
        head.fields["nh" if is_ipv6 else "proto"] = flow.protocol
        return head / token
    return (
        head
        / (inet6.ICMPv6EchoRequest if is_ipv6 else inet.ICMP)(id=flow.src_port)
        / token
    )


@pytest.fixture(scope="module")
def pod(make_site):
    site = make_site()
    site.set_policy("nothing(1)")
    site.start()
    pod = site.nodes[0].pod("own", {"resolvers": [PEERS[1]]})
    # Or its kernel's answers, which quote the tokens, would be among the frames.
    pod.run(["ip", "route", "flush", "default"], check=True)
    pod.run(["ip", "-6", "route", "flush", "default"], check=True)
    return pod


@pytest.mark.parametrize("seed", range(6))
def test_first_packets(pod, seed):
    chance = random.Random(seed)
    pod.node.site.set_policy(text := some_policy(chance))
    pod.node.site.settle()
    model, wanted = model_of(text, pod), {}
    with Wire(pod) as inside, Wire(pod.node, pod.host_device) as outside:
        for number in range(300):
            peer, way = chance.choice(PEERS), chance.choice(list(Direction))
            own, icmp = (pod.ip6, 58) if ":" in peer else (pod.ip, 1)
            protocol = chance.choice([6, 6, 17, 17, 132, icmp, 201 + seed])
            port = chance.choice(PORTS) + chance.choice([0, 0, 1, -1]) & 0xFFFF
            port *= protocol in (6, 17, 132)
            is_out = way is Direction.OUT
            source, target = (own, peer) if is_out else (peer, own)
            flow = FiveTuple(
                way, protocol, source, 10000 + 300 * seed + number, target, port
            )
            if protocol > 200 and {source, target} in [e for e, _ in wanted.values()]:
                continue  # With no ports it could be a reply to an earlier one.
            token = b"<%03d>" % number
            wanted[token] = (
                {source, target} if protocol > 200 else None,
                model.allows(flow),
            )
            macs = (pod.mac, ROUTER) if is_out else (ROUTER, pod.mac)
            frame = Ether(src=macs[0], dst=macs[1]) / first_packet(flow, token)
            (inside if is_out else outside).send(frame)
        got = b"".join(inside.frames(arriving=True) + outside.frames(arriving=True))
    passed = {token for token in wanted if token in got}
    assert passed == {token for token, (_, allows) in wanted.items() if allows}
    assert 10 < len(passed) < len(wanted) - 10
