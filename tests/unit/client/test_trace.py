"""What a trace says of a packet."""

import pytest

from flowtap.client.resources import FlowTap
from flowtap.client.trace import directions, trace
from flowtap.model.contract import Direction
from flowtap.model.matching.packet import Packet

IN, OUT = Direction.INGRESS, Direction.EGRESS
HTTP = "tcp,tp_src=40000,tp_dst=80"


def contract(name, **attrs):
    defaults = {
        "dst_port_id": name,
        "flow": "tcp; tp_dst = 80",
        "exclude": [],
        "action": "forward",
        "direction": "both",
        "replies": True,
        "delivery": "plain",
        "order": 100,
        "failure_mode": "closed",
        "admin_state_up": True,
        "status": "ACTIVE",
    }
    return FlowTap.existing(id=name, name=name, **defaults | attrs)


def redirect(name, **attrs):
    return contract(name, action="redirect", delivery="vlan", vlan_id=7, **attrs)


def follow(*contracts, packet=HTTP, way=OUT):
    return trace(contracts, Packet.parse(packet), way, {})


def test_a_chain_runs_backwards_for_ingress():
    chain = [
        contract("first", order=10),
        contract("copy"),
        redirect("a"),
        redirect("b"),
        redirect("operator", order=1, provider=True),
    ]
    names = [each.name for each in chain]
    outwards, inwards = follow(*chain[::-1]), follow(*chain, way=IN)
    assert [step.flowtap.name for step in outwards.steps] == names
    assert [step.flowtap.name for step in inwards.steps] == names[::-1]
    assert "by port a and then port b and then port operator." in outwards.result
    assert "copied to port copy and port first." in inwards.result


@pytest.mark.parametrize("way", [IN, OUT])
def test_a_destination_gets_a_packet_once_by_its_strongest_contract(way):
    cut, whole = contract("cut", snaplen=64), contract("whole", dst_port_id="cut")
    first, second = follow(cut, whole, way=way).steps
    assert first.words.endswith("A copy goes to port cut, unchanged.")
    assert "'whole' applies instead" in second.words

    down = {"dst_port_id": "waf", "status": "DOWN"}
    both = redirect("a", failure_mode="open", **down), redirect("b", **down)
    assert follow(*both, way=way).result == "The packet is dropped by 'b'."


@pytest.mark.parametrize(
    ("attrs", "words", "goes_on"),
    [
        ({}, "tagged with VLAN 7, and goes on only if", True),
        ({"admin_state_up": False, "status": "DOWN"}, "disabled", True),
        ({"status": "DOWN", "status_detail": "Unplugged."}, "DOWN (Unplugged)", False),
        ({"status": "DOWN", "failure_mode": "open"}, "goes on uninspected", True),
        ({"status": "ERROR"}, "may not be in force", True),
        ({"status": "BUILD"}, "may not hold yet", True),
        ({"status": "RESTING"}, "RESTING", True),
        ({"direction": "sideways"}, "too old", True),
        ({"flow": "sni = example"}, "too old", True),
    ],
)
def test_the_state_of_a_redirect(attrs, words, goes_on):
    followed = follow(redirect("waf", **attrs), contract("ids", order=200))
    said = {step.flowtap.name: step.words for step in followed.steps}
    assert words in said["waf"]
    assert ("A copy goes" in said["ids"]) == goes_on
    assert ("dropped by 'waf'" in followed.result) != goes_on


@pytest.mark.parametrize(
    ("attrs", "packet", "meets", "words"),
    [
        ({}, "tcp,tp_src=80,tp_dst=40000", "yes", "is a reply"),
        ({}, "tcp,ip_frag=later", "yes", "is a fragment"),
        ({}, "udp", "no", "does not match"),
        ({}, "tcp,tp_dst=443", "maybe", "depends on tp_src"),
        ({"direction": "ingress", "replies": False}, HTTP, "no", "only ingress"),
        ({"exclude": ["tp_dst=80"]}, HTTP, "excluded", "left alone"),
        ({"exclude": ["nw_dst=10.0.0.9"]}, HTTP, "maybe", "exclude applies depends"),
        ({"flow": "conn_hash=0-15"}, HTTP, "maybe", "a trace cannot"),
        ({"flow": "conn_hash=0-15"}, HTTP + ",conn_hash=3", "yes", "matches"),
        ({"flow": "conn_hash=0-15"}, HTTP + ",conn_hash=16", "no", "does not match"),
    ],
)
def test_why_a_packet_meets_a_contract(attrs, packet, meets, words):
    followed = follow(contract("ids", **attrs), packet=packet)
    assert followed.steps[0].meets == meets
    assert words in followed.steps[0].words
    assert ("copied to" in followed.result) == (meets == "yes")
    assert ("not certain" in followed.result) == (meets == "maybe")


def test_a_redirect_drops_a_guests_tag_but_not_a_priority_tag():
    assert "dropped" in follow(redirect("waf"), packet=HTTP + ",dl_vlan=5").result
    assert "dropped" not in follow(redirect("waf"), packet=HTTP + ",dl_vlan=0").result


