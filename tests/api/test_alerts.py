"""Alerts: who gets them, how repeats fold, and that none is missed or lost."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowtap.lab import api, layout
from tests.api.cloud import eventually

ALERTS = "/flowtap-alerts"
KEPT = 1000


class Member:
    """The daemon of a shared monitor's one member."""

    def __init__(self, daemon, admin, node):
        self.daemon, self._node = daemon, node
        monitor = admin.monitor(shared=True)
        member = monitor.add(node)
        self.monitor_id, self.id = monitor.id, member.id
        self.assignments = member.assignments

    def watch(self, user, port=None, **attributes):
        """Returns an alert about a newly assigned port."""
        port = port or user.ports(1)[0]
        self._node.bind(port)
        tap = user.tap(port, None, monitor_id=self.monitor_id, **attributes)
        (assigned,) = eventually(
            lambda: [
                each
                for each in self.assignments()
                if (each["port_id"], each["project_id"]) == (port, tap["project_id"])
            ]
        )
        return {
            "monitor_id": self.monitor_id,
            "member_id": self.id,
            "vlan_id": assigned["vlan_id"],
            "port_id": port,
            "rule": "request",
            "verdict": "blocked",
        }

    def post(self, *alerts):
        return self.daemon("POST", ALERTS, {"flowtap_alerts": alerts})["flowtap_alerts"]


@pytest.fixture
def member(lab, daemon, admin, nodes):
    # Those that other tests' redirects left would take some of a project's room.
    lab.sql("DELETE FROM flowtap_alerts WHERE rule = 'unprotected'")
    member = Member(daemon, admin, nodes[0])
    yield member
    lab.sql("DELETE FROM flowtap_alerts WHERE monitor_id = %s", [member.monitor_id])


@pytest.fixture
def seen(member):
    """The member's alerts, as a user sees them."""

    def listed(user, query=""):
        path = f"{ALERTS}?monitor_id={member.monitor_id}&{query}"
        return user("GET", path)["flowtap_alerts"]

    return listed


def requests(alerts):
    return [alert["request"] for alert in alerts]


def test_repeats_fold_and_are_announced(member, seen, demo, bus):
    alert = member.watch(demo) | {
        "protocol": 6,
        "src_service": "shipping",
        "src_ip": "10.0.0.5",
        "src_port": 40000,
        "dst_ip": "FD00:0::9",
        "dst_port": 3306,
        "request": "select users",
        "first_seen": 1577836800.5,
    }
    first = member.daemon("POST", ALERTS, {"flowtap_alert": alert})["flowtap_alert"]
    repeat = alert | {"src_port": 40001, "count": 4, "first_seen": None}
    member.post(repeat, alert | {"request": "SELECT users"}, repeat)
    unlike, folded = seen(demo, f"since_seq={first['seq']}")
    assert (unlike["request"], unlike["count"]) == ("SELECT users", 1)
    expected = {
        "id": first["id"],
        "project_id": demo.project_id,
        "count": 9,
        "protocol": "tcp",
        "src_port": 40001,
        "dst_ip": "fd00::9",
        "first_seen": "2020-01-01T00:00:00Z",
    }
    assert folded.items() >= expected.items()
    assert folded["last_seen"] > "2021" and folded["seq"] > unlike["seq"]
    assert not seen(demo, f"since_seq={folded['seq']}")
    for query, found in {
        "seen_since=2021-01-01T00:00:00Z": [folded],
        "service=shipping&dst_ip=fd00:0::9&dst_port=3306": [unlike, folded],
        "service=Shipping": [],
        "verdict=logged": [],
        "sort_key=count&sort_dir=desc&limit=1": [folded],
        f"sort_key=count&sort_dir=desc&limit=1&marker={folded['seq']}": [unlike],
        f"limit=1&marker={unlike['id']}": [folded],
        f"limit=5&marker={folded['seq']}&page_reverse=true": [unlike],
    }.items():
        assert seen(demo, query) == found, query

    def announced():
        heard = bus.notifications("flowtap_alert.raised", first, "flowtap_alert")
        return sorted(each["count"] for each in heard)

    eventually(lambda: announced() == [1, 9])
    eventually(
        lambda: bus.notifications("flowtap_alert.raised", unlike, "flowtap_alert")
    )


