"""What must hold for a contract on any network and under any firewall."""

import collections
import contextlib

from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import ARP, Ether

from tests.harness import frames, traffic
from tests.harness.frames import BROADCAST, FROM_VM, TO_VM, tagged
from tests.harness.guest import Trial
from tests.harness.tenant import BARRED_UDP, CLOSED, OPEN_UDP
from tests.harness.waiting import eventually, holds, quiet


def broadcast(sender, dport=OPEN_UDP):
    packet = IP(src=sender.ip, dst="255.255.255.255") / UDP(sport=40000, dport=dport)
    return bytes(Ether(src=sender.mac, dst=BROADCAST) / packet / frames.token())


def introduce(source, peers):
    for peer in peers:
        assert traffic.pings(peer, source.ip, seconds=30), (
            f"{peer} cannot reach {source}"
        )


def assert_same_capture(source, monitor):
    """The monitor has the VM's own capture, byte for byte and once each."""
    mac = bytes.fromhex(source.mac.replace(":", ""))

    def same():
        # Other VMs' unicast that the switch flooded is not the source's traffic.
        own = source.sent + [f for f in source.received if f[0] & 1 or f[:6] == mac]
        assert own
        ours, theirs = collections.Counter(own), collections.Counter(monitor.received)
        missed = [Ether(frame).summary() for frame in ours - theirs]
        assert not missed, f"missed {missed}"
        extra = [Ether(frame).summary() for frame in theirs - ours]
        assert not extra, f"extra {extra}"

    quiet()
    eventually(same, seconds=5)


def exercise(source, peers):
    """ARP, neighbour discovery, TCP both ways, full-size frames and broadcast."""
    for guest in (source, *peers):
        guest.vm.check(["ip", "neigh", "flush", "all"])
    for peer in peers:
        assert traffic.pings(peer, source.ip, size=source.mtu - 28)
        traffic.transfer(peer, source)
        traffic.transfer(source, peer, peer.ip6)
    with Trial() as trial:
        trial.send(source, broadcast(source), reaches=peers, misses=[source])
        for peer in peers:
            trial.send(peer, broadcast(peer), reaches=[source], misses=[peer])


def start_captures(source, monitor):
    """Begin both at an instant when nothing is on its way."""
    for _ in range(20):
        source.forget()
        monitor.forget()
        quiet()
        if not (source.sent or source.received or monitor.received):
            return


def forward_copies_everything(tenant, source, peers, monitor):
    introduce(source, peers)
    tenant.tap(source, monitor)
    start_captures(source, monitor)
    exercise(source, peers)
    assert_same_capture(source, monitor)


def both_actions_work(tenant, source, peers, monitor):
    for scenario in (forward_copies_everything, redirect_holds_everything):
        scenario(tenant, source, peers, monitor)
        tenant.withdraw()


def routed_connections_are_whole(tenant, source, monitor, callers):
    """`callers` are pairs of a host and the address at which it reaches the source."""
    for caller, address in callers:
        assert traffic.pings(caller, address, seconds=180), f"{caller} to {source}"
    tenant.tap(source, monitor)
    start_captures(source, monitor)
    for caller, address in callers:
        traffic.transfer(caller, source, address)
    assert_same_capture(source, monitor)
    tenant.withdraw()

    tenant.redirect(source, monitor)
    monitor.hand_back()
    for caller, address in callers:
        traffic.transfer(caller, source, address)
    monitor.on_tagged = None
    # The connections' last frames may still be on their way back from the monitor.
    start_captures(source, monitor)
    for caller, address in callers:
        assert not traffic.pings(caller, address, seconds=1)
    assert not source.received, [Ether(frame).summary() for frame in source.received]
    tenant.withdraw()


def redirect_holds_everything(tenant, source, peers, monitor):
    introduce(source, peers)
    vlan = tenant.redirect(source, monitor).vlan_id

    def send_all(passing):
        with Trial() as trial:
            for peer in peers:
                for sender, recipient, way in (
                    (peer, source, TO_VM),
                    (source, peer, FROM_VM),
                ):
                    for frame in (
                        frames.full_size(sender, recipient),
                        broadcast(sender),
                    ):
                        seen = [(monitor, tagged(frame, vlan, way))]
                        if passing:
                            trial.send(sender, frame, [*seen, recipient], [sender])
                        else:
                            trial.send(sender, frame, seen, [recipient, sender])

    monitor.on_tagged = None
    send_all(passing=False)
    monitor.hand_back()
    send_all(passing=True)
    exercise(source, peers)


def verdicts_hold(source, peers):
    """The secured source's groups and anti-spoofing allow and deny as ever."""
    with Trial() as trial:
        for peer in peers:
            for version in (4, 6):
                inward = {"sender": peer, "recipient": source, "version": version}
                outward = {"sender": source, "recipient": peer, "version": version}
                trial.send(peer, frames.udp(**inward), reaches=[source])
                trial.send(source, frames.udp(**outward), reaches=[peer])
                closed = frames.udp(**inward, dport=CLOSED)
                trial.send(peer, closed, misses=[source], note="closed port")
                barred = frames.udp(**outward, dport=BARRED_UDP)
                trial.send(source, barred, misses=[peer], note="barred port")
            trial.send(peer, frames.syn(peer, source, CLOSED), misses=[source])
            for note, frame in spoofed(source, peer).items():
                trial.send(source, frame, misses=[peer], note=note)


def spoofed(source, peer):
    prefix, _, own = source.ip.rpartition(".")
    other_ip = f"{prefix}.{253 if own == '254' else 254}"
    datagram = UDP(sport=40000, dport=OPEN_UDP) / frames.token()
    lie = ARP(op=2, hwsrc=source.mac, psrc=other_ip, hwdst=peer.mac, pdst=peer.ip)
    return {
        "another MAC": frames.udp(source, peer, src="02:00:00:00:aa:01"),
        "another IP": bytes(
            frames.ether(source, peer) / IP(src=other_ip, dst=peer.ip) / datagram
        ),
        "false ARP": bytes(frames.ether(source, peer) / lie / frames.token()),
    }


@contextlib.contextmanager
def flowtap_unreachable(lab, node):
    """Neutron itself goes on working, and only FlowTap's calls fail."""
    agent, said = lab.service("agent", node), "FlowTap cannot reach the server"
    before = agent.output().count(said)
    lab.sql("RENAME TABLE flowtap_involvements TO flowtap_away")
    try:
        # Until a check-in has failed, a question about a port may still be answered.
        assert holds(lambda: agent.output().count(said) > before)
        yield
    finally:
        lab.sql("RENAME TABLE flowtap_away TO flowtap_involvements")
