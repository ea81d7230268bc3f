"""Pods' alerts and links: whose they are, and that none is counted twice."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowtap.lab.layout import SCRIPTS
from tests.api import test_alerts, test_links
from tests.api.test_links import member  # noqa: F401

REPORTS = "/flowtap-pod-reports"
NOW = int(time.time()) - 600


@pytest.fixture
def pod(lab):
    yield {"pod": "shop/web-1", "pod_uid": str(uuid.uuid4())}
    for table in ("flowtap_alerts", "flowtap_links"):
        lab.sql(f"DELETE FROM {table} WHERE pod IS NOT NULL")


def alert(pod, series="a", **more):
    return {"series": series, "rule": "connection", "verdict": "blocked"} | pod | more


def link(pod, first=0, last=0, **more):
    times = {"first_seen": NOW + first, "last_seen": NOW + last}
    return test_links.ENDS | times | pod | more


def listed(user, kind, query="pod=shop/web-1"):
    return user("GET", f"/flowtap-{kind}?{query}")[f"flowtap_{kind}"]


def counts(user, kind):
    return [each["count"] for each in listed(user, kind)]


def test_they_are_the_callers_and_pass_for_no_ports(pod, demo, other, reader, daemon):
    (port,) = demo.ports(1)
    forged = dict.fromkeys(("port_id", "peer_port_id", "monitor_id", "member_id"), port)
    forged |= {"project_id": other.project_id, "provider": True, "pod_uid": port}
    body = {"alerts": [alert(pod | forged)], "links": [link(pod | forged)]}
    for user in reader, daemon:
        user.refused(403, "POST", REPORTS, body)
    demo("POST", REPORTS, body)
    for kind in ("alerts", "links"):
        (found,) = listed(reader, kind)
        assert (found["project_id"], found["pod_uid"]) == (demo.project_id, port)
        assert not any(map(found.get, forged.keys() - {"project_id", "pod_uid"}))
        assert not listed(other, kind)
        assert not listed(demo, kind, f"port_id={port}")
        assert not listed(demo, kind, "pod=shop/web-2")
    # Another project's like pod is another pod.
    other("POST", REPORTS, body)
    for kind in ("alerts", "links"):
        assert counts(demo, kind) == counts(other, kind) == [1]


def test_a_series_counts_once_however_it_is_repeated(pod, demo):
    body = {"alerts": [alert(pod, "a", count=3), alert(pod, "b", count=2)]}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: demo("POST", REPORTS, body), range(4)))
    (first,) = listed(demo, "alerts")
    assert first["count"] == 5
    demo("POST", REPORTS, {"alerts": [alert(pod, "a", count=2)]})
    assert listed(demo, "alerts") == [first]
    demo("POST", REPORTS, {"alerts": [alert(pod, "a", count=4)]})
    assert counts(demo, "alerts") == [6]
    demo("DELETE", f"/flowtap-alerts/{first['id']}")
    demo("POST", REPORTS, body)
    assert not listed(demo, "alerts")


@pytest.mark.parametrize("skew", [0, 86400], ids=["on time", "node's clock ahead"])
def test_a_links_total_counts_once(pod, demo, skew):
    for first, last, total, expected in [
        (0, 5, 3, 3),
        (0, 5, 3, 3),
        (0, 9, 7, 7),
        (0, 5, 3, 7),  # An old report.
        (20, 21, 2, 9),  # The node has begun again.
        (0, 9, 7, 9),
        (20, 22, 3, 10),
    ]:
        body = {"links": [link(pod, first + skew, last + skew, count=total)]}
        demo("POST", REPORTS, body)
        assert counts(demo, "links") == [expected]


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        ({"pod": "web-1"}, "NAMESPACE/NAME"),
        ({"pod": "shop/web\n"}, "NAMESPACE/NAME"),
        ({"pod_uid": None}, "links[1].pod_uid"),
        ({"src_ip": "nowhere"}, "src_ip"),
    ],
)
def test_a_malformed_report_stores_nothing(pod, demo, bad, said):
    body = {"alerts": [alert(pod)], "links": [link(pod), link(pod | bad)]}
    assert said in demo.refused(400, "POST", REPORTS, body)
    assert not listed(demo, "alerts") + listed(demo, "links")


@pytest.mark.slow
def test_a_flood_costs_neither_ports_nor_other_pods(lab, pod, demo, member):  # noqa: F811
    at_port = member.watch(demo)
    member.post(at_port, at_port | {"dst_port": 81})
    ids = {"monitor_id": member.monitor_id, "member_id": member.id}
    raised = [
        at_port | ids | {"rule": "x", "verdict": "logged", "request": r} for r in "ab"
    ]
    test_alerts.Member.post(member, *raised)
    demo("POST", REPORTS, {"alerts": [alert(pod)], "links": [link(pod)]})

    scanner = {"pod": "shop/scanner", "pod_uid": str(uuid.uuid4())}
    demo(
        "POST",
        REPORTS,
        {"alerts": [alert(scanner, str(n), dst_port=n) for n in range(1000)]},
    )
    assert counts(demo, "alerts") == [1]
    assert len(listed(demo, "alerts", "pod=shop/scanner")) == test_alerts.KEPT - 1

    jobs = [{"pod": f"jobs/job-{n}", "pod_uid": str(n)} for n in range(6000)]
    for at in range(0, len(jobs), 1000):
        demo(
            "POST",
            REPORTS,
            {"links": [link(job, 1, 1) for job in jobs[at : at + 1000]]},
        )
    assert counts(demo, "links") == [1]
    demo("POST", REPORTS, {"alerts": [alert(job) for job in jobs[:1000]]})
    for table, kept in ("alerts", test_alerts.KEPT), ("links", test_links.KEPT):
        assert len(lab.sql(f"SELECT id FROM flowtap_{table} WHERE pod != ''")) == kept
        assert len(listed(demo, table, f"port_id={at_port['port_id']}")) == 2
    lab.sql("DELETE FROM flowtap_alerts WHERE monitor_id = %s", [member.monitor_id])


@pytest.mark.slow
def test_the_commands_filter_by_pod(lab, pod, demo):
    second = {"pod": "shop/web-2", "pod_uid": str(uuid.uuid4())}
    body = {"alerts": [alert(pod), alert(second)], "links": [link(pod), link(second)]}
    demo("POST", REPORTS, body)

    def run(words):
        return lab.run([SCRIPTS / "openstack", "flowtap", *words.split()], user="demo")

    for words in "alert list --pod shop/web-1", f"link list --pod {pod['pod_uid']}":
        assert run(f"{words} -f value -c Pod").stdout == "shop/web-1\n"
    (found,) = listed(demo, "alerts")
    assert pod["pod_uid"] in run(f"alert show {found['id']}").stdout
    assert "NAMESPACE/NAME" in run("alert list --pod web-1").stderr


def test_each_mark_changes_with_its_own_projects_resources(demo, other, reader):
    def changed(change):
        before = reader("GET", "/flowtap-marks")["marks"]
        change()
        after = reader("GET", "/flowtap-marks")["marks"]
        return {name for name in after if after[name] != before[name]}

    src, dst = demo.ports(2)
    assert changed(lambda: other.tap(*other.ports(2))) == set()
    assert changed(lambda: demo("PUT", f"/ports/{src}/tags/db")) == {"tables"}
    assert changed(lambda: demo.tap(src, dst)) == {"contracts"}
    path, key = "/flowtap-address-books", "flowtap_address_book"
    book = f"{path}/{demo('POST', path, {key: {}})[key]['id']}"
    sets = {key: {"sets": {"web": ["10.0.0.1"]}}}
    assert changed(lambda: demo("PUT", book, sets)) == {"books"}
    demo("DELETE", book)
