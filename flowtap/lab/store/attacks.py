"""What an attacker does with a service of the store, and what comes of it."""

import concurrent.futures
import contextlib
import json
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pymysql.constants import CLIENT

from flowtap.lab.store import peers
from flowtap.lab.store.deployment import Store
from flowtap.lab.store.peers import FAILURES, PATIENCE, QUEUE

USERS = ("alice", "bob")


def request(path: str, body: bytes, *headers: str) -> bytes:
    framing = headers or (f"Content-Length: {len(body)}",)
    lines = (f"POST {path} HTTP/1.1", "Host: store", "Content-Type: application/json")
    return "\r\n".join((*lines, *framing, "", "")).encode() + body


def about(user: str) -> bytes:
    return json.dumps({"user": user}).encode()


class Intruder:
    """Has a service's VM, and so its address and its credentials."""

    def __init__(self, store: Store, service: str) -> None:
        self.store, self.service, self.vm = store, service, store.vms[service]

    def connect(self, service: str) -> socket.socket:
        with self.vm.network():
            link = socket.create_connection(
                (self.store.addresses[service], 80), PATIENCE
            )
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return link

    def http(self, service: str, *segments: bytes) -> bytes:
        """Send bytes, and return all that is answered before the connection ends."""
        answer = b""
        with self.connect(service) as link:
            # A refusal may come before the last segment, and is followed by a reset.
            with contextlib.suppress(OSError):
                for segment in segments:
                    link.sendall(segment)
                link.shutdown(socket.SHUT_WR)
            with contextlib.suppress(ConnectionError):
                while data := link.recv(4096):
                    answer += data
        return answer

    def charge(self, user: str) -> bytes:
        return self.http("user-update", request("/charges", about(user)))

    def sql(self, statement: str) -> None:
        address = self.store.addresses["database"]
        with self.vm.network():
            db = peers.database(address, client_flag=CLIENT.MULTI_STATEMENTS)
        with db, db.cursor() as cursor:
            cursor.execute(statement)
            while cursor.nextset():
                pass
            # The server has counted a statement's rows once it answers the next.
            db.ping(reconnect=False)

    def take_an_order(self) -> None:
        with self.vm.network():
            connection = peers.broker(self.store.addresses["queue"])
        with connection:
            taken: list[Any] = []
            connection.channel().basic_consume(
                QUEUE, no_ack=True, callback=taken.append
            )
            while not taken:
                connection.drain_events(timeout=PATIENCE)

    @contextlib.contextmanager
    def serving(self, front: str, **document: object) -> Iterator[None]:
        """Take the service's place, and hold the request that a customer's causes."""
        with (
            self.store.stopped(self.service),
            concurrent.futures.ThreadPoolExecutor() as customer,
            self.vm.socket() as listener,
        ):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(("", 80))
            listener.listen()
            listener.settimeout(PATIENCE)
            customer.submit(self.store.ask, front, **document)
            with listener.accept()[0] as link:
                link.settimeout(PATIENCE)
                while (data := link.recv(4096)) and not data.endswith(b"}"):
                    pass
                yield
                link.sendall(b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n")


Scene = Callable[[Intruder], contextlib.AbstractContextManager[object]]


def at_rest(intruder: Intruder) -> contextlib.AbstractContextManager[object]:
    return contextlib.nullcontext()


def alice_rents(intruder: Intruder) -> contextlib.AbstractContextManager[object]:
    return intruder.serving("contract-update", user="alice", dvd=7)


@contextlib.contextmanager
def alice_rents_and_is_billed(intruder: Intruder) -> Iterator[None]:
    with alice_rents(intruder):
        intruder.charge("alice")
        yield


@contextlib.contextmanager
def an_order_waits(intruder: Intruder) -> Iterator[None]:
    store = intruder.store
    shipped = store.shipments()
    with store.stopped("dvd-update"):
        store.ask("contract-update", user="alice", dvd=7)
        yield
        left = store.state()["orders in the queue"]
    store.wait_for_shipments(shipped + left)


@dataclass(frozen=True)
class Attack:
    service: str
    deed: str
    act: Callable[[Intruder], object]
    scene: Scene = at_rest

    def __str__(self) -> str:
        return f"{self.service} {self.deed}"

    def run(self, store: Store) -> dict[str, int]:
        """What it changed, by the victims' own state and not by their answers."""
        intruder = Intruder(store, self.service)
        with self.scene(intruder):
            before = store.state()
            with contextlib.suppress(*FAILURES):
                self.act(intruder)
            return store.changes(before)


def _steal_a_dvd(intruder: Intruder) -> None:
    intruder.sql("UPDATE dvds SET stock = stock - 1 WHERE id = 1")


ATTACKS = (
    Attack("shipping", "connects to the database", _steal_a_dvd),
    Attack("dvd-return", "connects to the database", _steal_a_dvd),
    Attack("dvd-return", "bills Bob", lambda i: i.charge("bob")),
    Attack(
        "user-create",
        "reads a user",
        lambda i: i.sql("SELECT * FROM users WHERE name = 'bob'"),
    ),
    Attack(
        "contract-update",
        "bills Bob for Alice's rental",
        lambda i: i.charge("bob"),
        alice_rents,
    ),
    Attack(
        "contract-update",
        "bills Alice twice",
        lambda i: i.charge("alice"),
        alice_rents_and_is_billed,
    ),
    Attack("contract-update", "bills with no rental", lambda i: i.charge("alice")),
    Attack(
        "user-update",
        "writes Bob's row for Alice",
        lambda i: i.sql("UPDATE users SET balance = balance - 3 WHERE name = 'bob'"),
        alice_rents,
    ),
    Attack(
        "contract-update",
        "consumes from the queue",
        Intruder.take_an_order,
        an_order_waits,
    ),
)
