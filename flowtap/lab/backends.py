"""An application's databases and brokers, each in a VM."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pymysql

from flowtap.lab import processes
from flowtap.lab.host import Argv
from flowtap.lab.services import RABBITMQ_SERVER, mariadb_settings, rabbitmq_env
from flowtap.lab.vm import Vm


class Server:
    """A program that is started at once, and says in its output when it is ready."""

    def __init__(
        self, vm: Vm, home: Path, argv: Argv, env: Mapping[str, str], ready: str
    ) -> None:
        self._vm, self._argv, self._env, self._ready = vm, argv, env, ready
        self._log = home / "output.log"
        self._record = processes.Record(home / "pid")
        self._log.touch()
        self.start()

    def start(self) -> None:
        self._starts = self._log.read_text().count(self._ready)
        self._record.write(self._vm.spawn(self._argv, self._log, self._env))

    def wait(self) -> None:
        processes.wait_for(
            f"the server in {self._vm.name}; see {self._log}",
            lambda: self._log.read_text().count(self._ready) > self._starts,
        )

    def stop(self) -> None:
        self._record.end(processes.patience())


class MariaDb(Server):
    def __init__(self, vm: Vm, home: Path) -> None:
        self._socket = home / "socket"
        settings = [*mariadb_settings(home / "data"), "--skip-name-resolve"]
        root = "--auth-root-authentication-method=normal"
        vm.check(["mariadb-install-db", *settings, root, "--skip-test-db"])
        options = [f"--socket={self._socket}", "--userstat=1", "--max-connections=500"]
        # Newer releases offer TLS unasked, and a monitor cannot read that.
        argv = ["mariadbd", *settings, *options, "--skip-ssl"]
        super().__init__(vm, home, argv, {}, "ready for connections")

    def connect(self) -> Any:
        """As root, past the network."""
        return pymysql.connect(
            unix_socket=str(self._socket), user="root", autocommit=True
        )

    def execute(self, *statements: str) -> None:
        self.wait()
        with self.connect() as db:
            for statement in statements:
                db.cursor().execute(statement)


class RabbitMq(Server):
    def __init__(self, vm: Vm, home: Path, account: str, password: str) -> None:
        (home / "plugins").write_text("[].\n")
        (home / "rabbitmq.conf").write_text(
            f"default_user = {account}\ndefault_pass = {password}\n"
            "disk_free_limit.absolute = 1MB\n"
        )
        ready = "Server startup complete"
        super().__init__(vm, home, [RABBITMQ_SERVER], rabbitmq_env(home), ready)


class Postgres(Server):
    """Its user postgres needs no password."""

    def __init__(self, vm: Vm, home: Path) -> None:
        programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        # It will not run as root.
        nobody = ["unshare", "--map-user=65534", "--map-group=65534"]
        data = home / "data"
        vm.check(
            [*nobody, programs / "initdb", "-N", "-U", "postgres", "-E", "UTF8", data]
        )
        (data / "pg_hba.conf").write_text("host all all all trust\n")
        argv: Argv = [
            *nobody,
            programs / "postgres",
            "-D",
            data,
            "-F",
            "-k",
            "",
            "-h",
            "*",
        ]
        super().__init__(vm, home, argv, {}, "ready to accept connections")
