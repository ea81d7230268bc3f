"""Servers, clients and captures at pods, nodes and other hosts."""

import contextlib
import socket
import struct
import threading

ETH_P_ALL = 3
SOL_PACKET, PACKET_QDISC_BYPASS = 263, 20
#: How long a frame that should not come is waited for, and one that should.
BRIEFLY, PATIENTLY = 0.15, 10


def family(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def address(host, version):
    return host.ip if version == 4 else host.ip6


class Echo:
    """Sends back what it gets, by TCP and UDP, and notes who has sent it."""

    def __init__(self, host, port):
        self.clients, self.datagrams, self.sockets = [], [], []
        for kind, serve in (
            (socket.SOCK_STREAM, self._accept),
            (socket.SOCK_DGRAM, self._answer),
        ):
            line = host.socket(socket.AF_INET6, kind)
            line.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            line.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            line.bind(("::", port))
            if kind == socket.SOCK_STREAM:
                line.listen(1024)
            self._start(serve, line)

    def _start(self, serve, line):
        def run():
            with contextlib.suppress(OSError), line:
                serve(line)

        self.sockets.append(line)
        threading.Thread(target=run, daemon=True).start()

    def _accept(self, listener):
        while True:
            line, client = listener.accept()
            self.clients.append(client[0].removeprefix("::ffff:"))
            self._start(self._echo, line)

    def _echo(self, line):
        while data := line.recv(1 << 16):
            line.sendall(data)

    def _answer(self, line):
        while True:
            data, client = line.recvfrom(1 << 16)
            if not client:
                return
            self.datagrams.append(data)
            line.sendto(data, client)

    def close(self):
        for line in self.sockets:
            with contextlib.suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)


def connect(host, target, port, kind=socket.SOCK_STREAM, seconds=PATIENTLY, own_port=0):
    line = host.socket(family(target), kind)
    try:
        line.settimeout(seconds)
        if own_port:
            line.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            line.bind(("", own_port))
        line.connect((target, port))
    except OSError:
        line.close()
        raise
    return line


def echoes(line, size=16, seconds=PATIENTLY):
    sent, got = bytes(range(256)) * (size // 256) + b"x" * (size % 256), b""
    line.settimeout(seconds)
    with contextlib.suppress(OSError):
        line.sendall(sent)
        while len(got) < size and (more := line.recv(1 << 16)):
            got += more
    return got == sent


def reaches(host, target, port, kind=socket.SOCK_STREAM, seconds=PATIENTLY, size=16):
    with (
        contextlib.suppress(OSError),
        connect(host, target, port, kind, seconds) as line,
    ):
        return echoes(line, size, seconds)
    return False


def is_blocked(host, target, port, kind=socket.SOCK_STREAM):
    return not reaches(host, target, port, kind, BRIEFLY)


class Wire:
    """A packet socket at a device."""

    def __init__(self, host, device="eth0", past_the_qdisc=False):
        with host.network():
            self.line = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
            self.line.bind((device, ETH_P_ALL))
        self.line.setsockopt(SOL_PACKET, PACKET_QDISC_BYPASS, past_the_qdisc)
        self.line.setsockopt(socket.SOL_SOCKET, 33, struct.pack("i", 8 << 20))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.line.close()

    def send(self, frame):
        self.line.send(bytes(frame))

    def frames(self, arriving=False, seconds=BRIEFLY):
        found = []
        self.line.settimeout(seconds)
        with contextlib.suppress(TimeoutError, BlockingIOError):
            while True:
                frame, (_, _, kind, *_) = self.line.recvfrom(1 << 17)
                if not (arriving and kind == socket.PACKET_OUTGOING):
                    found.append(frame)
        return found

    def has(self, text, **options):
        return any(text in frame for frame in self.frames(**options))
