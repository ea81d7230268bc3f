"""The time windows that the panel's filters offer."""

import datetime

from django.utils.translation import gettext_lazy as _

_AGES = {
    "15m": (_("Last 15 minutes"), datetime.timedelta(minutes=15)),
    "1h": (_("Last hour"), datetime.timedelta(hours=1)),
    "24h": (_("Last 24 hours"), datetime.timedelta(hours=24)),
    "7d": (_("Last 7 days"), datetime.timedelta(days=7)),
    "30d": (_("Last 30 days"), datetime.timedelta(days=30)),
}
WORDS = {name: text for name, (text, _age) in _AGES.items()}


def start(name: str) -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC).replace(microsecond=0) - _AGES[name][1]
