"""Isolate guests through the API, and what must then hold under any firewall."""

import contextlib
import socket
import uuid

from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import ICMPv6ND_NA, ICMPv6ND_NS, IPv6
from scapy.layers.l2 import ARP, Ether

from tests.harness import frames, scenarios, traffic
from tests.harness.frames import BROADCAST, udp
from tests.harness.guest import Trial
from tests.harness.tenant import OPEN_TCP, OPEN_UDP
from tests.harness.waiting import SLOWNESS, eventually, quiet

# The security groups of secured guests let all of these in.
SERVED_TCP, ASKED_TCP, OTHER_TCP = OPEN_TCP, OPEN_TCP + 1, OPEN_TCP + 2
SERVED_UDP, ASKED_UDP, OTHER_UDP = OPEN_UDP, OPEN_UDP + 1, OPEN_UDP + 2


def rule(direction, peer, protocol=None, port=None):
    return {"direction": direction, "peer": peer, "protocol": protocol, "port": port}


def usual(peer="friends"):
    return [
        rule("in", peer, "tcp", SERVED_TCP),
        rule("in", peer, "udp", SERVED_UDP),
        rule("in", peer, "icmp"),
        rule("out", peer, "tcp", ASKED_TCP),
        rule("out", peer, "udp", ASKED_UDP),
    ]


def document(connections, **more):
    return {"version": 1, "service": "home", "connections": connections, **more}


def addresses(*guests):
    return [ip for guest in guests for ip in (guest.ip, guest.ip6) if ip]


class Policy:
    """An address book, and contracts that refer to it."""

    def __init__(self, tenant, **sets):
        self.tenant, self.owner = tenant, uuid.uuid4().hex
        self.book = tenant.client.create_address_book(owner=self.owner, sets=sets)

    def close(self):
        self.tenant.delete_contracts()
        self.tenant.client.delete_address_book(self.book)

    def isolate(self, guest, connections, monitor=None, terms=None, **more):
        terms = {"action": "isolate", "owner": self.owner, **(terms or {})}
        return self.tenant.tap(
            guest, monitor, rules=document(connections, **more), **terms
        )

    def amend(self, **sets):
        client = self.tenant.client
        client.update_address_book(self.book, sets)

        def in_force():
            assert client.get_address_book(self.book).status == "ACTIVE"

        eventually(in_force, pause=0.05)


@contextlib.contextmanager
def connection(client, server, port, address=None):
    """Ends with a reset, or a blocked end would go on sending into later tests."""
    with traffic.connected(client, server, port, address) as ends:
        yield ends
        for each in ends:
            each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1" + bytes(7))


def carries(sender, receiver, seconds=5):
    data = frames.token()
    sender.sendall(data)
    receiver.settimeout(seconds * SLOWNESS)
    try:
        return receiver.recv(100).endswith(data)
    except TimeoutError:
        return False


def exchanges(client, server, port, address, size=100):
    """Whether a datagram and its answer both arrive."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    data = frames.token(size)
    with (
        server.vm.socket(family, socket.SOCK_DGRAM) as listener,
        client.vm.socket(family, socket.SOCK_DGRAM) as outgoing,
    ):
        listener.bind(("", port))
        for each in (listener, outgoing):
            each.settimeout(10 * SLOWNESS)
        outgoing.sendto(data, (address, port))
        listener.sendto(*listener.recvfrom(65536))
        return outgoing.recv(65536) == data


def segment(sender, recipient, sport, dport, flags="S", version=4):
    packet = frames.ip(sender, recipient, version)
    packet /= TCP(sport=sport, dport=dport, flags=flags) / frames.token()
    return bytes(frames.ether(sender, recipient) / packet)


def who_has(sender, address):
    question = ARP(hwsrc=sender.mac, psrc=sender.ip, pdst=address)
    return bytes(Ether(src=sender.mac, dst=BROADCAST) / question / frames.token())


def solicitation(sender, address):
    last = socket.inet_pton(socket.AF_INET6, address)[-3:]
    group = socket.inet_ntop(socket.AF_INET6, bytes.fromhex(f"ff02{1:020x}ff") + last)
    header = Ether(src=sender.mac, dst="33:33:ff:" + last.hex(":"))
    packet = IPv6(src=sender.ip6, dst=group, fl=int.from_bytes(frames.token(2)))
    return bytes(header / packet / ICMPv6ND_NS(tgt=address))


def resolves(asker, address):
    """Whether the guest's own stack finds the MAC."""
    asker.vm.check(["ip", "neigh", "flush", "all"])
    asker.vm.run(["ping", "-c1", f"-W{0.5 * SLOWNESS}", address])
    return "lladdr" in asker.vm.check(["ip", "neigh", "show", address])


