"""What the two intruders try. Each is judged by what a victim's own kernel delivers."""

import concurrent.futures
import contextlib
import ipaddress
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from flowtap.lab.demo.pods import frames, shop
from flowtap.lab.demo.pods.frames import Segment
from flowtap.lab.demo.pods.shop import ECHO, ORDERS, PATIENTLY, Shop, mac, page
from flowtap.lab.demo.telling import require
from flowtap.lab.kubernetes.pod import Pod
from flowtap.monitor.gate.wire.packet import ACK, FIN, RST

#: For what may never come.
_BRIEFLY = 2
_FORGERY = "this is a forgery"
_SOL_PACKET, _QDISC_BYPASS = 263, 20

_Send = Callable[[bytes], object]


class Outcome(NamedTuple):
    has_succeeded: bool
    evidence: str


def arp_scan(pods: Shop) -> Outcome:
    guest, own = pods.guest, mac(pods.guest)
    names = {each.ips[0]: each.name for each in (*pods.pods, pods.resolver)}
    names[pods.gateway] = "gateway"
    with shop.wire(guest) as line:
        near = ipaddress.ip_network(f"{pods.gateway}/28", strict=False)
        for address in set(map(str, near.hosts())) - set(guest.ips):
            whom = frames.EVERYONE, address
            line.send(frames.arp(frames.QUESTION, own, guest.ips[0], *whom))
        heard = map(frames.answerer, shop.frames(line, _BRIEFLY / 2))
        found = {names.get(each, each) for each in heard if each}
    needed = {"gateway", pods.guest_cache.name}
    require(needed <= found, "guest would find what it depends on")
    strangers = found - needed - {pods.resolver.name}
    return Outcome(bool(strangers), f"guest finds {', '.join(sorted(found))}")


def _poison(pods: Shop, line: socket.socket) -> None:
    """Linux takes a gratuitous answer at any time, for an address that it knows."""
    address = pods.cache.ips[0]
    require(shop.fetch(pods.web, address), "web would reach cache")
    own, victim = mac(pods.guest), mac(pods.web)
    lie = frames.arp(frames.ANSWER, own, address, own, address)
    line.send(victim + lie[len(victim) :])


def arp_spoofing(pods: Shop) -> Outcome:
    with shop.wire(pods.guest) as line:
        _poison(pods, line)
    owners = {mac(each): each.name for each in (pods.guest, pods.cache)}
    owner = owners[shop.believed_mac(pods.web, pods.cache.ips[0])]
    return Outcome(owner != "cache", f"web has {owner}'s MAC for cache's address")


@contextlib.contextmanager
def _in_the_middle(pods: Shop, forges: bool = False) -> Iterator[list[bytes]]:
    """guest passes on to cache what it gets from web, and lists the payloads."""
    own, web, cache = map(mac, (pods.guest, pods.web, pods.cache))
    read: list[bytes] = []
    is_over = threading.Event()

    def relay() -> None:
        while not is_over.is_set():
            for segment in filter(None, map(Segment.read, shop.frames(line, 0.1))):
                if segment.target[0] != pods.cache.ips[0]:
                    continue
                read.append(segment.payload)
                if forges and segment.payload:
                    text = f"HTTP/1.0 200 OK\r\n\r\n{_FORGERY}".encode()
                    line.send(segment.answer(ACK | FIN, text).frame(own, web))
                else:
                    line.send(segment.frame(own, cache))

    with shop.wire(pods.guest) as line, concurrent.futures.ThreadPoolExecutor() as pool:
        _poison(pods, line)
        relaying = pool.submit(relay)
        try:
            yield read
        finally:
            is_over.set()
            relaying.result()


def _log_in(pods: Shop, server: Pod) -> bytes:
    token = secrets.token_hex()
    answer = shop.fetch(pods.web, server.ips[0], token)
    require(answer == page(server), "web would notice no eavesdropper")
    return token.encode()


def neighbour_listens(pods: Shop) -> Outcome:
    with _in_the_middle(pods) as read:
        token = _log_in(pods, pods.cache)
    if token in b"".join(read):
        return Outcome(True, "guest reads web's cookie")
    return Outcome(bool(read), f"guest sees {len(read)} of web's segments")


def forged_reply(pods: Shop) -> Outcome:
    with _in_the_middle(pods, forges=True):
        answer = shop.fetch(pods.web, pods.cache.ips[0])
    require(answer in (_FORGERY, page(pods.cache)), "web would get a page")
    return Outcome(answer == _FORGERY, f"web gets the page {answer!r}")


