"""The protected server, and its rules in the words of each middlebox."""

import json
import re

import pymysql

WEB, BILLING, UNREAD, MYSQL = 80, 81, 82, 3306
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
may_connect("shop", "customer", "http", {BILLING})
may_request("shop", "customer", "POST /charges")
""" + "".join(
    f'may_request("customer", "shop", "{request}")\n'
    for request in (*ROUTES, *(f"SELECT shop.{table}" for table in TABLES))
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


def front(paths):
    """A rental is passed on as a charge. With ``?as=NAME``, that is another user's."""
    return _COMMON + "".join(
        f"""
        upstream billing{path.number} {{
            server {path.back}:{BILLING}; keepalive 32; keepalive_requests 1000000;
        }}
        server {{
            listen {path.server}:{WEB} backlog=4096; listen {path.server}:{UNREAD};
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


def haproxy(path):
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
    bind :{port}
    http-request deny unless {{ path_beg {" ".join(starts)} }}
    server only {address}:{port}
"""
        for port, address in ((WEB, path.server), (BILLING, path.client))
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
