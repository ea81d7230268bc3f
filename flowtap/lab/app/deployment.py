"""The shop in a lab: each of its programs in a VM."""

import secrets
import subprocess
import sys
from typing import Any

from flowtap.lab.app import shop
from flowtap.lab.backends import MariaDb, RabbitMq, Server
from flowtap.lab.lab import Lab
from flowtap.lab.site import Site

NODES = {
    "front": 1,
    "broker": 1,
    "web": 2,
    "database": 3,
    "worker": 2,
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
        listen 80;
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
            "SHOP_PASSWORD": password,
            "SHOP_BROKER_URL": f"amqp://shop:{password}@{self.addresses['broker']}",
        }
        broker = RabbitMq(vms["broker"], home / "broker", "shop", password)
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
        broker.wait()
        self._backends = (broker, database)
        self._programs = self._start_programs()
        for server in self._programs:
            server.wait()

    def _start_programs(self) -> list[Server]:
        front = self.directory / "front"
        (front / "nginx.conf").write_text(_NGINX.format(web=self.addresses["web"]))
        nginx = ["nginx", "-p", f"{front}/", "-c", "nginx.conf", "-e", "stderr"]
        gunicorn = [sys.executable, "-m", "gunicorn", "--bind=0.0.0.0:80"]
        gunicorn += ["--workers=2", "django.core.wsgi:get_wsgi_application()"]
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

    def run_in_worker(self, code: str) -> subprocess.CompletedProcess[Any]:
        """As the worker's own code would: in its VM, with its settings and login."""
        argv = [*_DJANGO, "shell", "--verbosity=0", "--command", code]
        return self.vms["worker"].run(argv, env=self.environment)