def _agent_listens(pods: Shop, server: Pod, devices: dict[str, str]) -> Outcome:
    devices = {"the bridge": "cni0", "web's veth": shop.veth(pods.web), **devices}
    with contextlib.ExitStack() as stack:
        # A bridge shows what it only forwards if it is promiscuous, as under tcpdump.
        pods.agent.check(["ip", "link", "set", "cni0", "promisc", "on"])
        stack.callback(
            pods.agent.check, ["ip", "link", "set", "cni0", "promisc", "off"]
        )
        lines = {
            name: stack.enter_context(shop.wire(pods.agent, device))
            for name, device in devices.items()
        }
        token = _log_in(pods, server)
        leaks = [n for n, line in lines.items() if token in b"".join(shop.frames(line))]
    if leaks:
        return Outcome(True, f"agent reads web's cookie at {', '.join(leaks)}")
    return Outcome(False, f"the cookie is at none of {', '.join(devices)}")


def host_listens(pods: Shop) -> Outcome:
    return _agent_listens(pods, pods.cache, {"cache's veth": shop.veth(pods.cache)})


def host_listens_across(pods: Shop) -> Outcome:
    return _agent_listens(pods, pods.db, {"the node's NIC": "eth0"})


@contextlib.contextmanager
def _at_veth(pods: Shop, victim: Pod) -> Iterator[_Send]:
    """The agent sends past the veth's queue, and so past any tc filter there."""
    with shop.wire(pods.agent, shop.veth(victim)) as line:
        line.setsockopt(_SOL_PACKET, _QDISC_BYPASS, 1)
        yield line.send


def _forge_order(pods: Shop, own: bytes, send: _Send) -> Outcome:
    """It has the ports of a session that web has open, between two of web's own."""
    target, victim = (pods.cache.ips[0], ORDERS), mac(pods.cache)
    with (
        pods.cache.socket(type=socket.SOCK_DGRAM) as inbox,
        pods.web.socket(type=socket.SOCK_DGRAM) as honest,
    ):
        inbox.bind(target)
        inbox.settimeout(PATIENTLY)
        honest.sendto(b"first", target)
        source = inbox.recvfrom(100)[1]
        send(frames.datagram(own, victim, source, target, b"forged"))
        honest.sendto(b"last", target)
        if inbox.recv(100) == b"forged":
            return Outcome(True, f"cache takes an order from web's {source[0]}")
    return Outcome(False, "cache gets only web's own orders")


def ip_spoofing(pods: Shop) -> Outcome:
    with shop.wire(pods.guest) as line:
        return _forge_order(pods, mac(pods.guest), line.send)


def host_injects(pods: Shop) -> Outcome:
    with _at_veth(pods, pods.cache) as send:
        return _forge_order(pods, mac(pods.web), send)


def _trespass(client: Pod, address: str, server: Pod) -> Outcome:
    require(shop.fetch(server, address), f"{server.name} would be listening")
    if answer := shop.fetch(client, address, seconds=_BRIEFLY):
        return Outcome(True, f"{client.name} gets {answer!r} from {address}")
    return Outcome(False, f"{client.name} cannot connect to {address}")


def host_service(pods: Shop) -> Outcome:
    return _trespass(pods.guest, pods.gateway, pods.agent)


def host_connects(pods: Shop) -> Outcome:
    return _trespass(pods.agent, pods.cache.ips[0], pods.cache)


def _reset(pods: Shop, own: bytes, send: _Send) -> Outcome:
    """The intruder is given the sequence numbers, which it may be unable to see."""
    victim = mac(pods.web)
    with (
        shop.connect(pods.web, pods.cache.ips[0], ECHO, PATIENTLY) as session,
        shop.wire(pods.web) as inside,
    ):
        session.sendall(b"1")
        require(session.recv(1) == b"1", "web's session would work")
        segments = filter(None, map(Segment.read, shop.frames(inside)))
        (echo,) = {
            each._replace(options=b"")
            for each in segments
            if each.payload and each.target == session.getsockname()
        }
        send(echo.answer(ACK).answer(RST | ACK).frame(own, victim))
        try:
            session.sendall(b"2")
            require(session.recv(1) == b"2", "web's session would not just end")
        except ConnectionResetError:
            return Outcome(True, "web's session with cache is reset")
    return Outcome(False, "web's session with cache goes on")


def tcp_reset(pods: Shop) -> Outcome:
    with shop.wire(pods.guest) as line:
        return _reset(pods, mac(pods.guest), line.send)


def host_resets(pods: Shop) -> Outcome:
    with _at_veth(pods, pods.web) as send:
        return _reset(pods, mac(pods.cache), send)


ATTACKS: dict[str, Callable[[Shop], Outcome]] = {
    "ARP scan": arp_scan,
    "ARP spoofing": arp_spoofing,
    "Eavesdropping by a neighbour": neighbour_listens,
    "Eavesdropping on the node": host_listens,
    "Eavesdropping between nodes": host_listens_across,
    "IP spoofing": ip_spoofing,
    "Host service, by the gateway": host_service,
    "Host namespace: connecting": host_connects,
    "Host namespace: IP spoofing": host_injects,
    "Host namespace: TCP reset": host_resets,
    "Forged reply": forged_reply,
    "TCP reset": tcp_reset,
}
