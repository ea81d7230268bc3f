"""List a collection completely, or fail.

This reads the JSON through openstacksdk's proxies: the SDK's resource objects
cost a millisecond each, and turn a field that the cloud withheld into None.
"""

import urllib.parse
from collections.abc import Iterator
from typing import Any

import openstack.exceptions

from ftc.errors import CloudError

Item = dict[str, Any]

PAGE = 1000


def get(proxy: Any, path: str, microversion: str | None = None, **query: Any) -> Item:
    response = proxy.get(path, params=query, microversion=microversion)
    openstack.exceptions.raise_from_response(response)
    try:
        body = response.json()
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise CloudError(f"the answer to GET {path} is not a JSON object; try again")
    return body


def pages(
    proxy: Any, path: str, key: str, microversion: str | None = None, **query: Any
) -> Iterator[Item]:
    seen = set()
    while True:
        body = get(proxy, path, microversion, **query)
        if not isinstance(body.get(key), list):
            raise CloudError(f"the answer to GET {path} has no list of {key}")
        if body.get("truncated"):
            raise CloudError(
                f"the cloud cut its list of {key} short; its operator must raise "
                "list_limit"
            )
        yield from body[key]
        # A short or empty page is not the last: Neutron filters after paging.
        link = _next_link(body, key)
        if not link:
            return
        if link in seen:
            raise CloudError(f"the pages of GET {path} go round in a circle")
        seen.add(link)
        # Only the query: behind a proxy, the link's host may not be ours.
        query |= urllib.parse.parse_qs(urllib.parse.urlsplit(link).query)


def _next_link(body: Item, key: str) -> str | None:
    if isinstance(body.get("links"), dict):
        return str(body["links"].get("next") or "")
    links = body.get(f"{key}_links") or ()
    return next((link["href"] for link in links if link["rel"] == "next"), None)
