"""The store's MariaDB and RabbitMQ, each in its VM, and what they hold."""

import contextlib
from pathlib import Path
from typing import Any

import pymysql

from flowtap.lab import processes
from flowtap.lab.services import RABBITMQ_SERVER, mariadb_settings, rabbitmq_env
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


class Database:
    def __init__(self, vm: Vm, home: Path) -> None:
        self._socket = home / "socket"
        self._log = home / "output.log"
        settings = [*mariadb_settings(home / "data"), "--skip-name-resolve"]
        root = "--auth-root-authentication-method=normal"
        vm.check(["mariadb-install-db", *settings, root, "--skip-test-db"])
        options = [f"--socket={self._socket}", "--userstat=1", "--max-connections=500"]
        vm.spawn(["mariadbd", *settings, *options], self._log, {})

    def _connect(self) -> Any:
        with contextlib.suppress(pymysql.OperationalError):
            return pymysql.connect(
                unix_socket=str(self._socket), user="root", autocommit=True
            )

    def prepare(self) -> None:
        processes.wait_for(f"the store's MariaDB; see {self._log}", self._connect)
        with self._connect() as db:
            for statement in _SCHEMA:
                db.cursor().execute(statement)

    def state(self) -> dict[str, int]:
        with self._connect() as db, db.cursor() as cursor:
            cursor.execute(
                f"SELECT CONCAT(name, '''s balance'), balance FROM {DATABASE}.users "
                f"UNION SELECT CONCAT('stock of DVD ', id), stock FROM {DATABASE}.dvds "
                # No honest service reads, so the server's own count shows a theft.
                "UNION SELECT 'rows read out', COALESCE(SUM(rows_sent), 0) "
                f"FROM information_schema.user_statistics WHERE user = '{ACCOUNT}'"
            )
            return {name: int(value) for name, value in cursor}


class Queue:
    def __init__(self, vm: Vm, home: Path) -> None:
        self._vm = vm
        self._log = home / "output.log"
        (home / "plugins").write_text("[].\n")
        (home / "rabbitmq.conf").write_text(
            f"default_user = {ACCOUNT}\ndefault_pass = {PASSWORD}\n"
            "disk_free_limit.absolute = 1MB\n"
        )
        vm.spawn([RABBITMQ_SERVER], self._log, rabbitmq_env(home))

    def _connect(self) -> Any:
        with self._vm.network():
            return peers.broker("127.0.0.1")

    def prepare(self) -> None:
        processes.wait_for(
            f"the store's RabbitMQ; see {self._log}",
            lambda: "Server startup complete" in self._log.read_text(),
        )
        with self._connect() as connection:
            channel = connection.channel()
            channel.exchange_declare(EXCHANGE, "fanout", auto_delete=False)
            channel.queue_declare(QUEUE, durable=True, auto_delete=False)
            channel.queue_bind(QUEUE, EXCHANGE)

    def state(self) -> dict[str, int]:
        with self._connect() as connection:
            found = connection.channel().queue_declare(QUEUE, passive=True)
        return {"orders in the queue": found.message_count}
