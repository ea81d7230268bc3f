"""The store's MariaDB and RabbitMQ, each in its VM, and what they hold."""

from pathlib import Path
from typing import Any

from flowtap.lab.backends import MariaDb, RabbitMq
from flowtap.lab.store import peers
from flowtap.lab.store.peers import ACCOUNT, DATABASE, EXCHANGE, PASSWORD, QUEUE
from flowtap.lab.vm import Vm

DVDS = range(1, 11)
STOCK = 100_000

_SCHEMA = (
    f"CREATE DATABASE {DATABASE}",
    f"USE {DATABASE}",
    "CREATE TABLE users (name VARCHAR(64) PRIMARY KEY, balance INT NOT NULL)",
    "CREATE TABLE dvds (id INT PRIMARY KEY, stock INT NOT NULL)",
    "INSERT INTO dvds VALUES " + ", ".join(f"({id}, {STOCK})" for id in DVDS),
    f"CREATE USER {ACCOUNT} IDENTIFIED BY '{PASSWORD}'",
    f"GRANT ALL ON {DATABASE}.* TO {ACCOUNT}",
)


class Database(MariaDb):
    def prepare(self) -> None:
        self.execute(*_SCHEMA)

    def state(self) -> dict[str, int]:
        with self.connect() as db, db.cursor() as cursor:
            cursor.execute(
                f"SELECT CONCAT(name, '''s balance'), balance FROM {DATABASE}.users "
                f"UNION SELECT CONCAT('stock of DVD ', id), stock FROM {DATABASE}.dvds "
                # No honest service reads, so the server's own count shows a theft.
                "UNION SELECT 'rows read out', COALESCE(SUM(rows_sent), 0) "
                f"FROM information_schema.user_statistics WHERE user = '{ACCOUNT}'"
            )
            return {name: int(value) for name, value in cursor}


class Queue(RabbitMq):
    def __init__(self, vm: Vm, home: Path) -> None:
        super().__init__(vm, home, ACCOUNT, PASSWORD)

    def _connect(self) -> Any:
        with self._vm.network():
            return peers.broker("127.0.0.1")

    def prepare(self) -> None:
        self.wait()
        with self._connect() as connection:
            channel = connection.channel()
            channel.exchange_declare(EXCHANGE, "fanout", auto_delete=False)
            channel.queue_declare(QUEUE, durable=True, auto_delete=False)
            channel.queue_bind(QUEUE, EXCHANGE)

    def state(self) -> dict[str, int]:
        with self._connect() as connection:
            found = connection.channel().queue_declare(QUEUE, passive=True)
        return {"orders in the queue": found.message_count}
