"""A hostile VM, or its accomplice, tries to get a frame past a matching contract."""

import socket

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, fragment
from scapy.layers.inet6 import (
    ICMPv6EchoRequest,
    ICMPv6ND_NS,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
    IPv6ExtHdrHopByHop,
    IPv6ExtHdrRouting,
    PadN,
    fragment6,
)

from flowtap_agent.compile.features.switching import ADOPTED_MACS
from tests.harness import frames, switch, traffic
from tests.harness.frames import BROADCAST, ether, ip, tagged, token, udp
from tests.harness.guest import Trial, check
from tests.harness.isolation import segment
from tests.harness.waiting import holds, quiet

PORT = 5080
FLOW = f"udp; tp_dst = {PORT}"
STACKED = {"stacked priority tags", "802.1ad"}
ADOPTED = "02:00:00:00:ee:01"


def datagram(size=24):
    return UDP(sport=40000, dport=PORT) / token(size)


def disguises(sender, recipient):
    """Frames that bring the recipient a datagram to the watched port."""
    eth, v4 = ether(sender, recipient), ip(sender, recipient)
    v6 = ip(sender, recipient, 6)
    v4.id = int.from_bytes(token(2))
    split = IPv6ExtHdrFragment(id=int.from_bytes(token(4)))
    late_header = IPv6ExtHdrDestOpt(options=[PadN(optdata=bytes(200))] * 8)
    options = IPv6ExtHdrHopByHop() / IPv6ExtHdrRouting() / IPv6ExtHdrDestOpt()
    plain = udp(sender, recipient, PORT)
    return {
        "IPv4 fragments": [eth / f for f in fragment(v4 / datagram(2500), 1200)],
        "tiny fragments": [eth / f for f in fragment(v4 / datagram(), 8)],
        "IP options": [eth / ip(sender, recipient, options=b"\1" * 8) / datagram()],
        "IPv6 fragments": [
            eth / f for f in fragment6(v6 / split / datagram(2500), 1280)
        ],
        "atomic fragment": [eth / v6 / split / datagram()],
        "extension headers": [eth / v6 / options / datagram()],
        "headers past the first fragment": [
            eth / f for f in fragment6(v6 / split / late_header / datagram(), 1280)
        ],
        "priority tag": [tagged(udp(sender, recipient, PORT), 0, priority=3)],
        "stacked priority tags": [tagged(tagged(plain, 0), 0)],
        "802.1ad": [tagged(tagged(udp(sender, recipient, PORT), 0), 0, tpid=0x88A8)],
        "broadcast MAC": [udp(sender, recipient, PORT, dst=BROADCAST)],
        "multicast MAC": [udp(sender, recipient, PORT, dst="01:00:5e:00:00:01")],
        "another source MAC": [udp(sender, recipient, PORT, src="02:00:00:00:ee:02")],
        "another source IP": [eth / IP(src="192.0.2.1", dst=recipient.ip) / datagram()],
        "source port of a reply": [udp(sender, recipient, PORT, sport=PORT)],
    }


def never_delivered(lab):
    """The disguises that the network itself drops."""
    odd = {
        "tiny fragments",
        "headers past the first fragment",
        "priority tag",
        *STACKED,
    }
    return odd if lab.options.backend == "ovn" else set()


def attempts(town):
    for peer in (town.rogue_near, town.rogue_far):
        for sender, recipient in ((town.bare, peer), (peer, town.bare)):
            for name, several in disguises(sender, recipient).items():
                for frame in several:
                    # Trailing bytes tell otherwise equal fragments apart.
                    yield name, sender, recipient, bytes(frame) + token(8)


def test_a_forward_copies_every_disguise(lab, demo, town, monitor):
    demo.tap(town.bare, monitor, flow=FLOW, replies=False)
    sent = list(attempts(town))
    for _, sender, _, frame in sent:
        sender.send(frame)

    def uncopied():
        return [
            name
            for name, sender, _, frame in sent
            if len(monitor.copies(frame)) != 1
            and (sender is town.bare or name not in never_delivered(lab))
        ]

    holds(lambda: not uncopied(), seconds=10)
    assert uncopied() == []


def test_no_disguise_passes_a_silent_redirect(lab, demo, town):
    def passing():
        sent = list(attempts(town))
        for _, sender, _, frame in sent:
            sender.send(frame)
        holds(lambda: all(to.copies(frame) for _, _, to, frame in sent), seconds=2)
        return {name for name, _, recipient, frame in sent if recipient.copies(frame)}

    delivered = disguises(town.bare, town.far).keys() - never_delivered(lab)
    assert passing() == delivered
    demo.redirect(town.bare, town.local, flow=FLOW, replies=False)
    assert passing() == set()

    town.local.hand_back()
    # Stacked tags are dropped, unless the way from the peer's node undid them.
    assert passing() >= delivered - STACKED


