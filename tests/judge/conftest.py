"""A real MariaDB and RabbitMQ on loopback, and a relay that obeys the judge."""

import contextlib
import os
import selectors
import signal
import socket
import subprocess
import threading

import pika
import pymysql
import pytest

from tests.harness.court import why
from tests.harness.waiting import holds

LOOPBACK = "127.0.0.1"


def free_port():
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def running(argv, log, **options):
    with log.open("ab") as output:
        process = subprocess.Popen(
            argv, stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_for(connect, error):
    def answers():
        with contextlib.suppress(error):
            connect().close()
            return True

    assert holds(answers, seconds=300, pause=0.5)


@pytest.fixture(scope="module")
def mariadb(tmp_path_factory):
    """Its port."""
    home, port = tmp_path_factory.mktemp("mariadb"), free_port()
    settings = [
        *("--no-defaults", "--user=root", f"--datadir={home}/data"),
        *("--innodb-log-file-size=16M", "--innodb-flush-log-at-trx-commit=0"),
        *("--innodb-use-native-aio=0", "--skip-name-resolve"),
    ]
    install = ["--auth-root-authentication-method=normal", "--skip-test-db"]
    subprocess.run(
        ["mariadb-install-db", *settings, *install], check=True, capture_output=True
    )
    argv = [
        *("mariadbd", *settings, f"--socket={home}/socket", f"--port={port}"),
        *(f"--bind-address={LOOPBACK}", "--max-allowed-packet=64M"),
        "--character-set-server=utf8mb4",
    ]
    with running(argv, home / "log"):
        wait_for(
            lambda: pymysql.connect(host=LOOPBACK, port=port, user="root"),
            pymysql.OperationalError,
        )
        yield port


@pytest.fixture(scope="module")
def rabbitmq(tmp_path_factory):
    """Its port."""
    home, port = tmp_path_factory.mktemp("rabbitmq"), free_port()
    (home / "rabbitmq.conf").write_text(f"listeners.tcp.1 = {LOOPBACK}:{port}\n")
    (home / "plugins").write_text("[].")
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "ERL_EPMD_ADDRESS": LOOPBACK,
        "ERL_EPMD_PORT": str(free_port()),
        "ERL_CRASH_DUMP_SECONDS": "0",
        "RABBITMQ_NODENAME": "judge@localhost",
        "RABBITMQ_DIST_PORT": str(free_port()),
        "RABBITMQ_CONF_ENV_FILE": os.devnull,
        "RABBITMQ_CONFIG_FILE": f"{home}/rabbitmq.conf",
        "RABBITMQ_ADVANCED_CONFIG_FILE": f"{home}/advanced.config",
        "RABBITMQ_ENABLED_PLUGINS_FILE": f"{home}/plugins",
        "RABBITMQ_MNESIA_BASE": f"{home}/data",
        "RABBITMQ_LOG_BASE": str(home),
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": (
            "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none "
            "-kernel inet_dist_use_interface {127,0,0,1}"
        ),
    }
    # Started here, or the broker would leave one behind as a daemon.
    with (
        running(["epmd"], home / "log", env=env),
        running(["/usr/lib/rabbitmq/bin/rabbitmq-server"], home / "log", env=env),
    ):
        wait_for(
            lambda: pika.BlockingConnection(pika.ConnectionParameters(LOOPBACK, port)),
            pika.exceptions.AMQPError,
        )
        yield port


class Relay:
    """Passes on each piece that the judge allows, and hangs up at one it denies.

    The pieces are small, so all of a forbidden request but its last few bytes
    reaches the server.
    """

    def __init__(self, court, protocol, server_port):
        self.denials = []
        self._court, self._protocol, self._server_port = court, protocol, server_port
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port = self._listener.getsockname()[1]
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def close(self):
        self._stop.set()
        self._thread.join()

    def _run(self):
        try:
            while not self._stop.is_set():
                for key, _ in self._selector.select(0.05)[:1]:
                    self._pass(key.fileobj, *key.data) if key.data else self._accept()
        finally:
            for key in list(self._selector.get_map().values()):
                key.fileobj.close()

    def _accept(self):
        client, _ = self._listener.accept()
        server = socket.create_connection((LOOPBACK, self._server_port))
        judged = self._court.connect("out", self._protocol)
        for end, other in ((client, server), (server, client)):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            data = (other, judged, end is client)
            self._selector.register(end, selectors.EVENT_READ, data)

    def _pass(self, end, other, judged, from_client):
        with contextlib.suppress(ConnectionError):
            data = end.recv(65536)
            size = 7 if len(data) < 2000 else 1460
            for start in range(0, len(data), size):
                self._court.now += 0.001
                piece = data[start : start + size]
                if cause := why(judged.stream(from_client, piece, self._court.now)):
                    self.denials.append(cause)
                    other.sendall(data[:start])
                    break
            else:
                other.sendall(data)
                if data:
                    return
        judged.close(self._court.now)
        for one in (end, other):
            self._selector.unregister(one)
            one.close()


@pytest.fixture
def relay():
    with contextlib.ExitStack() as stack:
        yield lambda *args: stack.enter_context(contextlib.closing(Relay(*args)))
