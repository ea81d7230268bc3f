"""An attack on each hop of the shop. Each works while nothing protects the shop."""

import re
import subprocess
from collections.abc import Callable
from typing import NamedTuple

from flowtap.lab.app.deployment import App
from flowtap.lab.app.journeys import Browser
from flowtap.lab.errors import LabError


class Attack(NamedTuple):
    hop: str
    deed: str
    #: Gives what the attacker has gained, or raises `LabError`.
    run: Callable[[App], str]
    #: Is in the detail of its alert.
    sign: str


def _from(vm: str, code: str) -> Callable[[App], str]:
    def run(app: App) -> str:
        done: subprocess.CompletedProcess[str] = app.run_in(vm, code)
        if done.returncode:
            errors = re.findall(r"(?m)^[\w.]+Error: .*", done.stderr) or [done.stderr]
            raise LabError(errors[-1])
        return done.stdout.strip()

    return run


def _backup(app: App) -> str:
    with Browser(app) as browser:
        return browser.get("/backup.sql").text


def _console(app: App) -> str:
    with Browser(app) as browser:
        return browser.listen("/live/console")


ATTACKS = (
    Attack("TLS", "A visitor fetches a forgotten backup", _backup, "GET /backup.sql"),
    Attack("WebSocket", "A visitor opens the console", _console, "/live/console"),
    Attack(
        "gRPC",
        "The site gives everything away",
        _from(
            "web",
            "from flowtap.lab.app import pricing as p; print(p.call('GiveAway', ''))",
        ),
        "shop.Pricing/GiveAway",
    ),
    Attack(
        "PostgreSQL",
        "Pricing reads the cards",
        _from(
            "pricing",
            "from flowtap.lab.app import pricing; "
            "print(*pricing.ledger().execute('SELECT * FROM cards').fetchone())",
        ),
        "public.cards",
    ),
    Attack(
        "Redis",
        "The worker reconfigures the cache",
        _from(
            "worker",
            "from django.core.cache import cache; "
            "print(cache._cache.get_client().config_set('maxclients', 999))",
        ),
        "config|set",
    ),
    Attack(
        "AMQP",
        "The worker purges the orders",
        _from(
            "worker",
            "from flowtap.lab.app.shop.tasks import app; "
            "print(app.connection().default_channel.queue_purge('celery'))",
        ),
        "purge celery",
    ),
    Attack(
        "MySQL",
        "The worker reads a password by the ORM",
        _from(
            "worker",
            "from django.contrib.auth.models import User; "
            "print(User.objects.get().password)",
        ),
        "auth_user",
    ),
    Attack(
        "MySQL",
        "It reads one in a query of its own table",
        _from(
            "worker",
            "from django.db import connection; cursor = connection.cursor(); "
            "cursor.execute('SELECT shipped FROM shop_order "
            "UNION SELECT password FROM auth_user'); print(*cursor.fetchall()[-1])",
        ),
        "auth_user",
    ),
)
