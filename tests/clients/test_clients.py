"""Usual libraries on their default settings, under the rules of ``shop.dl``.

Each language's program takes the server's address, a client's name, and ``work`` or
``steal``. All clients of one protocol do the same work, as far as their library can.
"""

import os
import subprocess
from pathlib import Path

import pytest

from tests.gate.rig import CLIENT, SERVER
from tests.harness.policies import compiled

pytestmark = pytest.mark.slow

POLICY = Path(__file__).with_name("shop.dl").read_text()
SECRET = "hunter2"
HTTP = (
    *("python-urllib", "python-requests", "python-httpx", "python-aiohttp"),
    *("node-fetch", "node-axios", "go-nethttp"),
    *("java-httpclient", "java-apache", "java-okhttp"),
)
DRIVERS = (
    *("python-pymysql", "python-connector", "node-mysql2", "go-sql"),
    *("java-connectorj", "java-mariadb"),
)
ORMS = (
    *("python-sqlalchemy", "python-django", "node-sequelize", "node-knex", "go-gorm"),
    "java-hibernate",
)
AMQP = ("python-pika", "node-amqplib", "go-amqp091", "java-amqp")
MIGRATIONS = (
    *("python-alembic", "python-django_migrate", "node-sequelize_sync"),
    *("node-knex_migrate", "go-automigrate", "java-hbm2ddl"),
)
# Celery has its queue, its events, its control messages, and a queue for each caller.
CELERY = ("celery", "celeryev*", "*.pidbox", "*-*-*-*-*")
MORE_RULES = {
    "python-celery": [f"amqp * {target}" for target in CELERY],
    **dict.fromkeys(MIGRATIONS, ("mysql * blog.*", "SELECT information_schema.*")),
}


@pytest.fixture
def run(gate, built, client):
    """Runs the client, for its exit status, its output and the gate's alerts."""
    language, name = client.split("-")
    folder, argv = built(language)
    more = (f'allowed("{request}")\n' for request in MORE_RULES.get(client, ()))
    rules = compiled(POLICY + "".join(more), {"app": CLIENT, "backend": SERVER})
    red = gate.network.red
    gate.assign({red.client_tag: rules["app"], red.server_tag: rules["backend"]})

    def run(job):
        gate.alerts()
        gate.forget_alerts()
        done = subprocess.run(
            [*red.client.enter, *argv, SERVER, name, job],
            cwd=folder,
            env={"PATH": os.environ["PATH"], "LANG": "C.UTF-8"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        return done.returncode, done.stdout, gate.alerts()

    return run


def works(run):
    status, output, alerts = run("work")
    assert not alerts, "\n".join(map(str, alerts))
    assert status == 0, output


def cannot_steal(run):
    status, output, alerts = run("steal")
    assert status != 0 and SECRET not in output, output
    assert alerts, output
    for alert in alerts:
        assert (alert["verdict"], alert["rule"]) == ("blocked", "request"), alert
        assert "passwords" in alert["request"], alert
    return output


@pytest.mark.parametrize("client", HTTP)
def test_http(http, run):
    earlier = len(http.read_text())
    works(run)
    assert "403" in cannot_steal(run)
    assert set(http.read_text()[earlier:].splitlines()) == {
        *("GET /items 200", r"GET /items/caf\xC3\xA9 noir 200", "HEAD /items/7 200"),
        *("POST /orders 201", "POST /login 201", "POST /photos 201"),
        *("PUT /files/a.txt 201", "GET /files/a.txt 200", "DELETE /files/a.txt 204"),
        "GET /catalog 302",
    }


@pytest.mark.parametrize("client", DRIVERS + ORMS)
def test_mysql(mysql, run):
    for table in ("items", "orders"):
        mysql.execute(f"TRUNCATE shop.{table}")
    works(run)
    cannot_steal(run)
    mysql.execute(
        "SELECT name, CAST(price AS CHAR), LENGTH(photo), buyer FROM shop.items"
        " LEFT JOIN shop.orders ON item_id = items.id"
    )
    assert mysql.fetchall() == (("O'Neil's \"café\" \\ 🍰", "3.50", 51200, "alice"),)


@pytest.mark.parametrize("client", MIGRATIONS)
def test_migrations(mysql, run):
    mysql.execute("SET foreign_key_checks = 0")
    mysql.execute("CREATE OR REPLACE DATABASE blog")
    works(run)
    assert mysql.execute("SHOW TABLES FROM blog")


@pytest.mark.parametrize("client", [*AMQP, "python-celery"])
def test_amqp(amqp, run, client):
    amqp.queue_purge("jobs")
    works(run)
    cannot_steal(run)
    assert amqp.queue_declare("passwords", passive=True).method.message_count == 1
    if client in AMQP:
        assert amqp.basic_get("jobs", auto_ack=True)[2] == b"done"
