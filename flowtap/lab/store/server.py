"""Run one service: ``python -m flowtap.lab.store.server NAME PEER=ADDRESS...``.

It is as lenient as web frameworks are, with chunked and compressed bodies and encoded
paths, so that an attack in those disguises is a real one.
"""

import contextlib
import gzip
import http.server
import json
import sys
import threading
import time
import urllib.parse
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from flowtap.lab.store.peers import FAILURES, QUEUE, Peers, broker
from flowtap.lab.store.services import CONSUMERS, ROUTES

_CONSUMER_THREADS = 8


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256
    peers: Peers
    routes: Mapping[str, Callable[..., None]]

    def server_bind(self) -> None:
        # HTTPServer's own would look up the host's name.
        super(http.server.HTTPServer, self).server_bind()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        status = http.HTTPStatus.OK
        try:
            document = json.loads(self._body())
            work = self.server.routes[urllib.parse.unquote(self.path)]
            work(self.server.peers, **document)
        except (KeyError, TypeError, ValueError):
            status = http.HTTPStatus.BAD_REQUEST
        except FAILURES as error:
            print(f"POST {self.path} failed: {error!r}", flush=True)
            status = http.HTTPStatus.BAD_GATEWAY
        self.send_response_only(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def _body(self) -> bytes:
        if self.headers["Transfer-Encoding"] == "chunked":
            body = b"".join(self._chunks())
        else:
            body = self.rfile.read(int(self.headers["Content-Length"]))
        zipped = self.headers["Content-Encoding"] == "gzip"
        return gzip.decompress(body) if zipped else body

    def _chunks(self) -> Iterator[bytes]:
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size + 2)[:size]
        self.rfile.readline()


def _consume(peers: Peers, work: Callable[..., None]) -> None:
    def take(message: Any) -> None:
        work(peers, **json.loads(message.body))
        message.channel.basic_ack(message.delivery_tag)

    while True:
        try:
            with contextlib.ExitStack() as stack:
                connection = broker(peers.addresses["queue"])
                stack.callback(connection.collect)
                channel = connection.channel()
                channel.basic_qos(0, 1, False)
                channel.basic_consume(QUEUE, callback=take)
                while True:
                    connection.drain_events()
        except FAILURES as error:
            print(f"consuming failed: {error!r}", flush=True)
            time.sleep(0.5)


def main(name: str, *addresses: str) -> None:
    server = _Server(("", 80), _Handler)
    server.peers = Peers(dict(pair.split("=") for pair in addresses))
    server.routes = ROUTES[name]
    for _ in range(_CONSUMER_THREADS if name in CONSUMERS else 0):
        arguments = (server.peers, CONSUMERS[name])
        threading.Thread(target=_consume, args=arguments, daemon=True).start()
    server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
