"""Links: who gets them, how repeats add up, and that a scan costs only itself."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowtap.client.api import Client
from flowtap.lab import api, layout
from tests.api import test_alerts
from tests.api.cloud import eventually

LINKS = "/flowtap-links"
KEPT = 5000
ENDS = {"src_ip": "10.0.0.5", "dst_ip": "10.0.0.9", "protocol": "tcp", "dst_port": 80}


class Member(test_alerts.Member):
    @property
    def path(self):
        return f"/flowtap-monitors/{self.monitor_id}/members/{self.id}/links"

    def watch(self, *args, **attributes):
        """Returns a link at a newly assigned port."""
        alert = super().watch(*args, **attributes)
        self.ports.append(alert["port_id"])
        return {"vlan_id": alert["vlan_id"], "port_id": alert["port_id"], **ENDS}

    def post(self, *links):
        return self.daemon("POST", self.path, {"links": links})["stored"]

    def seen(self, user, query=""):
        own = "".join(f"port_id={port}&" for port in self.ports)
        return user("GET", f"{LINKS}?{own}{query}")["flowtap_links"]

    def services(self, user, query=""):
        return sorted(link["dst_port"] for link in self.seen(user, query))


@pytest.fixture
def member(lab, daemon, admin, nodes):
    member = Member(daemon, admin, nodes[0])
    member.ports = []
    yield member
    lab.sql("DELETE FROM flowtap_links WHERE port_id IN %s", [["", *member.ports]])


def test_a_link_is_its_contracts_projects(member, demo, other, admin, reader):
    own, foreign = member.watch(demo), member.watch(other)
    hidden = member.watch(admin, own["port_id"], provider=True)
    forged = {"project_id": other.project_id, "provider": True, "dst_port": 2}
    stored = member.post(
        own | {"dst_port": 1},
        own | forged,
        hidden | {"dst_port": 3},
        foreign | {"dst_port": 4},
        own | {"dst_port": 5, "vlan_id": foreign["vlan_id"]},
    )
    assert stored == 4
    assert member.services(demo) == member.services(reader) == [1, 2]
    assert member.services(other) == [4]
    assert not member.seen(other, f"project_id={demo.project_id}")
    assert member.services(admin) == [1, 2, 3, 4]
    assert member.services(admin, f"project_id={admin.project_id}&provider=1") == [3]
    assert not member.seen(member.daemon)

    path = f"{LINKS}/{member.seen(demo)[0]['id']}"
    assert demo("GET", path)["flowtap_link"] == member.seen(demo)[0]
    other.refused(404, "GET", path)
    demo.refused(404, "POST", member.path, {"links": [own]})
    for user in demo, admin:
        for method, where, body in [
            ("DELETE", path, None),
            ("PUT", path, {"flowtap_link": {}}),
            ("POST", LINKS, {"flowtap_link": {}}),
        ]:
            assert user.send(method, where, body).status_code in (400, 403), method
    assert member.services(demo) == [1, 2]


@pytest.mark.slow
def test_a_providers_links_are_hidden_even_in_its_own_project(member, demo, admin):
    (port,) = demo.ports(1)
    member.post(member.watch(admin, port, provider=True, project_id=demo.project_id))
    (link,) = member.seen(admin, f"project_id={demo.project_id}")
    assert not member.seen(demo) and not member.seen(demo, "provider=true")
    demo.refused(404, "GET", f"{LINKS}/{link['id']}")


@pytest.mark.slow
def test_repeats_add_up_and_bad_values_are_named(lab, member, demo):
    link = member.watch(demo) | {"protocol": 6, "dst_ip": "FD00:0::9", "later": "key"}
    then = {"first_seen": 1577836800.5, "last_seen": 1577836900, "answered": False}
    ping = link | then | {"protocol": "icmp", "dst_port": None, "count": 0}
    member.post(link | then, ping)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: member.post(ping, link, link), range(8)))
    member.post(link | then)
    (found,) = member.seen(demo, "seen_since=2021-01-01T00:00:00Z")
    expected = {"protocol": "tcp", "dst_ip": "fd00::9", "count": 18, "answered": True}
    assert found.items() >= expected.items()
    assert found["first_seen"] == "2020-01-01T00:00:00Z"
    assert member.seen(demo, "answered=false&fields=count&fields=dst_port") == [
        {"count": 0, "dst_port": None}
    ]
    client = Client(lab.connect("demo"))
    paged = [each.id for each in client.links(port_id=link["port_id"], limit=1)]
    assert paged == [each["id"] for each in member.seen(demo)] == sorted(paged)
    assert [x.count for x in client.links(dst_ip="fd00:0::9", answered=True)] == [18]

    for name, value in [
        *[("src_ip", None), ("src_ip", "10.0.0"), ("dst_port", 65536), ("count", -1)],
        *[("protocol", ""), ("last_seen", "soon"), ("answered", 7), ("port_id", "x")],
    ]:
        body = {"links": [link, link | {name: value}]}
        assert name in member.daemon.refused(400, "POST", member.path, body)
    for body in {}, {"links": 1}, {"links": [1]}, {"links": [link] * 1001}:
        assert "links" in member.daemon.refused(400, "POST", member.path, body)
    for query in ("seen_since=soon", "limit=1&marker=x", "src_ip=x", "count=1"):
        demo.refused(400, "GET", f"{LINKS}?{query}")
    assert member.seen(demo, "protocol=tcp") == [found]


@pytest.mark.slow
def test_a_scan_evicts_only_itself(member, demo, other):
    loud, quiet, foreign = member.watch(demo), member.watch(demo), member.watch(other)
    unanswered = {"answered": False}
    member.post(loud, quiet | unanswered, foreign | unanswered)
    scan = [loud | unanswered | {"dst_port": 1000 + n} for n in range(KEPT + 1000)]
    with ThreadPoolExecutor(2) as pool:
        starts = range(0, len(scan), 1000)
        list(pool.map(lambda at: member.post(*scan[at : at + 1000]), starts))
    assert KEPT - 1000 <= len(member.seen(demo, "fields=id")) <= KEPT
    assert member.services(demo, "dst_port=80") == [80, 80]
    assert member.services(other) == [80]


@pytest.mark.slow
def test_links_expire_and_go_with_their_project(lab, member, demo, admin):
    keystone = api.Rest(api.log_in(lab.control, "admin"), layout.KEYSTONE_URL)
    body = {"project": {"name": uuid.uuid4().hex, "domain_id": "default"}}
    project_id = keystone("POST", "/projects", body)["project"]["id"]
    (port,) = admin.ports(1, project_id=project_id)
    link = member.watch(demo)
    member.post(
        member.watch(admin, port, project_id=project_id),
        *(
            link | {"dst_port": n, "last_seen": time.time() - n * 86400}
            for n in (29, 31)
        ),
    )
    assert member.services(admin) == [29, 31, 80]
    keystone("DELETE", f"/projects/{project_id}")
    eventually(lambda: 80 not in member.services(admin))
    lab.service("neutron-periodic").restart()
    eventually(lambda: member.services(admin) == [29], seconds=180)