def test_fragments_pass_the_firewall_and_the_monitor(demo, town, monitor):
    # The userspace datapath's own firewall drops later IPv6 fragments.
    paths = [
        (town.near, town.web.ip),
        (town.far, town.web.ip),
        (town.rogue_near, town.bare.ip6),
        (town.rogue_far, town.bare.ip6),
    ]
    monitor.hand_back()
    for source in (town.web, town.bare):
        demo.redirect(source, monitor, flow="icmp_type = {8, 128}")
    for peer, address in paths:
        monitor.forget()
        assert traffic.pings(peer, address, size=3600)
        assert sum(map(len, monitor.received)) > 2 * 3600
    monitor.on_tagged = None
    for peer, address in paths[::2]:
        assert not traffic.pings(peer, address, size=3600, seconds=1)


def test_fragments_that_a_firewall_reassembled_are_not_missed_silently(lab, demo, town):
    if lab.options.datapath != "system":
        pytest.skip("only the kernel's datapath goes on with the reassembled packet")
    web, near = town.web, town.near
    by_port = demo.tap(web, town.local, flow=FLOW)
    by_fragment = demo.tap(web, town.spare, flow="ip_frag = later", replies=False)
    pieces = fragment(ip(near, web, id=int.from_bytes(token(2))) / datagram(2500), 1200)
    with Trial() as trial:
        for piece in pieces:
            trial.send(near, ether(near, web) / piece, [web, town.local])
    assert not by_port.status_detail
    assert "reassembles" in by_fragment.status_detail and not town.spare.received


TARGET = "2001:db8::9"
# A contract's terms, a packet that it takes, and the IP lengths that hide its headers.
LIES = {
    "udp": ({"flow": FLOW}, 4, UDP(dport=PORT), [0, 22, 900]),
    "tcp flags": ({"flow": "tcp_flags = +syn"}, 4, TCP(flags="S"), [0, 30]),
    "icmp": ({"flow": "icmp; icmp_type = 8"}, 4, ICMP(type=8), [0, 22]),
    "excluded": ({"exclude": ["tp_dst = 0-1023"]}, 4, UDP(dport=PORT), [22]),
    "udp6": ({"flow": f"{FLOW}; ipv6_dst = fd00::/8"}, 6, UDP(dport=PORT), [4, 900]),
    "chain": ({"flow": FLOW}, 6, IPv6ExtHdrDestOpt() / UDP(dport=PORT), [4, 12]),
    "icmp6": ({"flow": "icmp6; icmp_type = 128"}, 6, ICMPv6EchoRequest(), [2]),
    "nd": ({"flow": f"nd_target = {TARGET}"}, 6, ICMPv6ND_NS(tgt=TARGET), [8]),
}


@pytest.mark.parametrize("name", LIES)
def test_a_false_length_opens_no_way_for_sound_packets(lab, demo, town, name):
    terms, version, payload, lengths = LIES[name]
    bare, peer, monitor = town.bare, town.rogue_near, town.local
    demo.redirect(bare, monitor, direction="egress", replies=False, **terms)
    # With no flow of its own in the datapath, a packet is judged by ovs-vswitchd.
    purge = ["ovs-appctl", "revalidator/purge"]

    def frame(**length):
        packet = ip(bare, peer, version, **length) / payload
        return bytes(ether(bare, peer) / packet) + token()

    for length in lengths:
        lab.node(1).check(purge)
        bare.send(frame(**{"len" if version == 4 else "plen": length}))
        quiet()
        sound = frame()
        check(bare, sound, misses=[peer])
        assert holds(lambda sound=sound: monitor.copies(sound), seconds=10), length


@pytest.mark.parametrize("action", ["forward", "redirect"])
def test_an_adopted_mac_is_followed_there_and_back(demo, town, action):
    bare, neighbour, peer = town.bare, town.rogue_near, town.rogue_far
    town.local.hand_back()
    demo.tap(bare, town.local, action=action, direction="ingress")

    def holder(guest):
        check(guest, udp(guest, peer, src=ADOPTED), [peer])
        switch.settle(demo.lab.node(1))
        frame = udp(peer, guest, dst=ADOPTED)
        check(peer, frame, [guest])
        return len(town.local.copies(frame)), len(bare.copies(frame))

    assert holder(bare) == (1, 1)
    assert holder(neighbour) == (0, 0)
    assert holder(bare) == (1, 1)


