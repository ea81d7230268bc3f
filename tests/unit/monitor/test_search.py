"""A project's records are found, each once, however the pages and the files are cut."""

import json

import pytest

from flowtap.monitor.logs import search
from flowtap.monitor.logs.archive import Archive, Bounds, append_all

ZEEK = {"ts": 10.5, "id.orig_h": "10.0.0.1", "id.resp_p": 80, "tags": ["a", "b"]}
EVE = {
    "timestamp": "1970-01-01T00:00:20.000000+0000",
    "src_ip": "fd00:0000:0000:0000:0000:0000:0000:0001",
    "http": {"url": "/login"},
}


class Logs:
    def __init__(self, root):
        self.root, self.archive = root, Archive(root, Bounds(300, 1e9, 1e9))

    def write(self, project, log, *records):
        for record in records:
            lines = {
                self.archive.path(project, log): [json.dumps(record).encode() + b"\n"]
            }
            append_all(lines)
            self.archive.written(lines)

    def page(self, **terms):
        query = dict.fromkeys(("since", "until", "address"))
        query |= {"id": "q", "project_id": "red", "logs": [], "where": {}, "cursor": {}}
        page = search.page(self.root, query | {"limit": 99, "bytes": 9999} | terms)
        return [each["record"] for each in page["records"]], json.loads(
            json.dumps(page["cursor"])
        )


@pytest.fixture
def logs(tmp_path):
    return Logs(tmp_path)


@pytest.mark.parametrize(
    ("terms", "found"),
    [
        ({}, [ZEEK, EVE]),
        ({"logs": ["eve", "dns"]}, [EVE]),
        ({"since": 11}, [EVE]),
        ({"until": 11}, [ZEEK]),
        ({"address": "10.0.0.1"}, [ZEEK]),
        ({"address": "fd00::1"}, [EVE]),
        ({"where": {"id.resp_p": "80", "tags": "b"}}, [ZEEK]),
        ({"where": {"http.url": "/login"}}, [EVE]),
        ({"where": {"http.url": "/log"}}, []),
        ({"project_id": "../operator"}, []),
        ({"project_id": ""}, []),
        ({"cursor": {"place": "../blue"}}, []),
    ],
)
def test_the_terms(logs, terms, found):
    logs.write("red", "conn", ZEEK)
    logs.write("red", "eve", EVE)
    for other in ("blue", None):
        logs.write(other, "conn", ZEEK | {"secret": 1})
    assert logs.page(**terms) == (found, None)


@pytest.mark.parametrize("size", [1, 4, 7])
def test_pages_outlast_rotation(logs, size):
    written = [{"ts": 1.0, "n": n, "fill": "x" * 50} for n in range(40)]
    logs.write("red", "conn", *written[:20])
    found, cursor = logs.page(limit=size)
    logs.write("red", "conn", *written[20:])
    logs.write("red", "http", ZEEK)
    while cursor:
        more, cursor = logs.page(limit=size, cursor=cursor)
        found += more
    assert found == [*written, ZEEK]
