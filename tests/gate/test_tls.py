"""The gate ends TLS with a granted key, and reads only the server's name without."""

import contextlib
import json
import random
import ssl
import subprocess
import threading

import psycopg
import pymysql
import pytest

from flowtap.lab.certificates import NAME, Identity
from tests.gate import policy
from tests.gate.rig import PATIENCE, SERVER, SERVER6, running
from tests.gate.servers import Forbidden, Web, ask, request
from tests.gate.test_protocols import inside
from tests.harness import backends
from tests.harness.waiting import holds

PORT = 6443
KEY = "file:shop"
OK = [("*", "/ok/**")]
VERSIONS = ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    return Identity(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="module")
def key_file(identity):
    path = identity.path.with_name("keys.json")
    path.write_text(json.dumps({"red": {KEY: {"pem": identity.pem}}}))
    return path


@pytest.fixture(scope="module")
def shared_gate(tmp_path_factory, key_file):
    yield from running(tmp_path_factory.mktemp("gate"), "--keys", key_file)


def allow(gate, protocol="http", allowed=OK, tags=(10, 11), keys=(KEY,), **more):
    rules = {}
    for tag in tags:
        way = "in" if tag % 2 else "out"
        rules[tag] = policy.reading(way, protocol, PORT, allowed, **more)
        rules[tag]["speaks"][0]["keys"] = list(keys)
    gate.assign(rules)
    gate.forget_alerts()


class Secure(Web):
    def __init__(self, listener, identity):
        self._context = identity.server()
        super().__init__(listener)

    def serve(self, connection, peer):
        with self._context.wrap_socket(connection, server_side=True) as secured:
            super().serve(secured, peer)
            secured.unwrap()


def serving(tenant, identity):
    return contextlib.closing(Secure(tenant.listen(PORT), identity))


def connect(tenant, identity, version=VERSIONS[1], name=NAME, address=SERVER):
    context = identity.client(version)
    context.check_hostname = name == NAME
    return context.wrap_socket(tenant.connect(PORT, address), server_hostname=name)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("address", [SERVER, SERVER6])
def test_requests_in_tls_are_judged_at_both_ends(gate, red, identity, version, address):
    allow(gate)
    with (
        serving(red, identity) as web,
        connect(red, identity, version, NAME, address) as client,
    ):
        assert ask(client, request("POST", "/ok", b"hello")) == b"hello"
        with pytest.raises(Forbidden, match="no rule allows DELETE /users"):
            ask(client, request("DELETE", "/users"))
    assert web.begun == [("POST", "/ok")]


@pytest.mark.parametrize("lose", [0, 0.02])
def test_much_passes_whole_and_both_ends_close_in_order(gate, red, identity, lose):
    allow(gate)
    gate.network.impair(lose=lose, delay=lose, repeat=lose)
    body = random.Random(0).randbytes(1 << 20 if lose else 8 << 20)
    with serving(red, identity) as web, connect(red, identity) as client:
        assert ask(client, request("POST", "/ok", body)) == body
        port = client.getsockname()[1]
        assert client.unwrap().recv(1) == b""
        assert holds(lambda: web.ends.get(port), PATIENCE) == "closed"
    assert gate.alerts() == []


def test_a_slow_receiver_paces_the_sender(gate, red, identity):
    allow(gate)
    listener, done = red.listen(PORT), threading.Event()

    def stall():
        with identity.server().wrap_socket(listener.accept()[0], server_side=True):
            done.wait(PATIENCE)

    threading.Thread(target=stall, daemon=True).start()
    with listener, connect(red, identity) as client:
        client.settimeout(2)
        client.sendall(request("POST", "/ok", None, f"Content-Length: {1 << 30}"))
        sent = 0
        with pytest.raises(TimeoutError):
            while sent < 64 << 20:
                sent += client.send(bytes(1 << 16))
        done.set()


def test_another_key_at_the_server_is_refused(gate, red, identity, tmp_path):
    allow(gate)
    with serving(red, Identity(tmp_path)) as web, pytest.raises(OSError):
        connect(red, identity)
    gate.alert("not for a key that the monitor was given", verdict="blocked")
    assert web.begun == []


