"""Neutron's QoS and security-group logs work on a watched port, as do its contracts.

Trunks are in test_networks.py.
"""

import itertools
import os
import re
import time
import types

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from flowtap.lab.lab import Lab
from flowtap.lab.options import Options
from tests.harness import scenarios, switch
from tests.harness.frames import udp
from tests.harness.tenant import BARRED_UDP, CLOSED, OPEN_UDP, Tenant
from tests.harness.waiting import eventually, holds, quiet

pytestmark = [pytest.mark.slow, pytest.mark.ovs]

SECURED = {"secured": True}
# Neutron limits bandwidth with tc, or else with meters in br-int.
TC, METERS = 1, 2
OPTIONS = Options(
    nodes=2,
    features=frozenset({"log"}),
    node_config={METERS: {"ovs": {"qos_meter_bandwidth": True}}},
)
KBPS, BURST_KBITS, FRAME_KBITS = 100, 160, 8
DSCP = 26

# The firewall logs only a connection's first packet.
SOURCE_PORTS = itertools.count(20000 + os.getpid() % 100 * 400)


@pytest.fixture(scope="module")
def _cloud(make_lab):
    lab = Lab()
    if not (lab.is_up() and lab.options.node_config == OPTIONS.node_config):
        lab = make_lab(OPTIONS)
    tenant = Tenant(lab)
    # A minimum bandwidth holds only on a physical network.
    net, quarters = tenant.network("vlan", mtu=1450), tenant.network(ipv6=False)
    specs = {}
    for node in lab.options.numbers:
        specs[f"web{node}"] = (net, node, SECURED)
        specs[f"peer{node}"] = (net, node)
        specs[f"monitor{node}"] = (quarters, node, {"fixed_ips": []})
    guests = dict(zip(specs, tenant.vms(**specs), strict=True))
    for node in lab.options.numbers:
        scenarios.introduce(guests[f"web{node}"], [guests["peer1"], guests["peer2"]])
    yield types.SimpleNamespace(lab=lab, tenant=tenant, net=net, **guests)
    tenant.close()


@pytest.fixture
def cloud(_cloud):
    _cloud.tenant.reset()
    return _cloud


@pytest.fixture(params=["forward", "redirect"])
def each_monitor(request, cloud):
    """Watch a port from one node and then from the other."""

    def watch(source):
        for monitor in (cloud.monitor1, cloud.monitor2):
            cloud.tenant.withdraw()
            if request.param == "redirect":
                monitor.hand_back()
            cloud.tenant.tap(source, monitor, action=request.param, flow="udp")
            yield monitor

    return watch


@pytest.fixture
def qos(cloud):
    """A QoS policy, which `apply` gives to a port until the test ends."""
    admin = cloud.tenant.admin
    policy = admin.create_qos_policy(project_id=cloud.tenant.project_id)

    def apply(guest):
        admin.update_port(guest.port_id, qos_policy_id=policy.id)

    yield types.SimpleNamespace(id=policy.id, apply=apply)
    for port in admin.ports(network_id=cloud.net.id):
        if port.qos_policy_id == policy.id:
            admin.update_port(port, qos_policy_id=None)
    admin.delete_qos_policy(policy)


def burst(sender, recipient):
    """Send far over the limit. Return what arrived, and how many frames it allows."""
    head = udp(sender, recipient, size=FRAME_KBITS * 125 - 42)[:40] + bytes(2)
    sent = [head + os.urandom(FRAME_KBITS * 125 - 42) for _ in range(200)]
    start = time.monotonic()
    for frame in sent:
        sender.send(frame)
        time.sleep(0.003)
    time.sleep(1)
    arrived = [frame for frame in sent if recipient.copies(frame)]
    # Open vSwitch's bucket can hold one more second than the burst.
    kbits = BURST_KBITS + KBPS * (time.monotonic() - start + 1)
    return sent, arrived, kbits / FRAME_KBITS


def assert_unlimited(sender, recipient):
    sent, arrived, _ = burst(sender, recipient)
    assert len(arrived) == len(sent)


def assert_limited(sender, recipient):
    # tc delays frames, so wait for its queue to drain.
    last = udp(sender, recipient)
    sender.send(last)
    assert holds(lambda: recipient.copies(last), seconds=30)
    sent, arrived, allowed = burst(sender, recipient)
    assert 0 < len(arrived) <= allowed < len(sent)
    return arrived


@pytest.mark.parametrize(
    ("node", "direction"),
    [(TC, "ingress"), (TC, "egress"), (METERS, "ingress"), (METERS, "egress")],
    ids=["tc-ingress", "tc-egress", "meter-ingress", "meter-egress"],
)
def test_a_bandwidth_limit_holds(cloud, qos, each_monitor, node, direction):
    if (node, direction, cloud.lab.options.datapath) == (TC, "egress", "netdev"):
        pytest.skip("the userspace datapath reads a frame before tc can police it")
    web, peer = (cloud.web1, cloud.peer2) if node == TC else (cloud.web2, cloud.peer1)
    way = (web, peer) if direction == "egress" else (peer, web)
    # So that it is the rule that drops frames, and not a busy machine.
    eventually(lambda: assert_unlimited(*way))
    cloud.tenant.admin.create_qos_bandwidth_limit_rule(
        qos.id, max_kbps=KBPS, max_burst_kbps=BURST_KBITS, direction=direction
    )
    qos.apply(web)
    eventually(lambda: assert_limited(*way))

    for monitor in each_monitor(web):
        arrived = assert_limited(*way)
        assert {len(monitor.copies(frame)) for frame in arrived} == {1}


