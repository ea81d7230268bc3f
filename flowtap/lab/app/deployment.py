"""The shop in a lab: each of its programs in a VM."""

import secrets
import subprocess
import sys
from typing import Any

from flowtap.lab.app import pricing, shop
from flowtap.lab.backends import MariaDb, Postgres, RabbitMq, Server
from flowtap.lab.certificates import Identity
from flowtap.lab.lab import Lab
from flowtap.lab.site import Site

NODES = {
    "front": 1,
    "broker": 1,
    "web": 2,
    "database": 3,
    "worker": 2,
    "cache": 1,
    "pricing": 1,
    "ledger": 3,
    "customers": 3,
}
ADMIN = "admin"

_NGINX = """
daemon off;
user root;
pid nginx.pid;
error_log stderr notice;
events {{}}
http {{
    access_log access.log;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    server {{
        listen 443 ssl http2;
        ssl_certificate {pem};
        ssl_certificate_key {pem};
        location /backup.sql {{ return 200 "-- MariaDB dump"; }}
        location /live/ {{
            proxy_pass http://{web};
            proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection upgrade;
        }}
        location /static/ {{ root .; }}
        location / {{
            proxy_pass http://{web};
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        }}
    }}
}}
"""
_DJANGO = (sys.executable, "-m", "django")


class App(Site):
    def __init__(self, lab: Lab) -> None:
        self.password = secrets.token_hex(8)
        super().__init__(lab, "app", NODES)

    def _deploy(self) -> None:
        home, vms, password = self.directory, self.vms, self.password
        self.environment = {
            "DJANGO_SETTINGS_MODULE": f"{shop.__name__}.settings",
            "DJANGO_SUPERUSER_PASSWORD": password,
            "SHOP_SECRET_KEY": secrets.token_hex(32),
            "SHOP_STATIC_ROOT": str(home / "front" / "static"),
            "SHOP_DATABASE": self.addresses["database"],
            "SHOP_CACHE": self.addresses["cache"],
            "SHOP_PRICING": self.addresses["pricing"],
            "SHOP_LEDGER": self.addresses["ledger"],
            "SHOP_PASSWORD": password,
            "SHOP_BROKER_URL": f"amqp://shop:{password}@{self.addresses['broker']}",
        }
        broker = RabbitMq(vms["broker"], home / "broker", "shop", password)
        ledger = Postgres(vms["ledger"], home / "ledger")
        redis = ["redis-server", "--protected-mode", "no", "--save", ""]
        cache = Server(vms["cache"], home / "cache", redis, {}, "Ready to accept")
        self.keys.mkdir(parents=True)
        self.identity = Identity(self.keys, self.addresses["front"])
        database = MariaDb(vms["database"], home / "database")
        database.execute(
            "CREATE DATABASE shop CHARACTER SET utf8mb4",
            f"CREATE USER shop IDENTIFIED BY '{password}'",
            "GRANT ALL ON shop.* TO shop",
        )
        for words in (
            ("migrate", "--run-syncdb"),
            ("collectstatic", "--no-input"),
            ("createsuperuser", "--no-input", f"--username={ADMIN}", "--email="),
        ):
            vms["web"].check([*_DJANGO, *words], self.environment)
        self._backends = (broker, database, ledger, cache)
        for server in self._backends:
            server.wait()
        vms["ledger"].check(
            ["psql", "-h", "127.0.0.1", "-U", "postgres", "-c", pricing.SCHEMA]
        )
        self._programs = self._start_programs()
        for server in self._programs:
            server.wait()

    def _start_programs(self) -> list[Server]:
        front = self.directory / "front"
        (front / "nginx.conf").write_text(
            _NGINX.format(web=self.addresses["web"], pem=self.identity.path)
        )
        nginx = ["nginx", "-p", f"{front}/", "-c", "nginx.conf", "-e", "stderr"]
        gunicorn = [sys.executable, "-m", "gunicorn", "--bind=0.0.0.0:80"]
        gunicorn += ["--worker-class=asgi", f"{shop.__name__}.asgi:application"]
        celery = [sys.executable, "-m", "celery", f"--app={shop.__name__}.tasks"]
        celery += ["worker", "--concurrency=2", "--loglevel=INFO"]
        return [
            Server(
                self.vms[name],
                self.directory / name,
                argv,
                {**self.environment, "HOME": str(self.directory / name)},
                ready,
            )
            for name, argv, ready in (
                ("front", nginx, "start worker process"),
                ("web", gunicorn, "Booting worker"),
                ("pricing", [sys.executable, "-m", pricing.__name__], "is ready"),
                ("worker", celery, " ready."),
            )
        ]

    def restart(self, *, only_clients: bool = False) -> None:
        """Stop the programs in good order, and start them again."""
        backends = () if only_clients else self._backends
        for server in (*self._programs, *backends):
            server.stop()
        for group in (backends, self._programs):
            for server in group:
                server.start()
            for server in group:
                server.wait()

    def run_in(self, vm: str, code: str) -> subprocess.CompletedProcess[Any]:
        """As a program's own code would: in its VM, with its settings and login."""
        argv = [*_DJANGO, "shell", "--verbosity=0", "--command", code]
        return self.vms[vm].run(argv, env=self.environment)