def test_a_key_is_its_projects_alone(gate, blue, identity):
    allow(gate, tags=(20, 21))
    with serving(blue, identity), pytest.raises(OSError):
        connect(blue, identity)
    gate.alert(f"lacks the key {KEY}", vlan=20)
    assert all("PRIVATE" not in p.read_text() for p in gate.directory.glob("*.*"))


def test_an_audit_leaves_tls_alone(gate, red, identity):
    allow(gate, mode="audit")
    with serving(red, identity), connect(red, identity) as client:
        assert ask(client, request("POST", "/users", b"a")) == b"a"
        gate.network.fail_open()
        assert ask(client, request("POST", "/users", b"b")) == b"b"
    assert gate.alerts() == []


def test_a_connection_outlasts_its_rules(gate, red, identity):
    allow(gate)
    with serving(red, identity), connect(red, identity) as client:
        assert ask(client, request("POST", "/ok", b"a")) == b"a"
        gate.assign({})
        assert ask(client, request("POST", "/users", b"b")) == b"b"


def test_without_a_key_the_name_is_judged(gate, red, identity):
    allow(gate, "tls", [("connect", "*.example")], keys=())
    with serving(red, identity):
        for version in VERSIONS:
            with connect(red, identity, version) as client:
                assert ask(client, request("POST", "/users", b"a")) == b"a"
        for name in ("evil.test", None):
            with pytest.raises(OSError):
                connect(red, identity, name=name)
    gate.alert("no rule allows connect evil.test")


def test_curl_and_nginx_agree_on_http_2(gate, red, identity, tmp_path):
    allow(gate)
    site = f"""server {{ listen {PORT} ssl http2; return 200 $server_protocol;
        ssl_certificate {identity.path}; ssl_certificate_key {identity.path}; }}"""

    def curl(path, *more):
        argv = ["curl", "-s", "-w", "%header{flowtap-alert} %{http_code}", *more]
        argv += ["--cacert", identity.path]
        argv += ["--resolve", f"{NAME}:{PORT}:{SERVER}", f"https://{NAME}:{PORT}{path}"]
        return subprocess.check_output([*red.client.enter, *argv], text=True)

    with inside(red.server, backends.nginx(tmp_path, site, PORT)):
        assert curl("/ok") == "HTTP/2.0 200"
        assert curl("/ok", "--http1.1") == "HTTP/1.1 200"
        assert curl("/admin").endswith("GET /admin 403")


def test_postgres_binds_its_login_to_the_certificate(gate, red, identity):
    allow(gate, "postgres", [("select", "pg_catalog.pg_stat_ssl")])
    login = {"host": NAME, "hostaddr": SERVER, "port": PORT, "user": "postgres"}
    login |= {"sslmode": "verify-full", "sslrootcert": identity.path}
    login |= {"password": "secret", "channel_binding": "require"}
    with (
        inside(red.server, backends.postgres(SERVER, PORT, identity, "secret")),
        red.client.call(lambda: psycopg.connect(**login)) as link,
    ):
        assert link.execute("SELECT ssl FROM pg_stat_ssl").fetchall() == [(True,)]
        with pytest.raises(psycopg.OperationalError):
            link.execute("SELECT * FROM pg_authid")
    gate.alert("pg_authid", rule="request")


def test_mysql_upgrades(gate, red, identity, tmp_path):
    allow(gate, "mysql", [])
    options = [f"--ssl-{part}={identity.path}" for part in ("cert", "key")]
    server = backends.mariadb(tmp_path, SERVER, PORT, *options, "--skip-grant-tables")
    client = pymysql.connect(
        user="root", host=NAME, ssl=identity.client(), defer_connect=True
    )
    with inside(red.server, server):
        client.connect(red.connect(PORT))
        cursor = client.cursor()
        cursor.execute("SHOW STATUS LIKE 'Ssl_version'")
        assert cursor.fetchone()[1].startswith("TLS")
        with pytest.raises(pymysql.OperationalError):
            cursor.execute("SELECT * FROM mysql.user")
    gate.alert("mysql.user", rule="request")


@pytest.mark.zeek
def test_zeek_reads_the_plain_text(own_gate, key_file, identity):
    gate = own_gate("--zeek", "zeek", "--keys", key_file)
    red = gate.network.red
    allow(gate)
    with serving(red, identity), connect(red, identity) as client:
        ask(client, request("GET", "/ok/secret"))
    assert holds(lambda: "/ok/secret" in str(gate.log("http")), PATIENCE)
