"""Which member of a monitor gets a frame."""

import collections
import socket
import struct

import pytest
from scapy.layers.inet import IP, UDP, fragment
from scapy.layers.inet6 import IPv6ExtHdrFragment, fragment6

from flowtap.model.monitor import PROBE_SOURCE
from tests.harness import frames, scenarios, switch, traffic
from tests.harness.frames import udp
from tests.harness.guest import Trial, check
from tests.harness.monitors import taker, until_taken_by
from tests.harness.tenant import OPEN_TCP, Tenant
from tests.harness.waiting import SLOWNESS, holds, quiet


@pytest.mark.parametrize("mode", ["inline", "passive"])
def test_local_selection_keeps_traffic_on_its_node(demo, town, make_monitor, mode):
    members = (town.local, town.spare, town.remote)
    monitor = make_monitor(demo, *members, mode=mode)
    for source in (town.web, town.far):
        monitor.watch(source, flow="udp")
    assert taker(monitor, town.web, town.near) is town.local
    assert taker(monitor, town.near, town.web) is town.local
    assert taker(monitor, town.far, town.rogue_far) is town.spare
    # Both ends have a chain through the same monitor.
    frame = udp(town.web, town.far)
    check(town.web, frame, [town.far])
    assert monitor.takers(frame) == [town.local, town.spare]
    for member in members:
        monitor.wait(member, health="UP")


@pytest.mark.slow
def test_the_member_changes_when_the_vm_migrates(tenant, town, make_monitor):
    (vm,) = tenant.vms(nomad=(town.net, 1))
    monitor = make_monitor(tenant, town.local, town.spare)
    contract = monitor.watch(vm, flow="udp")
    peer = town.rogue_far
    scenarios.introduce(vm, [peer])
    assert taker(monitor, peer, vm) is town.local
    with traffic.stream(peer, vm, rate=50) as sent:
        vm.vm.migrate(2)
        tenant.wait(contract)
    assert not [f for f in sent if vm.copies(f) and not monitor.takers(f)]
    assert taker(monitor, peer, vm) is taker(monitor, vm, peer) is town.spare
    # A node without a member uses another's.
    vm.vm.migrate(3)
    tenant.wait(contract)
    # Neutron has yet to bring the network to that node.
    traffic.until_it_passes(vm, peer)
    traffic.until_it_passes(peer, vm)
    assert taker(monitor, peer, vm) is taker(monitor, vm, peer)


def connect(client, server, ports):
    """Open a real connection from each port, and exchange a byte."""
    with server.vm.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("", OPEN_TCP))
        listener.listen()
        listener.settimeout(20 * SLOWNESS)
        with client.vm.network():
            for port in ports:
                with socket.socket() as outgoing:
                    # A reset leaves the port free for the next round.
                    abort = struct.pack("ii", 1, 0)
                    outgoing.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, abort)
                    outgoing.settimeout(20 * SLOWNESS)
                    outgoing.bind(("", port))
                    outgoing.connect((server.ip, OPEN_TCP))
                    incoming, _ = listener.accept()
                    incoming.sendall(b"!")
                    assert outgoing.recv(1) == b"!"
                incoming.close()
    quiet()


def members_by_port(monitor):
    """The one member that saw each connection, which it saw in both directions."""
    seen = collections.defaultdict(set)
    for member in monitor.members:
        for frame in map(frames.untagged, member.received):
            if frame[12:14] == b"\x08\x00":
                ports = struct.unpack("!HH", frame[34:38])
                seen[max(ports)].add((member, ports))
        member.forget()
    split = {port: ways for port, ways in seen.items() if len(ways) != 2}
    assert not split
    return {port: member for port, ((member, _), _) in seen.items()}


def test_a_thousand_connections_are_spread_by_weight(demo, town, make_monitor):
    weights = {town.local: 1, town.spare: 1, town.remote: 2}
    members = [(guest, {"weight": weight}) for guest, weight in weights.items()]
    monitor = make_monitor(demo, *members, selection="connections")
    monitor.watch(town.web, flow="tcp")
    ports = range(20000, 21000)
    connect(town.near, town.web, ports)
    before = members_by_port(monitor)
    assert before.keys() == set(ports)
    shares = collections.Counter(before.values())
    for member, weight in weights.items():
        assert shares[member] == pytest.approx(len(ports) * weight / 4, rel=0.2)

    monitor.drain(town.spare)
    connect(town.near, town.web, ports[:200])
    after = members_by_port(monitor)
    moved = {port for port in after if after[port] is not before[port]}
    assert moved == {port for port in ports[:200] if before[port] is town.spare}


