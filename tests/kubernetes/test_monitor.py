"""The example monitor, from its own image, judges the requests between pods."""

import pytest

from tests.harness.waiting import holds
from tests.kubernetes.shop import HTTP

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

POLICY = f"""
part("web")  part("db")
service(app, pod) :- part(app), kubernetes:pod_labels(pod, "app", app)
execute[flowtap:protect("db", "gate")]
may_connect("web", "db", "http", {HTTP})
may_request("web", "db", "GET /index.html")
"""


@pytest.fixture(scope="module", autouse=True)
def _deployed(flowtap, shop):
    flowtap.deploy(POLICY)
    flowtap.add_monitor()
    shop.run("web1", "db1", "db2")


def get(client, address, path):
    host = f"[{address}]" if ":" in address else address
    return client.run(["curl", "-sfm5", f"http://{host}:{HTTP}{path}"]).stdout.strip()


def judges(flowtap, client, server):
    """Both paths name the same file."""
    for address in server.ips:
        answer = holds(lambda address=address: get(client, address, "/index.html"), 60)
        assert answer == server.name, flowtap.logs("flowtap-monitor")
        assert get(client, address, "/") == ""


@pytest.mark.parametrize("server", ["db1", "db2"])
def test_only_the_allowed_request_is_answered(flowtap, shop, server):
    judges(flowtap, shop.web1, shop.pods[server])

    def is_told():
        return any("GET /" in event["message"] for event in shop.alerts(server))

    assert holds(is_told, 30, pause=1), shop.alerts(server)


def test_a_node_without_a_member_uses_anothers(flowtap, shop):
    place = '{"spec": {"template": {"spec": {"nodeName": "kube1"}}}}'
    shop.cluster.kubectl("patch", "-n", "flowtap", "ds/flowtap-monitor", "-p", place)
    flowtap.wait("flowtap-monitor")
    assert holds(lambda: len(shop.cluster.get("pods", "-n", "flowtap")) == 3, pause=1)
    judges(flowtap, shop.web1, shop.db2)
