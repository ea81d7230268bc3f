"""The URL of a page of either panel."""

import urllib.parse

from django.http import HttpRequest
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme


def is_admin_panel(request: HttpRequest) -> bool:
    return bool(request.horizon["dashboard"].slug == "admin")


def of(request: HttpRequest, name: str, *ids: str, **query: str) -> str:
    """``name`` is as in the project's panel. An admin's monitors stay in theirs."""
    section, _, page = name.partition(":")
    if section == "monitors" and is_admin_panel(request):
        path = reverse(f"horizon:admin:flowtap_monitors:{page}", args=ids)
    else:
        path = reverse(f"horizon:project:flowtap:{name}", args=ids)
    return f"{path}?{urllib.parse.urlencode(query)}" if query else str(path)


def came_from(request: HttpRequest) -> str | None:
    """The page of Horizon that sent the request, with its filters and its marker."""
    url = request.headers.get("Referer", "")
    return url if url_has_allowed_host_and_scheme(url, request.get_host()) else None