def test_an_alert_is_its_contracts_projects(member, seen, demo, other, admin, reader):
    own = member.watch(demo)
    hidden = member.watch(admin, own["port_id"], provider=True)
    foreign = member.watch(other)
    mine, _, _ = member.post(
        own | {"request": "own"},
        hidden | {"request": "hidden"},
        foreign | {"request": "foreign"},
    )
    forged = own | {"request": "forged", "project_id": other.project_id}
    admin("POST", ALERTS, {"flowtap_alert": forged})
    assert requests(seen(demo)) == requests(seen(reader)) == ["own", "forged"]
    assert requests(seen(other)) == ["foreign"]
    assert not seen(other, f"project_id={demo.project_id}")
    assert requests(seen(admin)) == ["own", "hidden", "foreign", "forged"]
    assert requests(seen(admin, f"project_id={admin.project_id}")) == ["hidden"]
    assert not seen(member.daemon)
    assert seen(admin)[0]["member_id"] == member.id
    assert "member_id" not in seen(demo)[0]
    demo.refused(400, "GET", f"{ALERTS}?member_id={member.id}")

    for user, alert in (other, mine), (demo, seen(admin)[1]):
        for stranger in (user, member.daemon):
            for method in ("GET", "DELETE"):
                stranger.refused(404, method, f"{ALERTS}/{alert['id']}")
    demo.refused(404, "POST", ALERTS, {"flowtap_alert": own})
    path = f"{ALERTS}/{mine['id']}"
    demo.refused(400, "PUT", path, {"flowtap_alert": {"count": 1}})
    assert demo.send("PUT", path, {"flowtap_alert": {}}).status_code in (400, 403)
    reader.refused(403, "DELETE", path)
    demo("DELETE", path)
    assert requests(seen(demo)) == ["forged"]


def test_a_gone_assignment_costs_only_its_own_alert(member, seen, demo, admin):
    gone, kept = member.watch(demo), member.watch(demo)
    member.post(gone | {"request": "before"})
    admin("DELETE", f"/ports/{gone['port_id']}")
    eventually(lambda: len(member.assignments()) == 1)
    wrong_tag = kept | {"vlan_id": gone["vlan_id"]}
    assert requests(member.post(gone, kept | {"request": "kept"}, wrong_tag)) == [
        "kept"
    ]
    for body in {"flowtap_alert": gone}, {"flowtap_alerts": [gone, wrong_tag]}:
        said = member.daemon.refused(409, "POST", ALERTS, body)
        assert "not among the member's assignments" in said
    assert requests(seen(admin)) == ["before", "kept"]


def test_any_text_is_stored_and_bad_values_are_named(member, seen, demo):
    alert = member.watch(demo)
    fields = ("rule", "request", "detail", "src_service", "dst_service", "community_id")
    texts = ["\0\x1b[2J\udcff\U0001f600' OR 1=1 -- %s é", "\U0001f600é" * 100_000]
    member.post(*(alert | dict.fromkeys((*fields, "protocol"), t) for t in texts))
    odd, long = seen(demo)
    assert {odd[f] for f in fields} == {r"\x00\x1b[2J\udcff\U0001f600' OR 1=1 -- %s é"}
    assert [len(long[f]) for f in fields] == [255, 1024, 2048, 255, 255, 64]
    assert not seen(demo, "rule=%00%F0%9F%98%80")

    for name, value in [
        *[("verdict", "maybe"), ("count", 0), ("count", 2**63), ("request", [])],
        *[("src_ip", "10.0.0"), ("src_ip", 7), ("dst_port", 65536)],
        *[("last_seen", "soon"), ("last_seen", 1e99), ("first_seen", []), ("seq", 1)],
    ]:
        body = {"flowtap_alerts": [alert, alert | {name: value}]}
        assert name in member.daemon.refused(400, "POST", ALERTS, body)
    for query in ("since_seq=-1", "seen_since=soon", "limit=1&marker=x", "id=x"):
        demo.refused(400, "GET", f"{ALERTS}?{query}")
    demo.refused(404, "GET", f"{ALERTS}/%F0%9F%98%80")
    assert len(seen(demo)) == 2


