"""How a service talks to the others: over pooled HTTP, MySQL and AMQP connections."""

import contextlib
import http.client
import json
import select
import socket
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import amqp
import pymysql

# One account for all services, as is common: the policy alone keeps them apart.
ACCOUNT = PASSWORD = DATABASE = "store"
EXCHANGE, QUEUE = "rentals", "orders"

FAILURES = (OSError, http.client.HTTPException, pymysql.Error, amqp.AMQPError)
PATIENCE = 60

_C = TypeVar("_C")
_T = TypeVar("_T")


def database(address: str, **options: Any) -> Any:
    return pymysql.connect(
        host=address,
        user=ACCOUNT,
        password=PASSWORD,
        database=DATABASE,
        autocommit=True,
        ssl_disabled=True,
        **{"connect_timeout": PATIENCE, "read_timeout": PATIENCE, **options},
    )


def broker(address: str) -> Any:
    connection = amqp.Connection(
        address,
        ACCOUNT,
        PASSWORD,
        connect_timeout=PATIENCE,
        confirm_publish=True,
        # The library gives up after a second without an acknowledgement.
        socket_settings={socket.TCP_USER_TIMEOUT: PATIENCE * 1000},
    )
    connection.connect()
    return connection


class Pool(Generic[_C]):
    def __init__(
        self, connect: Callable[[], _C], socket_of: Callable[[_C], socket.socket | None]
    ) -> None:
        self._connect, self._socket_of = connect, socket_of
        self._idle: list[_C] = []

    def run(self, work: Callable[[_C], _T]) -> _T:
        """An idle connection may have broken unnoticed, and then costs a second try."""
        with contextlib.suppress(IndexError, *FAILURES):
            while not self._is_open(connection := self._idle.pop()):
                self._close(connection)
            return self._use(connection, work)
        return self._use(self._connect(), work)

    def _is_open(self, connection: _C) -> bool:
        link = self._socket_of(connection)
        return link is not None and not select.select([link], [], [], 0)[0]

    def _close(self, connection: _C) -> None:
        if link := self._socket_of(connection):
            link.close()

    def _use(self, connection: _C, work: Callable[[_C], _T]) -> _T:
        try:
            result = work(connection)
        except FAILURES:
            self._close(connection)
            raise
        self._idle.append(connection)
        return result


class Refused(OSError):
    """A service answered with an error."""


class Peers:
    def __init__(self, addresses: Mapping[str, str]) -> None:
        self.addresses = addresses
        self._web = {name: self._web_pool(ip) for name, ip in addresses.items()}
        self._database = Pool(
            lambda: database(addresses["database"]), lambda db: db._sock
        )
        self._queue = Pool(
            lambda: broker(addresses["queue"]).channel(),
            lambda channel: channel.connection and channel.connection.sock,
        )

    @staticmethod
    def _web_pool(address: str) -> Pool[http.client.HTTPConnection]:
        return Pool(
            lambda: http.client.HTTPConnection(address, timeout=PATIENCE),
            lambda connection: connection.sock,
        )

    def post(self, service: str, path: str, **document: object) -> None:
        def ask(connection: http.client.HTTPConnection) -> int:
            body = json.dumps(document).encode()
            connection.request("POST", path, body, {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                response.read()
                return response.status

        if (status := self._web[service].run(ask)) != http.HTTPStatus.OK:
            raise Refused(f"{service} answered POST {path} with {status}")

    def sql(self, statement: str, *values: object) -> None:
        self._database.run(lambda db: db.cursor().execute(statement, values))

    def publish(self, **document: object) -> None:
        message = amqp.Message(json.dumps(document), content_type="application/json")
        self._queue.run(
            lambda channel: channel.basic_publish(message, EXCHANGE, timeout=PATIENCE)
        )