def marked(frame):
    packet = Ether(frame)
    if IP in packet:
        packet[IP].tos, packet[IP].chksum = DSCP << 2, None
    else:
        packet.payload.tc = DSCP << 2
    return bytes(packet)


def test_dscp_is_marked_and_the_monitor_sees_the_mark(cloud, qos, each_monitor):
    web = cloud.web1
    cloud.tenant.admin.create_qos_dscp_marking_rule(qos.id, dscp_mark=DSCP)
    qos.apply(web)

    def assert_marked(*witnesses):
        for peer, version in itertools.product((cloud.peer1, cloud.peer2), (4, 6)):
            leaving = udp(web, peer, version=version)
            coming = udp(peer, web, version=version)
            web.send(leaving)
            peer.send(coming)
            wanted = [(guest, marked(leaving)) for guest in (peer, *witnesses)]
            wanted += [(guest, coming) for guest in (web, *witnesses)]
            holds(lambda w=wanted: all(g.copies(f) for g, f in w), seconds=5)
            quiet()
            assert [len(g.copies(f)) for g, f in wanted] == [1] * len(wanted)
            assert not peer.copies(leaving)

    eventually(assert_marked)
    for monitor in each_monitor(web):
        assert_marked(monitor)


def test_frames_leave_by_the_queue_of_their_minimum_bandwidth(cloud, qos, each_monitor):
    if cloud.lab.options.datapath == "netdev":
        pytest.skip("the userspace datapath does not choose among tc's queues")
    tenant, node, peer = cloud.tenant, cloud.lab.node(1), cloud.peer2
    tenant.admin.create_qos_minimum_bandwidth_rule(
        qos.id, min_kbps=1000, direction="egress"
    )
    # A new port, as only Placement could give the rule to one that is bound.
    (web,) = tenant.vms(assured=(cloud.net, 1, {**SECURED, "qos_policy_id": qos.id}))
    scenarios.introduce(web, [peer])
    queue = str(switch.ofport(node, web.port_id))

    def queued():
        stats = node.check(["ovs-ofctl", "queue-stats", "br-physnet1", "ANY", queue])
        return sum(map(int, re.findall(r"pkts=(\d+)", stats)))

    def assert_queued(*witnesses):
        before, sent = queued(), [udp(web, peer) for _ in range(50)]
        web.send(*sent)
        seen = list(itertools.product((peer, *witnesses), sent))
        assert holds(lambda: all(g.copies(f) for g, f in seen), seconds=10)
        # The guest sends a few frames of its own.
        assert len(sent) <= queued() - before < 2 * len(sent)

    eventually(assert_queued)
    for monitor in each_monitor(web):
        assert_queued(monitor)


@pytest.fixture
def logged(cloud):
    """Log the security group. Yields what the log says of a frame of web1's."""
    admin = cloud.tenant.admin
    log = {
        "resource_type": "security_group",
        "resource_id": cloud.tenant.security_group.id,
        "project_id": cloud.tenant.project_id,
        "event": "ALL",
    }
    reply = admin.post("/log/logs", json={"log": log})
    reply.raise_for_status()

    def verdicts(frame):
        entry = (
            rf"action=(\w+) .* vm_port={cloud.web1.port_id} "
            rf".*src_port={Ether(frame).sport}\b"
        )
        return re.findall(entry, cloud.lab.log_path("agent", 1).read_text())

    yield verdicts
    admin.delete(f"/log/logs/{reply.json()['log']['id']}").raise_for_status()


def assert_logged(cloud, logged, *witnesses):
    web, cases = cloud.web1, []
    for peer in (cloud.peer1, cloud.peer2):
        for sender, recipient, port, verdict in (
            (peer, web, OPEN_UDP, "ACCEPT"),
            (web, peer, OPEN_UDP, "ACCEPT"),
            (peer, web, CLOSED, "DROP"),
            (web, peer, BARRED_UDP, "DROP"),
        ):
            frame = udp(sender, recipient, port, next(SOURCE_PORTS))
            sender.send(frame)
            cases.append((frame, recipient, verdict))
    holds(lambda: all(logged(frame) for frame, *_ in cases), seconds=10)
    quiet()
    assert [logged(frame) for frame, *_ in cases] == [[v] for *_, v in cases]
    for frame, recipient, verdict in cases:
        assert len(recipient.copies(frame)) == (verdict == "ACCEPT")
        assert all(len(witness.copies(frame)) == 1 for witness in witnesses)


def test_accepted_and_dropped_packets_are_logged_once(cloud, logged, each_monitor):
    eventually(lambda: assert_logged(cloud, logged))
    for monitor in each_monitor(cloud.web1):
        assert_logged(cloud, logged, monitor)


def test_a_flood_of_logged_packets_does_not_starve_the_probes(cloud, logged):
    """The log extension limits what the switch sends to the agent, and logs it all."""
    web, monitor = cloud.web1, cloud.monitor2
    eventually(lambda: assert_logged(cloud, logged))
    monitor.hand_back()
    contract = cloud.tenant.redirect(web, monitor, flow=f"udp; tp_dst = {OPEN_UDP}")
    noise = udp(cloud.peer1, web, CLOSED, next(SOURCE_PORTS))
    for _ in range(10):
        for _ in range(300):
            cloud.peer1.send(noise)
            time.sleep(0.003)
        frame = udp(cloud.peer2, web)
        cloud.peer2.send(frame)
        assert holds(lambda f=frame: web.copies(f), seconds=5) and monitor.copies(frame)
        assert cloud.tenant.client.get_flowtap(contract).status == "ACTIVE"
    assert len(logged(noise)) > 100
    assert "Unknown cookie" not in cloud.lab.service("agent", 1).output()
