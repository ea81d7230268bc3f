"""The client against answers that a healthy cloud will not give on demand."""

import json
import threading
import types
from http.server import BaseHTTPRequestHandler, HTTPServer

import openstack
import pytest
from openstack import exceptions

from flowtap.client import api
from flowtap.client.calls import waiting


@pytest.fixture
def cloud(monkeypatch):
    """Answers each list with the next of `lists`, in a time that only sleeps pass."""
    cloud = types.SimpleNamespace(lists=[], asked=[], now=0.0)

    class Neutron(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = 404, {"NeutronError": {"message": "Not found."}}
            if self.path == "/":
                links = [{"rel": "self", "href": f"{url}/v2.0/"}]
                version = {"id": "v2.0", "status": "CURRENT", "links": links}
                status, body = 200, {"versions": [version]}
            elif cloud.lists:
                step = min(len(cloud.asked), len(cloud.lists) - 1)
                status, body = 200, {"flowtaps": cloud.lists[step]}
                cloud.asked.append(self.path)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        do_GET = do_POST = do_PUT = do_DELETE = answer

    def sleep(seconds):
        cloud.now += seconds

    clock = types.SimpleNamespace(monotonic=lambda: cloud.now, sleep=sleep)
    monkeypatch.setattr(waiting, "time", clock)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Neutron) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        cloud.client = api.Client(
            openstack.connection.Connection(auth_type="none", auth={"endpoint": url})
        )
        yield cloud
        server.shutdown()


def row(status, id="a", **attrs):
    return {"id": id, "status": status, "admin_state_up": True} | attrs


def test_a_cloud_without_the_extension(cloud):
    for call in (
        lambda client: client.create_flowtap(name="a"),
        lambda client: client.create_flowtaps([{"name": "a"}]),
        lambda client: list(client.flowtaps()),
        lambda client: client.get_flowtap("a"),
        lambda client: client.find_flowtap("a"),
        lambda client: client.update_flowtap("a", name="b"),
        lambda client: client.delete_flowtap("a"),
        lambda client: client.flowtap_stats("a"),
    ):
        with pytest.raises(api.ExtensionMissing, match="service_plugins"):
            call(cloud.client)


def test_waiting_outlasts_passing_troubles_with_one_request_a_poll(cloud):
    disabled = row("DOWN", "b", admin_state_up=False, action="teleport")
    statuses = ["BUILD", "ERROR", "DOWN", "RESTING", "ACTIVE"]
    cloud.lists = [[disabled, row(status)] for status in statuses]
    a, b = cloud.client.wait_for_flowtaps(["a", "b"], 60)
    assert (a.status, b.action) == ("ACTIVE", "teleport")
    assert cloud.asked == ["/v2.0/flowtaps?id=a&id=b"] * len(statuses)


@pytest.mark.parametrize(
    ("rows", "error", "words", "early"),
    [
        (
            [row("ERROR", status_detail="MTU")],
            exceptions.ResourceFailure,
            ": MTU",
            True,
        ),
        (
            [row("DOWN", status_detail="Off")],
            exceptions.ResourceTimeout,
            ": Off",
            False,
        ),
        ([], exceptions.ResourceFailure, "no longer exists", True),
    ],
)
def test_waiting_fails_with_the_cause(cloud, rows, error, words, early):
    cloud.lists = [rows]
    with pytest.raises(error, match=words):
        cloud.client.wait_for_flowtaps(["a"], 20)
    assert (cloud.now < 20) == early


def test_waiting_for_many_keeps_the_query_short(cloud):
    rows = [row("ACTIVE", str(n), owner="policy") for n in range(60)]
    cloud.lists = [rows]
    contracts = [api.FlowTap.existing(**each) for each in rows[1:]]
    assert len(cloud.client.wait_for_flowtaps(contracts)) == 59
    assert cloud.asked == ["/v2.0/flowtaps?owner=policy"]


def test_a_mistaken_filter_never_lists_everything(cloud):
    cloud.lists = [[row("ACTIVE")]]
    with pytest.raises(exceptions.InvalidResourceQuery, match="onwer"):
        list(cloud.client.flowtaps(onwer="policy"))
    assert not list(cloud.client.flowtaps(id=[]))
    assert cloud.client.wait_for_flowtaps([]) == []
