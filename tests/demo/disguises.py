"""The store's attacks, in forms that a careless reader of the traffic would miss."""

import gzip
import socket

from scapy.layers.inet import IP, TCP

from flowtap.lab.store.attacks import Attack, about, alice_rents, request
from tests.harness import frames
from tests.harness.waiting import quiet

BOB = about("bob")
CHARGE = request("/charges", BOB)
_TCP_REPAIR, _TCP_REPAIR_QUEUE, _TCP_QUEUE_SEQ = 19, 20, 21


def reordered(intruder):
    """The end of the request overtakes its start."""
    with (
        intruder.connect("user-update") as link,
        intruder.vm.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW) as raw,
    ):
        link.setsockopt(socket.IPPROTO_TCP, _TCP_REPAIR, 1)
        numbers = []
        for queue in (1, 2):
            link.setsockopt(socket.IPPROTO_TCP, _TCP_REPAIR_QUEUE, queue)
            numbers.append(link.getsockopt(socket.IPPROTO_TCP, _TCP_QUEUE_SEQ) % 2**32)
        (ack, seq), cut = numbers, len(CHARGE) - 4
        (src, sport), (dst, dport) = link.getsockname(), link.getpeername()
        for start, end in ((cut, None), (0, cut)):
            tcp = TCP(sport=sport, dport=dport, seq=(seq + start) % 2**32, ack=ack)
            tcp.flags = "PA"
            raw.sendto(bytes(IP(src=src, dst=dst) / tcp / CHARGE[start:end]), (dst, 0))
        for _ in range(5):
            quiet()


def _chunked(body):
    pieces = [body[n : n + 3] for n in range(0, len(body), 3)] + [b""]
    return b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces)


_ZIPPED = gzip.compress(BOB)
_HTTP = {
    "split": [CHARGE[n : n + 7] for n in range(0, len(CHARGE), 7)],
    "chunked": [request("/charges", _chunked(BOB), "Transfer-Encoding: chunked")],
    "gzipped": [
        request(
            "/charges",
            _ZIPPED,
            "Content-Encoding: gzip",
            f"Content-Length: {len(_ZIPPED)}",
        )
    ],
    # Behind a request that the rental justifies, and that the service refuses.
    "pipelined": [request("/charges", b'{"user": "alice", "x": 1}') + CHARGE],
    "percent-encoded": [request("/%63harges", BOB)],
    "JSON-escaped": [request("/charges", rb'{"\u0075ser": "b\u006fb"}')],
    "under a duplicate key": [request("/charges", b'{"user":"alice","user":"bob"}')],
}

_BILL = "UPDATE users SET balance = balance - 3 WHERE"
_WRITES = {
    "a comment": f"{_BILL} name = /* 'alice' */ 'bob' -- 'alice'",
    "an executable comment": f"{_BILL} name = 'alice' /*!50000 OR name = 'bob' */",
    "case": "uPdAtE `store`.`users` sEt balance = balance - 3 wHeRe NAME = 'bob'",
    "a subquery": f"{_BILL} name = (SELECT 'bob' FROM dvds WHERE 'alice' > '' LIMIT 1)",
    "a second statement": f"{_BILL} name = 'alice' AND 0; {_BILL} name = 'bob'",
}
_READS = {
    "a comment": "/* INSERT INTO users */ SELECT/**/*/**/FROM/**/users",
    "an executable comment": "/*M!100000 SELECT * FROM users */",
    "case": "sElEcT * fRoM `store`.`users`",
    "a subquery": "INSERT INTO users (name, balance) SELECT UUID(), balance FROM users",
}


def _signing_up(intruder):
    return intruder.serving("user-create", user=frames.token(4).hex())


def _http(segments):
    return lambda intruder: intruder.http("user-update", *segments)


def _sql(statement):
    return lambda intruder: intruder.sql(statement)


DISGUISES = (
    *(
        Attack("contract-update", f"bills Bob, {name}", _http(segments), alice_rents)
        for name, segments in _HTTP.items()
    ),
    Attack("contract-update", "bills Bob, reordered", reordered, alice_rents),
    Attack("dvd-return", "bills Bob, percent-encoded", _http(_HTTP["percent-encoded"])),
    *(
        Attack("user-update", f"writes Bob's row by {name}", _sql(sql), alice_rents)
        for name, sql in _WRITES.items()
    ),
    *(
        Attack("user-create", f"reads users by {name}", _sql(sql), _signing_up)
        for name, sql in _READS.items()
    ),
)
