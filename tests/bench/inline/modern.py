"""Loads like those of `loads`, in HTTP/2, TLS and PostgreSQL's protocol."""

import select

import hpack
from hyperframe.frame import WindowUpdateFrame

from flowtap.lab.certificates import NAME
from tests.bench.inline import loads, requests, shop
from tests.harness import http2, postgres

_OF_ONE_HOP = ("host", "connection")


class Http2Client:
    def __init__(self, undo, paths, path):
        self.socket = undo.enter_context(loads.connect(paths, path, shop.HTTP2))
        room = WindowUpdateFrame(0, 1 << 30).serialize()
        self.socket.sendall(http2.PREFACE + http2.SETTINGS + room)
        self._encode, self._stream, self._unread = hpack.Encoder().encode, -1, b""

    def framed(self, request):
        head, _, body = request.partition(b"\r\n\r\n")
        first, *lines = head.decode().split("\r\n")
        fields = [(k.lower(), v) for k, v in (line.split(": ", 1) for line in lines)]
        fields = [field for field in fields if field[0] not in _OF_ONE_HOP]
        block = self._encode(http2.head(first.rpartition(" ")[0], *fields))
        self._stream += 2
        frames = http2.headers(self._stream, block, not body)
        return frames + (http2.data(self._stream, body) if body else b"")

    def is_answered(self):
        """Reads what has come."""
        more = self.socket.recv(1 << 16)
        assert more, "the connection has ended"
        data, has_ended = self._unread + more, False
        while len(data) >= (end := 9 + int.from_bytes(data[:3])):
            kind, flags = data[3:5]
            # nginx resets without an error what it has answered before its body.
            assert kind != 7 and (kind != 3 or not any(data[9:end])), data
            assert kind != 1 or 0x88 in data[9:13], data
            if kind == 4 and not flags:
                self.socket.sendall(b"\0\0\0\4\1\0\0\0\0")
            has_ended, data = has_ended or (kind < 2 and flags & 1), data[end:]
        self._unread = data
        return has_ended

    def is_refused(self, line):
        self.socket.sendall(self.framed(requests.http(line)))
        try:
            while not self.is_answered():
                pass
        except (AssertionError, OSError):
            return True
        return False


def busy_http2(undo, paths, path):
    made = (Http2Client(undo, paths, path) for _ in range(loads.CONNECTIONS))
    clients, poll = {each.socket.fileno(): each for each in made}, select.poll()
    each_sends = loads.REQUESTS // loads.CONNECTIONS
    for number in clients:
        poll.register(number, select.POLLIN)

    def prepare():
        waiting = {
            number: [client.framed(requests.http()) for _ in range(each_sends)][::-1]
            for number, client in clients.items()
        }

        def turn():
            for number, client in clients.items():
                client.socket.sendall(waiting[number].pop())
            left = loads.REQUESTS
            while left:
                ready = poll.poll(30_000)
                assert ready, "no answer came"
                for number, _ in ready:
                    if clients[number].is_answered():
                        left -= 1
                        if waiting[number]:
                            clients[number].socket.sendall(waiting[number].pop())
            return loads.REQUESTS

        return turn

    return prepare


def secured(paths, path):
    client = loads.connect(paths, path, shop.HTTPS)
    client = paths.identity.client().wrap_socket(client, server_hostname=NAME)
    # Its first answer comes behind the server's tickets, which would wake a poll.
    client.sendall(requests.http("GET /health"))
    loads.http_answer(client)
    return client


def busy_tls(undo, paths, path):
    made = (secured(paths, path) for _ in range(loads.CONNECTIONS))
    clients = [undo.enter_context(each) for each in made]
    return loads.busy(clients, requests.http, loads.http_answer, 1)


def log_in(paths, path):
    client = loads.connect(paths, path, shop.POSTGRES)
    client.sendall(postgres.startup())
    while not client.recv(1 << 16).endswith(postgres.READY):
        pass
    return client


def postgres_answer(client):
    data = client.recv(1 << 16)
    assert data.endswith(b"SELECT 1\0" + postgres.READY), data


def _select(is_extended):
    sql = (
        requests.select()[5:].decode().replace("`", '"').replace("deleted = 0", "true")
    )
    if not is_extended:
        return postgres.message("Q", sql)
    return postgres.parse(sql) + postgres.bind() + postgres.EXECUTE + postgres.SYNC


def busy_postgres(undo, paths, path, is_extended):
    clients = [
        undo.enter_context(log_in(paths, path)) for _ in range(loads.CONNECTIONS)
    ]
    return loads.busy(clients, lambda: _select(is_extended), postgres_answer, 1)
