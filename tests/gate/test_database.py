"""A stream protocol through the gate: real MariaDB, judged by its rows."""

import shutil
import socket
import subprocess

import pymysql
import pytest

from tests.gate import policy
from tests.gate.rig import SERVER
from tests.harness.waiting import holds

pytestmark = [
    pytest.mark.skipif(not shutil.which("mariadbd"), reason="MariaDB is missing"),
]


@pytest.fixture
def database(red, tmp_path):
    path = tmp_path / "socket"
    options = ["--no-defaults", "--user=root", f"--datadir={tmp_path}"]
    options += ["--skip-grant-tables", "--skip-innodb", "--skip-name-resolve"]
    options += ["--default-storage-engine=MyISAM", f"--socket={path}"]

    def local():
        try:
            return pymysql.connect(unix_socket=str(path), user="root", autocommit=True)
        except pymysql.OperationalError:
            return None

    with subprocess.Popen([*red.server.enter, "mariadbd", *options]) as server:
        try:
            with holds(local) as connection, connection.cursor() as cursor:
                cursor.execute("CREATE DATABASE shop")
                cursor.execute("CREATE TABLE shop.dvds (title MEDIUMTEXT)")
                yield cursor
        finally:
            server.kill()


def test_a_forbidden_statement_changes_no_row(gate, red, database):
    def rules(direction):
        allowed = [("insert", "dvds"), ("select", "dvds")]
        return policy.reading(direction, "mysql", 3306, allowed)

    gate.assign({10: rules("out"), 11: rules("in")})
    gate.network.impair(lose=0, delay=0.2, repeat=0.1)
    link = red.connect(3306, SERVER)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 200)
    client = pymysql.connect(user="shop", database="shop", defer_connect=True)
    client.connect(link)
    title = "x" * 30_000
    with client.cursor() as cursor:
        cursor.execute("INSERT INTO dvds VALUES (%s)", [title])
        cursor.execute("SELECT title FROM dvds")
        assert cursor.fetchall() == ((title,),)
        with pytest.raises(pymysql.OperationalError, match="Lost connection"):
            cursor.execute(f"/* {title} */ DELETE FROM dvds")
    assert database.execute("SELECT * FROM shop.dvds") == 1
    gate.alert("delete", rule="request", vlan=10)
    gate.find("flowtap_requests", protocol="mysql", action="insert", vlan=11)
