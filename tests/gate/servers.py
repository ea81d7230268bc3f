"""Servers that remember what reached them."""

import collections
import contextlib
import gzip
import http.client
import socket
import threading
from http.server import BaseHTTPRequestHandler


class _Server:
    def __init__(self, listener):
        self._listener = listener
        #: By the client's port: "closed" or "reset".
        self.ends = {}
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                accepted = self._listener.accept()
                threading.Thread(target=self._run, args=accepted, daemon=True).start()

    def _run(self, connection, peer):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection:
            try:
                self.serve(connection, peer)
                self.ends[peer[1]] = "closed"
            except OSError:
                self.ends[peer[1]] = "reset"

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


class Sink(_Server):
    """Keeps the bytes of each connection, and never answers."""

    def __init__(self, listener):
        self.received = collections.defaultdict(bytes)
        self.reading = threading.Event()
        self.reading.set()
        super().__init__(listener)

    def serve(self, connection, peer):
        while self.reading.wait() and (data := connection.recv(1 << 20)):
            self.received[peer[1]] += data


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def handle_any(self):
        self.server.begun.append((self.command, self.path))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline().split(b";")[0], 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        self.server.requests.append((self.command, self.path, body))
        answer = self.server.answer(self.path, body)
        self.send_response(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer)

    do_GET = do_HEAD = do_POST = do_DELETE = do_CONNECT = handle_any

    def handle_expect_100(self):
        super().handle_expect_100()
        self.wfile.flush()
        return True

    def log_message(self, *args):
        pass


class Web(_Server):
    """Python's own server, which forgives much. It echoes the body."""

    def __init__(self, listener):
        self.begun, self.requests = [], []
        super().__init__(listener)

    def answer(self, path, body):
        return body

    def serve(self, connection, peer):
        _Handler(connection, peer, self)


def request(method, path, body=None, *headers):
    lines = [f"{method} {path} HTTP/1.1", "Host: shop", *headers]
    if body is not None:
        lines.append(f"Content-Length: {len(body)}")
    return "\r\n".join([*lines, "", ""]).encode() + (body or b"")


def chunked(path, pieces, *headers):
    head = request("POST", path, None, "Transfer-Encoding: chunked", *headers)
    return head + b"".join(b"%x\r\n%s\r\n" % (len(p), p) for p in (*pieces, b""))


class Forbidden(Exception):
    pass


def response(client, method="GET"):
    answer = http.client.HTTPResponse(client, method=method)
    try:
        answer.begin()
        if answer.status == 403:
            raise Forbidden(answer.read())
        assert answer.status == 200
        return answer.read()
    finally:
        answer.close()


def ask(client, message):
    client.sendall(message)
    return response(client, message.split()[0].decode())


def ending(client, *pieces):
    """Send, and read to the end. Give what came, and whether the end was a reset."""
    received = b""
    try:
        for piece in pieces:
            client.sendall(piece)
        while more := client.recv(1 << 16):
            received += more
    except (ConnectionResetError, BrokenPipeError):
        return received, True
    return received, False


def is_reset(client, *pieces):
    return ending(client, *pieces)[1]


def is_refused(client, *pieces):
    """By a reset or by the gate's 403. No server of these tests sends one."""
    received, was_reset = ending(client, *pieces)
    return was_reset or b"HTTP/1.1 403 " in received