@pytest.mark.parametrize(
    ("packet", "expected"),
    [
        ("tcp,nw_src=10.0.0.1", [OUT]),
        ("nw_src=fd00::2,nw_dst=fd00::1", [IN]),
        ("arp,nw_dst=10.0.0.1", [IN]),
        ("dl_src=fa:16:3e:00:00:01", [OUT]),
        ("nw_src=::a00:1", [OUT, IN]),
        ("tcp", [OUT, IN]),
    ],
)
def test_the_addresses_tell_the_direction(packet, expected):
    port = "fa:16:3e:00:00:01", ["10.0.0.1", "fd00::1"]
    assert directions(Packet.parse(packet), *port) == expected


RULES = {
    "version": 1,
    "service": "web",
    "services": {"db": ["10.0.1.0/28", "fd00::9"]},
    "resolvers": ["10.0.0.2"],
    "connections": [
        {"direction": "in", "protocol": "tcp", "port": 80},
        {"direction": "out", "peer": "db", "protocol": "tcp", "port": 3306},
    ],
    "speaks": [{"direction": "out", "peer": "db", "port": 3306, "protocol": "mysql"}],
}
SSH = "tcp,nw_dst=10.0.1.1,tp_dst=22"


def to_monitor(make, name, monitor="gate", **attrs):
    return make(
        name, **{"dst_port_id": None, "monitor_id": monitor, "flow": ""} | attrs
    )


def test_each_monitor_is_a_destination_of_its_own():
    followed = follow(
        to_monitor(redirect, "a", "waf"),
        to_monitor(redirect, "b", "ids", member_id="m1"),
        to_monitor(redirect, "c", "waf"),
    )
    assert [step.flowtap.name for step in followed.steps] == ["b", "a", "c"]
    assert "monitor ids, by preference its member m1" in followed.steps[0].words
    assert "'a' applies instead" in followed.steps[2].words
    assert "handed back by monitor ids and then monitor waf." in followed.result


@pytest.mark.parametrize(
    ("packet", "way", "words", "outcome"),
    [
        ("tcp,nw_dst=10.0.1.1,tp_dst=3306", OUT, "each mysql request", "passes"),
        ("tcp,nw_dst=fd00::9,tp_dst=3306", OUT, "allow the connection", "passes"),
        ("tcp,tp_dst=80", IN, "allow the connection.", "passes"),
        ("udp,nw_dst=10.0.0.2,tp_dst=53", OUT, "allow the connection", "passes"),
        ("arp", OUT, "let ARP pass", "passes"),
        (SSH, OUT, "blocks it and raises an alert", "dropped"),
        ("tcp,nw_dst=10.0.2.1,tp_dst=3306", OUT, "do not allow", "dropped"),
        ("udp,nw_dst=10.0.1.1,tp_dst=3306", OUT, "do not allow", "dropped"),
        ("udp,nw_dst=10.0.0.3,tp_dst=53", OUT, "do not allow", "dropped"),
        ("tcp,nw_src=10.0.1.1,tp_dst=3306", IN, "do not allow", "dropped"),
        ("icmp,icmp_type=8", OUT, "do not allow", "dropped"),
        ("icmp,icmp_type=3", OUT, "an error", "unsure"),
        ("tcp,tp_src=80,tp_dst=40000", OUT, "only as a reply", "unsure"),
        ("tcp,tp_dst=3306", OUT, "peer's address", "unsure"),
        ("udp,tp_dst=67", OUT, "DHCP", "unsure"),
    ],
)
def test_what_the_rules_make_of_a_packet(packet, way, words, outcome):
    followed = follow(to_monitor(redirect, "web", rules=RULES), packet=packet, way=way)
    assert words in followed.steps[0].words
    assert ("dropped by 'web'" in followed.result) == (outcome == "dropped")
    assert ("not certain" in followed.result) == (outcome == "unsure")


@pytest.mark.parametrize(
    ("make", "rules", "words"),
    [
        (redirect, RULES | {"mode": "audit"}, "can only raise an alert"),
        (contract, RULES, "can only raise an alert"),
        (redirect, RULES | {"version": 99}, "too old"),
    ],
)
def test_rules_that_are_not_known_to_block(make, rules, words):
    followed = follow(to_monitor(make, "web", rules=rules), packet=SSH)
    assert words in followed.steps[0].words
    assert "dropped" not in followed.result


@pytest.mark.parametrize("enabled", [True, False])
def test_rules_hold_for_what_a_sibling_contract_brings(enabled):
    ruled = to_monitor(redirect, "a", flow="udp", rules=RULES, admin_state_up=enabled)
    followed = follow(ruled, to_monitor(redirect, "b"), packet=SSH)
    assert ("dropped" in followed.result) == enabled


@pytest.mark.parametrize(
    ("packet", "protocol"),
    [("tcp,tp_dst=22", "ARP"), ("tcp6,tp_dst=22", "neighbour discovery")],
)
def test_an_excluded_packet_still_needs_its_addresses_resolved(packet, protocol):
    def result(**attrs):
        wall = redirect("wall", flow="", **{"exclude": ["tcp; tp_dst = 22"]} | attrs)
        return follow(wall, packet=packet).result

    assert f"only if port wall hands back the port's {protocol}" in result()
    assert f"'wall' drops the port's {protocol}" in result(status="DOWN")
    spared = ["tcp; tp_dst = 22", "arp", "icmpv6_type = 135-136"]
    assert protocol not in result(exclude=spared)
