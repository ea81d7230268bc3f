"""Clients that do a fixed amount of work on one path, and check every answer.

Each takes an ExitStack, the paths and one of them. It returns a function that prepares
a turn, whose result does the turn and returns its units of work.
"""

import os
import re
import select
import socket
import statistics
import time

import pymysql

from tests.bench.inline import requests, shop

CONNECTIONS, REQUESTS, LONE_REQUESTS, NEW_CONNECTIONS = 16, 800, 100, 100
_PATIENCE = 30
_LENGTH = re.compile(rb"(?i)content-length: (\d+)\r\n(?s:.*?)(?<=\r\n)\r\n")


def connect(paths, path, port=shop.WEB):
    return _connected(paths.client.socket(), path, port)


def _connected(client, path, port):
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.settimeout(_PATIENCE)
    client.connect((path.front, port))
    return client


def log_in(paths, path):
    client = connect(paths, path, shop.MYSQL)
    login = pymysql.connect(user="app", database="shop", defer_connect=True)
    # PyMySQL closes its socket when it is collected.
    login.connect(client.dup())
    client.settimeout(_PATIENCE)
    return client


def http_answer(client):
    data = client.recv(4096)
    assert data.startswith(b"HTTP/1.1 200"), data
    length = _LENGTH.search(data)
    left = length.end() + int(length[1]) - len(data)
    space = bytearray(min(left, 1 << 20))
    while left:
        count = client.recv_into(space)
        assert count, "the answer was cut short"
        left -= count


def mysql_answer(client):
    data = client.recv(65536)
    assert data[-5:-4] == b"\xfe", data


def busy(clients, draw, answer, units):
    """Each connection has one request under way, as with wrk."""
    by_number = {client.fileno(): client for client in clients}
    poll = select.poll()
    for client in clients:
        poll.register(client, select.POLLIN)

    def prepare():
        waiting = [draw() for _ in range(REQUESTS)]

        def turn():
            for client in clients:
                client.sendall(waiting.pop())
            left = REQUESTS
            while left:
                ready = poll.poll(1000 * _PATIENCE)
                assert ready, "no answer came"
                left -= len(ready)
                for number, _ in ready:
                    answer(by_number[number])
                    if waiting:
                        by_number[number].sendall(waiting.pop())
            return units * REQUESTS

        return turn

    return prepare


def busy_http(undo, paths, path, draw, hops):
    clients = [undo.enter_context(connect(paths, path)) for _ in range(CONNECTIONS)]
    return busy(clients, draw, http_answer, hops)


def busy_mysql(undo, paths, path):
    clients = [undo.enter_context(log_in(paths, path)) for _ in range(CONNECTIONS)]
    return busy(clients, requests.select, mysql_answer, 1)


def new_connections(undo, paths, path):
    def prepare():
        made = paths.client.call(
            lambda: [(socket.socket(), requests.http()) for _ in range(NEW_CONNECTIONS)]
        )

        def turn():
            for client, request in made:
                with _connected(client, path, shop.WEB):
                    client.sendall(request)
                    http_answer(client)
            return len(made)

        return turn

    return prepare


def download(undo, paths, path, port):
    """Its unit is a bit."""
    client = undo.enter_context(connect(paths, path, port))

    def turn():
        client.sendall(requests.http("GET /large"))
        http_answer(client)
        return 8 * shop.LARGE

    return lambda: turn


def upload(undo, paths, path):
    client, body = undo.enter_context(connect(paths, path)), os.urandom(shop.LARGE)
    head = (
        "POST /large HTTP/1.1\r\nHost: shop.example\r\nContent-Type: image/png\r\n"
        f"Content-Length: {len(body)}\r\n\r\n"
    )

    def turn():
        client.sendall(head.encode())
        client.sendall(body)
        http_answer(client)
        # nginx answers at once, but reads the next request only after the body.
        client.sendall(requests.http("GET /health"))
        http_answer(client)
        return 8 * len(body)

    return lambda: turn


def round_trip(client, draw):
    """The median of lone requests, in µs."""
    times = []
    for request in [draw() for _ in range(LONE_REQUESTS)]:
        began = time.perf_counter()
        client.sendall(request)
        http_answer(client)
        times.append(time.perf_counter() - began)
    return 1e6 * statistics.median(times)


def is_refused(client, request, answer):
    with client:
        # Suricata drops in silence.
        client.settimeout(3)
        try:
            client.sendall(request)
            answer(client)
        except (AssertionError, OSError):
            return True
    return False
