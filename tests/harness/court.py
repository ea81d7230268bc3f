"""One protected port before the judge, with short ways to write rules and traffic."""

import json
import struct

from flowtap.model import rules
from flowtap.model.rules import Direction
from flowtap.monitor.gate.judge import FiveTuple, Judge, PortRules

OWN, PEER = "10.0.0.1", "10.0.0.2"
PORTS = {
    "http": 80,
    "mysql": 3306,
    "postgres": 5432,
    "amqp": 5672,
    "redis": 6379,
    "tls": 443,
}
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


def request(protocol, action, target, direction="out", **more):
    return dict(
        direction=direction, protocol=protocol, action=action, target=target, **more
    )


def integrity(kind, value, equals="json:user", serving="rent"):
    return {"kind": kind, "value": value, "serving": serving, "equals": equals}


RENT = request("http", "POST", "/rent", "in", kind="rent")


def document(requests=(), integrity=(), **more):
    """Rules under which all protocols may be spoken both ways."""
    scopes = [(way, *item) for way in ("in", "out") for item in PORTS.items()]
    return {
        "version": 1,
        "service": "shop",
        "services": {"peer": [PEER]},
        "connections": [
            {"direction": way, "protocol": "tcp", "port": port}
            for way, _, port in scopes
        ],
        "speaks": [
            {"direction": way, "protocol": protocol, "port": port}
            for way, protocol, port in scopes
        ],
        "requests": list(requests),
        "integrity": list(integrity),
        **more,
    }


def flow(direction, port, protocol=6, peer=PEER, src_port=40000):
    client, server = (OWN, peer) if direction == "out" else (peer, OWN)
    return FiveTuple(Direction(direction), protocol, client, src_port, server, port)


def why(verdict):
    """None if allowed, or else the rule and the cause."""
    if verdict.allowed and not (verdict.edit and verdict.alerts):
        return None
    return "".join(f"{a.rule}: {a.detail}" for a in verdict.alerts[-1:]) or "again"


def message(line, body=b"", headers=()):
    """An HTTP request. A dict is a JSON body."""
    headers = list(headers)
    if isinstance(body, dict):
        body = json.dumps(body).encode()
    if body:
        headers.append(("Content-Length", len(body)))
        if not any(name.lower() == "content-type" for name, _ in headers):
            headers.append(("Content-Type", "application/json"))
    lines = [f"{line} HTTP/1.1", *(f"{name}: {value}" for name, value in headers)]
    return "\r\n".join([*lines, "", ""]).encode() + body


class Court:
    def __init__(self, *documents):
        self.judge = Judge()
        self.now = 1000.0
        self.load(*documents)

    def load(self, *documents):
        port = PortRules("project", [rules.parse(one) for one in documents])
        return self.judge.load({"port": port}, self.now)

    def connect(self, direction, protocol):
        made = flow(direction, PORTS[protocol])
        connection, verdict = self.judge.connect("port", made, self.now)
        assert verdict.allowed, verdict
        return connection

    def http(self, connection, line, body=b"", headers=()):
        return connection.stream(True, message(line, body, headers), self.now)

    def drip(self, connection, data, size, from_client=True):
        """Send bytes in pieces. Gives the first verdict with an alert, or the last."""
        for at in range(0, max(len(data), 1), size):
            verdict = connection.stream(from_client, data[at : at + size], self.now)
            if verdict.alerts or not verdict.allowed:
                break
        return verdict

    def call(self, line, body=b"", headers=()):
        return why(self.http(self.connect("out", "http"), line, body, headers))

    def serve(self, body=b"", line="POST /rent", headers=()):
        """Start to serve a request, until ``answer``."""
        connection = self.connect("in", "http")
        verdict = self.http(connection, line, body, headers)
        assert verdict.allowed, verdict
        return connection

    def answer(self, connection):
        assert connection.stream(False, OK, self.now).allowed


def packet(payload, sequence=0):
    return len(payload).to_bytes(3, "little") + bytes([sequence]) + payload


class Mysql:
    """Both ends of a connection, after the login."""

    CAPABILITIES = 1 | 1 << 3 | 1 << 9 | 1 << 15 | 1 << 16 | 1 << 17 | 1 << 24
    ERROR = b"\xff\x19\x04#42000no"

    def __init__(self, court, more=0, status=2, collation=45):
        self.court = court
        self.connection = court.connect("out", "mysql")
        self.ok = b"\0\0\0" + struct.pack("<HH", status, 0)
        both = self.CAPABILITIES | more
        fields = struct.pack("<HBHH", both & 0xFFFF, 45, status, both >> 16)
        self.server(b"\x0a8.0\0" + bytes(13) + fields + bytes(24), sequence=0)
        response = struct.pack("<IIB23x", both, 0, collation) + b"me\0\0store\0"
        self.login = self.send(packet(response, 1))
        if self.login is None:
            self.server(self.ok, sequence=2)

    def send(self, data):
        return why(self.connection.stream(True, data, self.court.now))

    def command(self, payload):
        return self.send(packet(payload))

    def server(self, *payloads, sequence=1):
        data = b"".join(packet(p, sequence + i) for i, p in enumerate(payloads))
        return why(self.connection.stream(False, data, self.court.now))

    def query(self, sql):
        sql = sql if isinstance(sql, bytes) else sql.encode()
        return self.command(b"\x03" + sql) or self.server(self.ok)

    def prepare(self, sql, number=1):
        count = sql.count("?")
        answer = struct.pack("<BIHHBH", 0, number, 0, count, 0, 0)
        return self.command(b"\x16" + sql.encode()) or self.server(
            answer, *[b"\x03def"] * count
        )

    def execute(self, *values, number=1, with_types=True):
        """Ellipsis stands for a parameter that was sent as long data."""
        nulls = sum((value is None) << i for i, value in enumerate(values))
        payload = struct.pack("<BIBI", 0x17, number, 0, 1)
        if values:
            payload += bytes([nulls, with_types])
        for value in values if with_types else ():
            payload += b"\x08\0" if isinstance(value, int) else b"\xfd\0"
        for value in values:
            if isinstance(value, int):
                payload += struct.pack("<q", value)
            elif isinstance(value, str):
                payload += bytes([len(value.encode())]) + value.encode()
        return self.command(payload) or self.server(self.ok)