@pytest.mark.parametrize("reserved", ["01:80:c2:00:00:0e", "00:e0:2b:00:00:04", None])
def test_an_accomplice_cannot_make_us_forget_an_adopted_mac(lab, demo, town, reserved):
    bare, accomplice, mac = town.bare, town.rogue_near, "02:00:00:00:ee:06"
    demo.redirect(bare, town.local, direction="ingress")
    check(bare, udp(bare, accomplice, src=mac), [accomplice])
    # NORMAL learns nothing from either: a reserved address, or half a VLAN tag.
    frame = udp(accomplice, bare, src=mac, dst=reserved or town.far.mac)
    accomplice.send(frame if reserved else frame[:12] + b"\x81\x00")
    quiet()
    switch.settle(lab.node(1))
    check(accomplice, udp(accomplice, bare, dst=mac), misses=[bare])


def test_a_mac_adopted_before_the_redirect_is_no_way_around_it(demo, town):
    bare, peer = town.bare, town.rogue_near
    mac = "02:00:00:00:ee:03"
    check(bare, udp(bare, peer, src=mac), [peer])
    demo.redirect(bare, town.local, direction="ingress")
    with Trial() as trial:
        trial.send(peer, udp(peer, bare, dst=mac), misses=[bare])
        trial.send(peer, udp(peer, bare, dst="02:00:00:00:ee:04"), misses=[bare])


@pytest.mark.ovs
def test_more_macs_than_we_follow_is_no_way_around_a_redirect(lab, demo, town):
    bare, peer = town.bare, town.rogue_near
    demo.redirect(bare, town.local, direction="ingress")
    frame = udp(bare, peer)
    for number in range(ADOPTED_MACS + 50):
        bare.send(frame[:6] + (0x0211 << 32 | number).to_bytes(6) + frame[12:])
        if number % 100 == 99:
            quiet()
    last = "02:12:00:00:00:01"
    bare.send(udp(bare, peer, src=last))
    quiet()
    assert len(switch.flows(lab.node(1), switch.OURS_AND_LEARNED)) > ADOPTED_MACS
    check(peer, udp(peer, bare, dst=last), misses=[bare])
    check(bare, udp(bare, peer), [peer])


def test_an_exclusion_cannot_be_borrowed(demo, town):
    bare, peer = town.bare, town.rogue_far
    demo.redirect(bare, town.local, flow="udp", exclude=["tp_dst = 0-5001"])
    pieces = fragment(ip(bare, peer) / datagram(2000), 1200)
    with Trial() as trial:
        trial.send(bare, udp(bare, peer, 5001), [peer], [town.local])
        trial.send(bare, udp(bare, peer, PORT, sport=5001), misses=[peer])
        for piece in pieces:
            trial.send(bare, frames.ether(bare, peer) / piece, misses=[peer])


def test_no_connection_opens_through_an_exclude_for_ssh(demo, town):
    vm, host = town.bare, town.rogue_near
    ssh = [f"nw_src={host.ip},tcp,tp_dst=22", f"nw_dst={host.ip},tcp,tp_src=22"]
    demo.redirect(vm, town.local, flow="tcp", exclude=ssh)
    assert traffic.transfer(host, vm, port=22) == host.ip
    with host.vm.socket(socket.AF_INET, socket.SOCK_STREAM) as server:
        server.bind(("", 8080))
        server.listen()
        with vm.vm.socket(socket.AF_INET, socket.SOCK_STREAM) as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            client.bind(("", 22))
            client.settimeout(2)
            with pytest.raises(TimeoutError):
                client.connect((host.ip, 8080))


@pytest.mark.cross_section
@pytest.mark.parametrize("version", [4, 6])
def test_a_monitor_gets_all_of_a_connection_from_an_excluded_port(demo, town, version):
    vm, host, monitor = town.bare, town.rogue_near, town.local
    demo.redirect(vm, monitor, flow="tcp", exclude=["tcp,tp_dst=22", "tcp,tp_src=22"])
    monitor.hand_back()
    segments = [(vm, host, 22, 8080, "S")]
    for port in (8080, 8081):
        segments += [(host, vm, port, 22, "A"), (vm, host, 22, port, "A")]
    for sender, recipient, *fields in segments:
        frame = segment(sender, recipient, *fields, version)
        check(sender, frame, [recipient])
        assert len(monitor.copies(frame)) == (8080 in fields), fields
