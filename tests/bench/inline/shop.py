"""The protected server, and its rules in the words of each middlebox."""

import json
import random
import re

import psycopg
import pymysql

WEB, BILLING, UNREAD, MYSQL = 80, 81, 82, 3306
HTTP2, HTTPS, POSTGRES = 83, 443, 5432
LARGE = 32 << 20
ROWS = 10_000
ROUTES = (
    *("GET /home", "GET /health", "GET /search", "GET /static/{file}", "GET /large"),
    *("GET /api/v1/films", "GET /api/v1/films/{id}", "GET /api/v1/films/{id}/reviews"),
    *("POST /api/v1/films/{id}/reviews", "GET /api/v1/users/{name}"),
    *("PATCH /api/v1/users/{name}", "GET /api/v1/users/{name}/rentals/{uuid}"),
    *("PUT /api/v1/carts/{uuid}/items/{id}", "DELETE /api/v1/carts/{uuid}"),
    *("POST /api/v1/sessions", "POST /rentals", "POST /charges", "POST /large"),
)
TABLES = ("films", "users", "rentals")

POLICY = f"""
service(name, port) :- flowtap:port_tags(port, name)
execute[flowtap:protect("shop", "guard")]
may_connect("customer", "shop", "http", {WEB})
may_connect("customer", "shop", "tcp", {UNREAD})
may_connect("customer", "shop", "mysql", {MYSQL})
may_connect("customer", "shop", "http", {HTTP2})
may_connect("customer", "shop", "https", {HTTPS})
may_connect("customer", "shop", "postgres", {POSTGRES})
tls_key("shop", "file:shop")
may_connect("shop", "customer", "http", {BILLING})
may_request("shop", "customer", "POST /charges")
""" + "".join(
    f'may_request("customer", "shop", "{request}")\n'
    for request in (
        *ROUTES,
        *(f"mysql SELECT shop.{table}" for table in TABLES),
        *(f"postgres SELECT {table}" for table in TABLES),
    )
)
MUST_MATCH = """
must_match("shop", "POST /charges", "json:user", "POST /rentals", "json:user")
"""

_ALLOWED = re.sub(r"{\w+}", "[^/? ]+", "|".join(ROUTES)).replace("/", r"\/")
SURICATA = (
    "drop http any any -> any any (flow:established,to_server; http.request_line;"
    f' pcre:"/^(?!(?:{_ALLOWED})[? ])/"; sid:1;)\n'
)

_ANSWER = json.dumps([{"id": n, "title": "A film", "price": 2.5} for n in range(8)])
_COMMON = """
access_log off; keepalive_requests 1000000; keepalive_timeout 1h; sendfile on;
default_type application/json; client_max_body_size 0;
"""
BACK = f"{_COMMON} server {{ listen {BILLING}; return 200 '{{\"paid\": true}}'; }}"


def patterns(seed):
    """A thousand phrases that no request has, and one that a test sends."""
    chance = random.Random(seed)
    phrases = (chance.randbytes(chance.randint(4, 12)).hex() + "!" for _ in range(1000))
    return "".join(
        f"p{n} {text}\n" for n, text in enumerate((*phrases, f"virus{seed}"))
    )


def front(paths, pem):
    """A rental is passed on as a charge. With ``?as=NAME``, that is another user's."""
    return _COMMON + "".join(
        f"""
        upstream billing{path.number} {{
            server {path.back}:{BILLING}; keepalive 32; keepalive_requests 1000000;
        }}
        server {{
            listen {path.server}:{WEB} backlog=4096; listen {path.server}:{UNREAD};
            listen {path.server}:{HTTP2} http2; listen {path.server}:{HTTPS} ssl;
            ssl_certificate {pem}; ssl_certificate_key {pem}; ssl_protocols TLSv1.3;
            proxy_http_version 1.1; proxy_set_header Connection "";
            location / {{ return 200 '{_ANSWER}'; }}
            location = /large {{ root .; if ($content_length) {{ return 200 '1'; }} }}
            location = /rentals {{
                if ($arg_as) {{ rewrite ^ /cheat? last; }}
                proxy_pass http://billing{path.number}/charges;
            }}
            location = /cheat {{
                proxy_set_body '{{"user": "mallory"}}';
                proxy_pass http://billing{path.number}/charges;
            }}
        }}"""
        for path in paths
    )


def haproxy(path, pem):
    """Its one ACL is on the path's beginning. It relays MySQL unread."""
    starts = sorted({route.split()[1].split("{")[0][:8] for route in ROUTES})
    return f"""
global
    nbthread 1
    maxconn 400
defaults
    mode http
    timeout connect 5s
    timeout client 1h
    timeout server 1h
listen database
    mode tcp
    bind :{MYSQL}
    server shop {path.server}:{MYSQL}
""" + "".join(
        f"""listen port{port}
    bind :{port} {near}
    http-request deny unless {{ path_beg {" ".join(starts)} }}
    server only {address}:{port} {far}
"""
        for port, address, near, far in (
            (WEB, path.server, "", ""),
            (BILLING, path.client, "", ""),
            (HTTP2, path.server, "proto h2", "proto h2"),
            (HTTPS, path.server, f"ssl crt {pem}", "ssl verify none"),
        )
    )


def fill(unix_socket):
    with pymysql.connect(unix_socket=str(unix_socket), user="root") as connection:
        run = connection.cursor().execute
        run("CREATE DATABASE shop")
        run("CREATE USER app")
        run("GRANT SELECT ON shop.* TO app")
        run("USE shop")
        for table in (*TABLES, "passwords"):
            run(
                f"CREATE TABLE {table} (id INT PRIMARY KEY, name VARCHAR(40) UNIQUE,"
                " price DECIMAL(8, 2), created DATETIME, deleted BOOL)"
                " SELECT seq id, CONCAT('name-', seq) name, seq / 100 price,"
                f" NOW() created, FALSE deleted FROM seq_1_to_{ROWS}"
            )


def pgbouncer(path):
    return f"""
[databases]
postgres = host={path.server} user=postgres
[pgbouncer]
listen_addr = *
listen_port = {POSTGRES}
unix_socket_dir =
auth_type = any
user = nobody
"""


def fill_postgres():
    with psycopg.connect(host="127.0.0.1", port=POSTGRES, user="postgres") as link:
        link.execute("CREATE SCHEMA shop")
        for table in (*TABLES, "passwords"):
            link.execute(
                f"CREATE TABLE {table} AS SELECT id, 'name-' || id AS name,"
                " id / 100.0 AS price, now() AS created"
                f" FROM generate_series(1, {ROWS}) id;"
                f"ALTER TABLE {table} ADD PRIMARY KEY (id), ADD UNIQUE (name);"
                f"CREATE VIEW shop.{table} AS TABLE {table}"
            )