@pytest.mark.parametrize(
    ("selection", "terms"),
    [("addresses", {"snaplen": 64}), ("connections", {"max_kbps": 10**6})],
)
def test_an_address_pair_and_its_fragments_keep_to_one_member(
    lab, demo, town, make_monitor, selection, terms
):
    bare, peer = town.bare, town.rogue_near
    if lab.options.datapath == "system":
        terms = terms | {"snaplen": None}
    members = (town.local, town.spare, town.remote)
    monitor = make_monitor(demo, *members, mode="passive", selection=selection)
    monitor.watch(bare, flow="udp", **terms)
    scenarios.introduce(bare, [peer])
    pairs = {}
    # OVN tracks every port's connections, and the tracker drops fragments this small.
    recipients = [peer] * (lab.options.backend == "ovs")
    with Trial() as trial:
        trial.send(peer, udp(peer, bare), [bare])
        for n in range(1, 31):
            body = UDP(sport=40000 + n, dport=5000) / frames.token(200)
            ip6 = frames.ip(bare, peer, 6, src=f"fd99::{n}") / IPv6ExtHdrFragment(id=n)
            ip4 = frames.ip(bare, peer, src=f"10.99.0.{n}", id=n)
            for pieces in (fragment(ip4 / body, 104), fragment6(ip6 / body, 160)):
                sent = [bytes(frames.ether(bare, peer) / each) for each in pieces]
                if selection == "addresses" and IP in pieces[0]:
                    sent.append(bytes(frames.ether(bare, peer) / ip4 / body))
                pairs[sent[0]] = sent
                for frame in sent:
                    trial.send(bare, frame, recipients)
    length, used = terms.get("snaplen"), set()
    for sent in pairs.values():
        takers = [m for frame in sent for m in monitor.takers(frame[:length])]
        assert takers == takers[:1] * len(sent)
        used.add(takers[0])
    assert used == set(members)


def test_a_contract_that_prefers_a_member_moves_without_loss(lab, town, make_monitor):
    operator = Tenant(lab, "admin")
    monitor = make_monitor(town.tenant, town.local, town.remote)
    contract = monitor.watch(town.web, flow="udp")
    with traffic.stream(town.far, town.web) as sent:
        for member in (town.remote, town.local):
            operator.edit(contract, member_id=monitor.members[member])
            assert taker(monitor, town.near, town.web) is member
    assert {(len(town.web.copies(f)), len(monitor.takers(f))) for f in sent} == {(1, 1)}


@pytest.mark.parametrize("node", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_a_two_armed_appliance(demo, tenant, town, make_monitor, node):
    entrance = town.local if node == 1 else town.remote
    (way_out,) = tenant.vms(arm=(town.quarters, node, {"fixed_ips": []}))
    entrance.on_tagged = way_out.send
    monitor = make_monitor(demo, (entrance, {"return_port_id": way_out.port_id}))
    contract = monitor.watch(town.web)
    scenarios.exercise(town.web, [town.far])
    assert not any(map(frames.is_tagged, way_out.received))

    way_out.vm.unplug()
    assert "return port" in monitor.wait(entrance, health="DOWN").health_detail
    demo.wait(contract, "DOWN", "Frames are dropped")


def test_draining_under_load_loses_nothing(demo, town, make_monitor):
    monitor = make_monitor(demo, town.local, town.remote)
    contract = monitor.watch(town.web, flow="udp")
    with traffic.stream(town.far, town.web) as sent:
        monitor.drain(town.local)
        assert taker(monitor, town.near, town.web) is town.remote
        monitor.set(town.local, admin_state_up=True)
        until_taken_by(town.local, monitor, town.near, town.web)
    assert {(len(town.web.copies(f)), len(monitor.takers(f))) for f in sent} == {(1, 1)}

    for member in (town.local, town.remote):
        monitor.drain(member)
    demo.wait(contract, "DOWN", "Frames are dropped")
    check(town.far, udp(town.far, town.web), misses=[town.web, *monitor.members])


def test_a_move_between_a_port_and_a_monitor_loses_nothing(demo, town, make_monitor):
    monitor = make_monitor(demo, town.remote)
    town.spare.hand_back()
    contract = demo.redirect(town.web, town.spare, flow="udp")
    with traffic.stream(town.far, town.web) as sent:
        demo.edit(contract, dst_port_id=None, monitor_id=monitor.monitor_id)
        assert taker(monitor, town.near, town.web) is town.remote
        demo.edit(contract, dst_port_id=town.spare.port_id, monitor_id=None)
    for frame in sent:
        assert len(town.web.copies(frame)) == 1
        # One that is inside the old destination at the change may meet the new too.
        visits = len(monitor.takers(frame)), len(town.spare.copies(frame))
        assert visits in {(1, 0), (0, 1), (1, 1)}


@pytest.mark.slow
def test_projects_share_a_monitor_and_cannot_depose_it(lab, demo, town, make_monitor):
    operator, other = Tenant(lab, "admin"), Tenant(lab, "alt-demo")
    for tenant in (other, operator):
        make_monitor.callback(tenant.close)
    (member,) = operator.vms(ids=(operator.network(), 1, {"fixed_ips": []}))
    net = other.network(ipv6=False)
    theirs, their_peer = other.vms(a=(net, 1), b=(net, 2))
    monitor = make_monitor(operator, member, shared=True)
    ours = monitor.watch(town.bare, demo)
    monitor.watch(theirs, other)

    one, another = udp(town.bare, town.rogue_far), udp(theirs, their_peer)
    with Trial() as trial:
        trial.send(town.bare, one, [town.rogue_far], [theirs, their_peer])
        trial.send(theirs, another, [their_peer], [town.bare, town.rogue_far])
    (first,), (second,) = member.copies(one), member.copies(another)
    assert first[14:16] != second[14:16]
    assert member.port_id not in repr(demo.client.get_flowtap(ours).to_dict())

    forged = udp(theirs, their_peer, src=PROBE_SOURCE)
    check(theirs, forged, misses=[member, their_peer])


def test_nothing_of_a_deleted_monitor_stays(lab, demo, town, make_monitor):
    monitor = make_monitor(demo, town.local, town.remote, selection="addresses")
    monitor.watch(town.web)
    assert holds(lambda: switch.meters(lab.node(3)))
    make_monitor.close()
    switch.assert_idle(*lab.nodes())
