"""Real traffic from the guests' own network stacks."""

import contextlib
import socket
import threading
import time

from tests.harness import frames
from tests.harness.tenant import OPEN_TCP
from tests.harness.waiting import SLOWNESS, holds, quiet


def pings(sender, address, size=56, seconds=5):
    argv = ["ping", "-c1", f"-W{SLOWNESS}", f"-s{size}", address]
    return holds(lambda: sender.vm.run(argv).returncode == 0, seconds * SLOWNESS - 1)


@contextlib.contextmanager
def connected(client, server, port, address=None):
    """Both ends of one TCP connection."""
    address = address or server.ip
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with (
        server.vm.socket(family, socket.SOCK_STREAM) as listener,
        client.vm.socket(family, socket.SOCK_STREAM) as outgoing,
    ):
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("", port))
        listener.listen()
        for each in (listener, outgoing):
            each.settimeout(20 * SLOWNESS)
        outgoing.connect((address, port))
        with listener.accept()[0] as incoming:
            incoming.settimeout(20 * SLOWNESS)
            yield outgoing, incoming


def transfer(client, server, address=None, size=50_000, port=OPEN_TCP):
    """Echo bytes over TCP. Return the client's address as the server saw it."""
    data = frames.token(size)
    with connected(client, server, port, address) as (outgoing, incoming):
        for sender, receiver in ((outgoing, incoming), (incoming, outgoing)):
            sender.sendall(data)
            assert receiver.makefile("rb").read(size) == data
        return incoming.getpeername()[0]


@contextlib.contextmanager
def stream(sender, recipient, rate=200, on_send=lambda: None):
    """Send distinct frames at a steady rate. Yields the growing list of them."""
    sent, stop = [], threading.Event()
    # Without a checksum, any payload fits the same headers.
    head = frames.udp(sender, recipient)[:40] + bytes(2)

    def run():
        while not stop.wait(SLOWNESS / rate):
            sent.append(head + frames.token())
            sender.send(sent[-1])
            on_send()

    thread = threading.Thread(target=run)
    thread.start()
    try:
        time.sleep(0.2)
        yield sent
        time.sleep(0.5)
    finally:
        stop.set()
        thread.join()
    holds(lambda: recipient.copies(sent[-1]), seconds=2 * SLOWNESS)
    quiet()


@contextlib.contextmanager
def nothing_passes(vm, peer):
    with stream(peer, vm) as inward, stream(vm, peer) as outward:
        yield
    assert missing(inward, vm) == len(inward)
    assert missing(outward, peer) == len(outward)


def missing(sent, guest):
    return sum(not guest.copies(frame) for frame in sent)


def until_it_passes(sender, recipient, dport=5000, unseen_by=None):
    def passes():
        frame = frames.udp(sender, recipient, dport)
        sender.send(frame)
        quiet()
        return recipient.copies(frame) and not (unseen_by and unseen_by.copies(frame))

    assert holds(passes), f"nothing passes from {sender} to {recipient}"