def assert_allows(home, friends):
    """What `usual` allows works, from nothing that the guests remember."""
    for guest in (home, *friends):
        guest.vm.check(["ip", "neigh", "flush", "all"])
    for friend in friends:
        for own, theirs in ((home.ip, friend.ip), (home.ip6, friend.ip6)):
            traffic.transfer(friend, home, own, port=SERVED_TCP)
            traffic.transfer(home, friend, theirs, port=ASKED_TCP)
            assert exchanges(friend, home, SERVED_UDP, own)
            assert exchanges(home, friend, ASKED_UDP, theirs)
            assert traffic.pings(friend, own, size=home.mtu - 48)
    with Trial() as trial:
        for friend in friends:
            trial.send(friend, scenarios.broadcast(friend, SERVED_UDP), [home])


def assert_denies(home, friends, strangers):
    with Trial() as trial:

        def stopped(sender, recipient, frame, note):
            trial.send(sender, frame, misses=[recipient], note=note)

        for friend, six in ((f, {"version": v}) for f in friends for v in (4, 6)):
            for sender, recipient, tcp, port in (
                (friend, home, ASKED_TCP, ASKED_UDP),
                (home, friend, SERVED_TCP, SERVED_UDP),
            ):
                ends = sender, recipient
                for note, frame in {
                    "the other way": segment(*ends, 40000, tcp, **six),
                    "another port": segment(*ends, 40000, OTHER_TCP, **six),
                    "a server's port": segment(*ends, tcp, OTHER_TCP, **six),
                    "no connection": segment(*ends, 40000, OTHER_TCP, "A", **six),
                    "UDP the other way": udp(*ends, port, **six),
                    "UDP that nobody asked for": udp(*ends, OTHER_UDP, port, **six),
                }.items():
                    stopped(*ends, frame, note)
        for friend in friends:
            ping = frames.ether(home, friend) / frames.ip(home, friend) / ICMP()
            stopped(home, friend, bytes(ping / frames.token()), "ping")
            stopped(friend, home, scenarios.broadcast(friend, OTHER_UDP), "broadcast")
            stopped(friend, home, who_has(friend, strangers[0].ip), "of a stranger")
            for note, frame in _forged(home, friend, strangers[0]).items():
                stopped(home, friend, frame, note)
        for stranger in strangers:
            for ends, tcp, port in (
                ((stranger, home), SERVED_TCP, SERVED_UDP),
                ((home, stranger), ASKED_TCP, ASKED_UDP),
            ):
                for version in (4, 6):
                    stopped(*ends, segment(*ends, 40000, tcp, version=version), "TCP")
                    stopped(*ends, udp(*ends, port, version=version), "UDP")
                stopped(*ends, scenarios.broadcast(ends[0], port), "broadcast")
            stopped(home, stranger, who_has(home, stranger.ip), "ARP")
            stopped(stranger, home, who_has(stranger, home.ip), "ARP")
            stopped(home, stranger, solicitation(home, stranger.ip6), "ND")
            stopped(stranger, home, solicitation(stranger, home.ip6), "ND")
    quiet()


def _forged(home, friend, stranger):
    datagram = UDP(sport=40000, dport=ASKED_UDP) / frames.token()
    ether = frames.ether(home, friend)
    lie = ARP(op=2, hwsrc=home.mac, psrc=stranger.ip, hwdst=friend.mac, pdst=friend.ip)
    advertisement = frames.ip(home, friend, 6) / ICMPv6ND_NA(tgt=stranger.ip6)
    return {
        "another MAC": udp(home, friend, ASKED_UDP, src="02:00:00:00:aa:02"),
        "another IP": bytes(ether / IP(src=stranger.ip, dst=friend.ip) / datagram),
        "another IPv6": bytes(
            ether / IPv6(src=stranger.ip6, dst=friend.ip6) / datagram
        ),
        "false ARP": bytes(ether / lie / frames.token()),
        "false ND": bytes(ether / advertisement),
    }


def rules_hold(tenant, home, friends, strangers):
    scenarios.introduce(home, [*friends, *strangers])
    with contextlib.closing(Policy(tenant, friends=addresses(*friends))) as policy:
        policy.isolate(home, usual())
        assert_allows(home, friends)
        assert_denies(home, friends, strangers)
    tenant.withdraw()
