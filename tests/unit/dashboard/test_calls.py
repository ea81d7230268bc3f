"""Paging, ports' names, and the process that previews a policy."""

import contextlib
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from openstack import exceptions

from flowtap.dashboard import naming, paging
from flowtap.dashboard.login import Login
from flowtap.dashboard.policies import planner, preview
from ftc import sandbox
from ftc.stored import confined

ITEMS = list("abcdefg")


def each(sort_key, sort_dir, limit, marker=None):
    items = ITEMS if sort_dir == ["asc"] else ITEMS[::-1]
    if marker and marker not in items:
        raise exceptions.NotFoundException
    yield from items[items.index(marker) + 1 if marker else 0 :]


@pytest.mark.parametrize(
    ("markers", "page"),
    [
        ({}, ("abc", False, True)),
        ({"after": "c"}, ("def", True, True)),
        ({"after": "d"}, ("efg", True, False)),
        ({"before": "g"}, ("def", True, True)),
        ({"before": "d"}, ("abc", False, True)),
        ({"before": "b"}, ("abc", False, True)),
        ({"after": "g"}, ("abc", False, True)),
        ({"after": "deleted"}, ("abc", False, True)),
    ],
)
def test_a_page_follows_or_precedes_its_marker(markers, page):
    items, *more = page
    assert paging.fetch(each, {"id": True}, 3, **markers) == paging.Page(
        [*items], *more
    )


@contextlib.contextmanager
def nova(status):
    """The lab has none. Gives its URL, and the paths and tokens that it was sent."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((self.path, self.headers["X-Auth-Token"]))
            listing = "/servers" in self.path
            links = [{"rel": "self", "href": url}]
            version = {"id": "v2.1", "status": "CURRENT", "links": links}
            servers = [{"id": "vm-1", "name": "web-1"}]
            self.send_response(status if listing else 200)
            self.end_headers()
            body = {"servers": servers} if listing else {"version": version}
            self.wfile.write(json.dumps(body).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/v2.1"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield url, asked
        finally:
            server.shutdown()


def login(**endpoints):
    return Login("token", "user", "own", ("member",), endpoints)


def labels(endpoints, project="own"):
    def port(id, name, owner, device, *ips):
        fixed = [{"ip_address": ip} for ip in ips]
        values = id * 36, name, device, owner, fixed
        return dict(zip(naming.FIELDS, values, strict=True))

    items = [
        port("1", "", "compute:az", "vm-1", "10.0.0.1"),
        port("2", "admin", "compute:az", "vm-1"),
        port("3", "", "network:dhcp", "vm-1"),
        port("4", "", "", ""),
    ]
    return [p.label for p in naming.named(login(**endpoints).connect(), items, project)]


def test_ports_take_novas_names_in_one_call():
    with nova(200) as (url, asked):
        assert labels({"compute": url})[:3] == [
            "web-1 (10.0.0.1, 11111111)",
            "web-1 (admin, 22222222)",
            "network:dhcp (33333333)",
        ]
        labels({"compute": url}, project="other")
    assert [call for call in asked if "/servers" in call[0]] == [
        ("/v2.1/servers?limit=1000", "token"),
        ("/v2.1/servers?limit=1000&all_tenants=1&project_id=other", "token"),
    ]


def test_ports_keep_their_own_names_where_nova_is_missing_or_fails():
    with nova(500) as (url, _):
        assert labels({"compute": url}) == labels({})
    assert labels({})[1] == "admin (22222222)"


def test_the_preview_finds_python_where_the_executable_is_the_web_server(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    argv = [sandbox.interpreter(), "-c", "import sys; print(sys.prefix, sys.version)"]
    assert subprocess.check_output(argv, text=True) == f"{sys.prefix} {sys.version}\n"


def test_previews_beyond_the_limit_are_refused_at_once(monkeypatch):
    draft, started = preview.Draft(None, "", "audit", ""), []

    def start_another(*args, **kwargs):
        started.append(args)
        preview.of(draft, login())

    monkeypatch.setattr(subprocess, "run", start_another)
    for total in (2, 4):
        with pytest.raises(preview.Busy):
            preview.of(draft, login())
        assert len(started) == total


def test_only_the_drafts_own_problems_get_a_line():
    error = confined.compile_("web", "\n\nq(1) :- r(", {}).error
    [own] = planner._errors(error, preview.Draft(None, "web", "enforce", ""))
    [foreign] = planner._errors(error, preview.Draft(None, "other", "enforce", ""))
    assert own.line == 3 and "line" not in own.message
    assert foreign == preview.Problem(
        f"'web', line 3, column {own.column}: {own.message}"
    )
