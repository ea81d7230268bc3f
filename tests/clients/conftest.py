"""A shop's real servers behind the gate, and its clients, built in four languages."""

import contextlib
import functools
import shutil
import subprocess
import sys
from pathlib import Path

import pika
import pymysql
import pytest

from tests.gate.rig import SERVER, Gate, Network
from tests.harness import backends

HERE = Path(__file__).parent
#: The commands that build each language's clients, and the one that runs them.
LANGUAGES = {
    "python": ([], [sys.executable, "main.py"]),
    "node": (["npm ci --ignore-scripts"], ["node", "main.js"]),
    "go": (["go build -buildvcs=false -o clients"], ["./clients"]),
    "java": (
        [
            "mvn -q -B dependency:copy-dependencies -DoutputDirectory=lib",
            "javac -encoding UTF-8 -cp 'lib/*' -d . *.java",
        ],
        ["java", "-XX:TieredStopAtLevel=1", "-cp", ".:lib/*", "Main"],
    ),
}


@pytest.fixture(scope="package")
def built(tmp_path_factory):
    """Gives a language's folder and command."""

    @functools.cache
    def build(language):
        folder = tmp_path_factory.mktemp("clients") / language
        shutil.copytree(HERE / language, folder)
        steps, argv = LANGUAGES[language]
        for step in steps:
            if not shutil.which(program := step.split()[0]):
                pytest.fail(f"{program} is missing; see: tox -e bindep -- clients")
            subprocess.run(step, shell=True, cwd=folder, check=True)
        return folder, argv

    return build


@pytest.fixture(scope="package")
def gate(tmp_path_factory):
    with contextlib.closing(Network()) as network:
        gate = Gate(network, tmp_path_factory.mktemp("gate"), "--no-zeek")
        yield gate
        assert gate.stop() == 0 and "Traceback" not in gate.errors


@pytest.fixture(scope="package")
def backend(gate):
    """Starts a server in the server's namespace."""
    with contextlib.ExitStack() as stack:
        inside = gate.network.red.server.call
        yield lambda start, *args: inside(lambda: stack.enter_context(start(*args)))


@pytest.fixture(scope="package")
def http(backend, tmp_path_factory):
    """The file in which nginx lists its requests."""
    home = tmp_path_factory.mktemp("nginx")
    backend(backends.nginx, home, (HERE / "nginx.conf").read_text(), 80)
    return home / "requests"


@pytest.fixture(scope="package")
def mysql(backend, tmp_path_factory):
    """A cursor that does not go through the gate."""
    home = tmp_path_factory.mktemp("mariadb")
    backend(backends.mariadb, home, SERVER, 3306)
    login = {"unix_socket": f"{home}/socket", "user": "root", "autocommit": True}
    with pymysql.connect(**login) as connection, connection.cursor() as cursor:
        for statement in (HERE / "shop.sql").read_text().split(";")[:-1]:
            cursor.execute(statement)
        yield cursor


@pytest.fixture(scope="package")
def amqp(gate, backend, tmp_path_factory):
    """A channel that does not go through the gate."""
    backend(backends.rabbitmq, tmp_path_factory.mktemp("rabbitmq"), SERVER, 5672)
    where = pika.ConnectionParameters(SERVER, heartbeat=0)
    with gate.network.red.server.call(pika.BlockingConnection, where) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        for queue in ("jobs", "passwords"):
            channel.queue_declare(queue, durable=True)
        channel.basic_publish("", "passwords", "hunter2")
        yield channel