@pytest.mark.slow
def test_a_flood_evicts_only_its_own(member, seen, demo, other, admin):
    for earlier in demo("GET", ALERTS)["flowtap_alerts"]:
        admin("DELETE", f"{ALERTS}/{earlier['id']}")
    loud, quiet, foreign = member.watch(demo), member.watch(demo), member.watch(other)
    member.post(quiet | {"request": "quiet"}, foreign | {"request": "foreign"})
    flood = [loud | {"request": str(number)} for number in range(KEPT + 1)]
    said = member.daemon.refused(400, "POST", ALERTS, {"flowtap_alerts": flood})
    assert "limit of 1000" in said
    member.post(*flood[:500])
    member.post(flood[0], *flood[500:])
    expected = ["quiet", *map(str, [*range(3, 500), 0, *range(500, KEPT + 1)])]
    assert requests(seen(demo, "fields=request")) == expected
    assert requests(seen(other)) == ["foreign"]


@pytest.mark.slow
def test_a_poller_misses_nothing_of_concurrent_writers(
    member, seen, demo, other, admin
):
    alerts = member.watch(demo), member.watch(other)
    counts, done = {}, threading.Event()

    def write(number):
        # Long and short transactions, so that a later one could finish first.
        alert = alerts[number % 2]
        new = [f"{number}.{each}" for each in range(60 if number % 3 == 0 else 1)]
        member.post(*(alert | {"request": text} for text in [*new, "repeated"]))
        return new

    def poll():
        seq, last_round = 0, False
        while not last_round:
            last_round = done.is_set()
            for alert in seen(admin, f"since_seq={seq}"):
                assert alert["seq"] > seq
                seq = alert["seq"]
                counts[alert["project_id"], alert["request"]] = alert["count"]

    with ThreadPoolExecutor(1) as pollers, ThreadPoolExecutor(4) as writers:
        poller = pollers.submit(poll)
        try:
            written = list(writers.map(write, range(40)))
        finally:
            done.set()
        poller.result()
    projects = demo.project_id, other.project_id
    assert counts == {(project, "repeated"): 20 for project in projects} | {
        (projects[number % 2], text): 1
        for number, new in enumerate(written)
        for text in new
    }


def test_alerts_go_with_their_project(lab, member, seen, demo, admin):
    keystone = api.Rest(api.log_in(lab.control, "admin"), layout.KEYSTONE_URL)
    body = {"project": {"name": uuid.uuid4().hex, "domain_id": "default"}}
    project_id = keystone("POST", "/projects", body)["project"]["id"]
    (port,) = admin.ports(1, project_id=project_id)
    doomed = member.watch(admin, port, project_id=project_id)
    member.post(
        doomed | {"request": "doomed"}, member.watch(demo) | {"request": "kept"}
    )
    assert requests(seen(admin, f"project_id={project_id}")) == ["doomed"]
    keystone("DELETE", f"/projects/{project_id}")
    eventually(lambda: requests(seen(admin)) == ["kept"])


@pytest.mark.slow
def test_alerts_expire(lab, member, seen, demo):
    alert = member.watch(demo)
    for days in (91, 89):
        (stored,) = member.post(alert | {"request": f"{days} days"})
        lab.sql(
            "UPDATE flowtap_alerts SET seq = seq - %s WHERE id = %s",
            [days * 86400 * 10**6, stored["id"]],
        )
    lab.service("neutron-periodic").restart()
    eventually(lambda: requests(seen(demo)) == ["89 days"], seconds=180)


def test_a_scan_evicts_no_grave_alert(member, seen, demo):
    about = member.watch(demo)
    member.post(about | {"request": "theft", "severity": "high"})
    probe = about | {"rule": "connection", "severity": "medium", "protocol": "tcp"}
    for first in range(1, 1025, 64):
        member.post(*(probe | {"dst_port": n} for n in range(first, first + 64)))
    kept = seen(demo)
    assert len(kept) <= KEPT and "theft" in requests(kept)


def test_a_live_port_that_loses_its_last_redirect_raises_an_alert(demo, nodes):
    live, idle, dst = demo.ports(3)
    nodes[0].bind(live)
    taps = [demo.tap(src, dst, action="redirect") for src in (idle, live, live)]

    def raised():
        query = f"?port_id={live}&port_id={idle}"
        return demo("GET", ALERTS + query)["flowtap_alerts"]

    for tap in taps:
        assert raised() == []
        demo("DELETE", f"/flowtaps/{tap['id']}")
    [alert] = raised()
    assert (alert["rule"], alert["severity"]) == ("unprotected", "high")
    assert alert["port_id"] == live and "was deleted" in alert["detail"]
