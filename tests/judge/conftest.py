"""Real servers on loopback, and a relay that obeys the judge."""

import contextlib
import selectors
import socket
import threading

import pytest

from tests.harness import backends
from tests.harness.court import why

LOOPBACK = backends.LOOPBACK


@pytest.fixture(scope="module")
def mariadb(tmp_path_factory):
    """Its port."""
    port = backends.free_port()
    with backends.mariadb(tmp_path_factory.mktemp("mariadb"), LOOPBACK, port):
        yield port


@pytest.fixture(scope="module")
def rabbitmq(tmp_path_factory):
    """Its port."""
    port = backends.free_port()
    with backends.rabbitmq(tmp_path_factory.mktemp("rabbitmq"), LOOPBACK, port):
        yield port


@pytest.fixture(scope="module")
def postgres():
    """Its port."""
    port = backends.free_port()
    with backends.postgres(LOOPBACK, port):
        yield port


@pytest.fixture(scope="module")
def redis_server(tmp_path_factory):
    """Its port."""
    port = backends.free_port()
    with backends.redis(tmp_path_factory.mktemp("redis"), LOOPBACK, port):
        yield port


class Relay:
    """Passes on each piece that the judge allows, and hangs up at one it denies.

    The pieces are small, so all of a forbidden request but its last few bytes
    reaches the server.
    """

    def __init__(self, court, protocol, server_port):
        self.denials = []
        self._court, self._protocol, self._server_port = court, protocol, server_port
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port = self._listener.getsockname()[1]
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def close(self):
        self._stop.set()
        self._thread.join()

    def _run(self):
        try:
            while not self._stop.is_set():
                for key, _ in self._selector.select(0.05)[:1]:
                    self._pass(key.fileobj, *key.data) if key.data else self._accept()
        finally:
            for key in list(self._selector.get_map().values()):
                key.fileobj.close()

    def _accept(self):
        client, _ = self._listener.accept()
        server = socket.create_connection((LOOPBACK, self._server_port))
        judged = self._court.connect("out", self._protocol)
        for end, other in ((client, server), (server, client)):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            data = (other, judged, end is client)
            self._selector.register(end, selectors.EVENT_READ, data)

    def _pass(self, end, other, judged, from_client):
        with contextlib.suppress(ConnectionError):
            data = end.recv(65536)
            size = 7 if len(data) < 2000 else 1460
            for start in range(0, len(data), size):
                self._court.now += 0.001
                piece = data[start : start + size]
                if cause := why(judged.stream(from_client, piece, self._court.now)):
                    self.denials.append(cause)
                    other.sendall(data[:start])
                    break
            else:
                other.sendall(data)
                if data:
                    return
        judged.close(self._court.now)
        for one in (end, other):
            self._selector.unregister(one)
            one.close()


@pytest.fixture
def relay():
    with contextlib.ExitStack() as stack:
        yield lambda *args: stack.enter_context(contextlib.closing(Relay(*args)))
