"""Small pieces of HTML, in which users' text stays text."""

import html
from collections.abc import Iterable
from typing import Any

from django.template.defaultfilters import date
from django.utils import formats, timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString, mark_safe
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext, pgettext_lazy
from horizon.utils.filters import parse_isotime

# For each of the API's statuses, the word that we show and its Bootstrap style.
STATES = {
    "ACTIVE": (pgettext_lazy("status", "Active"), "success"),
    "BUILD": (pgettext_lazy("status", "Build"), "info"),
    "DEGRADED": (pgettext_lazy("status", "Degraded"), "warning"),
    "DOWN": (pgettext_lazy("status", "Down"), "warning"),
    "ERROR": (pgettext_lazy("status", "Error"), "danger"),
    "UNKNOWN": (pgettext_lazy("status", "Unknown"), "default"),
    "UP": (pgettext_lazy("status", "Up"), "success"),
}


def unaltered(value: object) -> SafeString:
    """Escaped, and safe ONLY in an element with the attribute ng-non-bindable.

    Horizon's own escaping keeps AngularJS out by turning ``{$`` into ``{%``. That
    would falsify an alert, and change a policy whenever it is edited.
    """
    return mark_safe(html.escape(str(value)))


def text(value: object, style: str = "", tag: str = "span") -> SafeString:
    element = '<{0} class="{1}" ng-non-bindable>{2}</{0}>'
    return format_html(element, tag, style, unaltered(value))


def code(value: object) -> SafeString:
    return text(value, "flowtap-code")


def note(value: object) -> SafeString:
    """A second, quieter line, if there is anything to say."""
    return text(value, "flowtap-note", "div") if value else mark_safe("")


def link(url: str, label: object) -> SafeString:
    return format_html('<a href="{}">{}</a>', url, text(label))


def joined(*pieces: object) -> SafeString:
    return format_html_join(" ", "{}", ((piece,) for piece in pieces))


def lines(pieces: Iterable[object]) -> SafeString:
    return format_html_join("", "<div>{}</div>", ((piece,) for piece in pieces))


def box(pieces: Iterable[object], style: str) -> SafeString:
    return format_html('<div class="{}">{}</div>', style, joined(*pieces))


def folded(summary: object, content: object) -> SafeString:
    return format_html("<details><summary>{}</summary>{}</details>", summary, content)


def bullets(pieces: Iterable[object]) -> SafeString:
    items = format_html_join("", "<li>{}</li>", ((piece,) for piece in pieces))
    return format_html('<ul class="flowtap-bullets">{}</ul>', items)


def badge(label: object, style: str) -> SafeString:
    return text(label, f"label label-{style}")


def state(word: str, cause: str | None = None) -> SafeString:
    return joined(badge(*STATES.get(word, (word, "default"))), note(cause))


def deleted() -> SafeString:
    return badge(_("Deleted"), "default")


def live(id: str, name: str, content: object = "\u2026") -> SafeString:
    """What live.js keeps current, with the answers of a `views.Live`."""
    return format_html('<div data-live="{}:{}">{}</div>', id, name, content)


def name_of(resource: Any) -> str:
    return str(resource.name or f"({resource.id[:8]})")


def number(value: float) -> str:
    return str(formats.number_format(round(value), force_grouping=True))


def some(texts: list[str], most: int) -> list[str]:
    if len(texts) <= most:
        return texts
    more = len(texts) - most
    return [*texts[:most], ngettext("and %d more", "and %d more", more) % more]


def yes_or_no(value: object) -> str:
    return str(_("Yes") if value else _("No"))


def moment(iso: str | None) -> str:
    """In the user's time zone."""
    if not iso:
        return ""
    return str(date(timezone.localtime(parse_isotime(iso)), "Y-m-d H:i:s"))
