"""``/v2.0/flowtap-policies``, with the lab's ``ftc serve`` down throughout."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from flowtap.client.api import Client
from flowtap.model.limits import POLICY_BYTES
from ftc.serve.project import Project
from tests.harness.waiting import holds
from tests.service.tenant import POLICIES, Tenant, body, rule, url

pytestmark = pytest.mark.usefixtures("without_ftc")


def report(revision, status="ACTIVE", **more):
    given = {"status": status, "status_detail": "", "uncovered": [], **more}
    return {"report": {"revision_number": revision, **given}}


def test_text_is_stored_whole(demo):
    text = "\ufeff" + rule().replace("\n", "\r\n") + "# \U0001f512\0 '\\"
    text += "x" * (POLICY_BYTES - len(text.encode()))
    policy = demo.store(text, name="a/b.yaml", description="all of it")
    assert demo.read(policy) == policy
    assert policy["text"] == text
    assert (policy["mode"], policy["status"]) == ("enforce", "BUILD")
    assert policy["description"] == "all of it" and policy["created_at"]
    assert "1 MiB" in demo.refused(400, "PUT", url(policy), body(text=text + "x"))


def test_a_refusal_names_its_cause_and_changes_nothing(demo):
    policy = demo.store(rule(), name="public-waf")
    yaml = "name: a\nrules: []\n"
    for status, words, attributes in [
        (400, "line 2, column 12", {"text": "p(1)\r\nq(x) :- p(x\r\n"}),
        (400, "line 1, column 3", {"text": "p(x) :- q(y)"}),
        (400, "half of a character", {"text": 'p("\ud83d")'}),
        (400, "for admins", {"text": "p(x) :- flowtap:port_hosts(x, y)"}),
        (400, "for admins", {"text": rule(action='forward", "provider = true')}),
        (400, "holds one policy", {"text": f"{yaml}---\n{yaml}"}),
        (400, "a string", {"text": None}),
        (400, "enforce, audit", {"text": "", "mode": "off"}),
        (400, "status", {"text": "", "status": "ACTIVE"}),
        (400, "U+1F512", {"text": "", "description": "\U0001f512"}),
    ]:
        for method, path in ("POST", POLICIES), ("PUT", url(policy)):
            assert words in demo.refused(status, method, path, body(**attributes))
    twin = body(text="", name="public_waf")
    assert "another name" in demo.refused(409, "POST", POLICIES, twin)
    for plural in ("flowtap_policies", "flowtap_policys"):
        demo.refused(400, "POST", POLICIES, {plural: [{"text": ""}, {"text": ""}]})
    stale = {"If-Match": "revision_number=7"}
    assert (
        demo.send("PUT", url(policy), body(name="x"), headers=stale).status_code == 412
    )
    assert demo.search() == [policy]
    demo.refused(409, "PUT", url(demo.store("")), twin)


def test_one_project_gets_one_worker_for_long_texts(demo):
    long = body(text="p(1)\n" * 10_000 + "(")

    def race():
        with ThreadPoolExecutor(2) as pool:
            replies = pool.map(lambda _: demo.send("POST", POLICIES, long), range(2))
            return sorted(reply.status_code for reply in replies) == [400, 409]

    assert holds(race)


def test_lists_rights_and_quota(lab, demo, other, admin):
    b, a, c = (demo.store("", name=name) for name in "baC")
    c = demo.change(c, name="c", mode="audit")
    assert c["revision_number"] == b["revision_number"] + 1
    other.store("", name="a")
    assert demo.search("mode=audit&status=BUILD&changed_since=2020-01-01") == [c]
    assert demo.search("name=a&fields=name") == [{"name": "a"}]
    assert demo.search("name=A") == []
    assert len(demo.search("sort_key=status&sort_dir=asc&limit=2")) == 2
    page = demo("GET", f"{POLICIES}?sort_key=name&sort_dir=asc&limit=2")
    assert page["flowtap_policies"] == [a, b]
    [link] = [k["href"] for k in page["flowtap_policies_links"] if k["rel"] == "next"]
    assert demo.search(link.partition("?")[2]) == [c]
    demo.refused(400, "GET", f"{POLICIES}?colour=red")

    reader = Tenant(lab, "demo-reader")
    assert reader.read(a) == a
    reader.refused(403, "POST", POLICIES, body(text=""))
    for method, content in ("GET", None), ("PUT", body(text="")), ("DELETE", None):
        other.refused(404, method, url(a), content)
        if method != "GET":
            reader.refused(403, method, url(a), content)
    other.refused(400, "POST", POLICIES, body(text="", project_id=demo.project_id))

    quota = f"/quotas/{demo.project_id}"
    details = admin("GET", f"{quota}/details")["quota"]["flowtap_policy"]
    assert (details["limit"], details["used"]) == (20, 3)
    admin("PUT", quota, {"quota": {"flowtap_policy": 3}})
    try:
        assert "flowtap_policy" in demo.refused(409, "POST", POLICIES, body(text=""))
    finally:
        admin("DELETE", quota)


def test_only_the_service_reports_and_only_on_the_present_text(demo, admin, service):
    policy = demo.store(rule())
    route, first = url(policy, "/report_policy_status"), policy["revision_number"]
    demo.refused(403, "PUT", route, report(first))
    admin.refused(403, "PUT", route, report(first))
    service.refused(400, "PUT", route, report(first, uncovered=["port"]))
    service.refused(409, "PUT", route, report(first + 1))
    judged = {
        "status": "DEGRADED",
        "status_detail": "\U0001f512",
        "uncovered": [{"port_id": "p", "reason": "\U0001f512"}],
    }
    for _ in range(2):
        service("PUT", route, report(first, **judged))
    assert demo.read(policy) == policy | judged

    assert demo.change(policy, description="x", text=rule())["status"] == "DEGRADED"
    changed = demo.change(policy, text=rule("db"))
    assert (changed["status"], changed["uncovered"]) == ("BUILD", [])
    service.refused(409, "PUT", route, report(first))
    assert demo.read(policy) == changed


def test_a_failed_fetch_keeps_the_contracts(lab, demo):
    connection = lab.connect("service")
    project = Project(Client(connection), demo.project_id, resync_interval=0)
    _, web = demo.tagged("ids", "web")
    policy = demo.store(rule() + ", neutronv2:networks(id=_)")
    assert project.serve()
    demo.reaches(policy, "ACTIVE", [web])

    def spoil(reply, **_):
        if "/networks?" in reply.url:
            reply.status_code = 503

    hooks = connection.session.session.hooks["response"]
    hooks.append(spoil)
    demo.tag(web)
    assert not project.serve()
    shown = demo.reaches(policy, "ERROR", [web], "cannot read neutronv2:networks")
    assert "http" not in shown["status_detail"]
    hooks.remove(spoil)
    assert project.serve()
    demo.reaches(policy, "ACTIVE", [])


def test_contracts_go_with_their_policy(demo, other, service):
    src, dst = demo.ports(2)
    policy = demo.store(rule())
    owner = policy["id"]
    demo.tap(src, dst, owner=owner)
    by_hand = demo.tap(src, dst, flow="udp")
    foreign = other.tap(*other.ports(2), owner=owner)
    demo("DELETE", url(policy))
    assert demo.owned(policy) == []

    # As a worker that was in the middle of a pass would.
    service.tap(src, dst, owner=owner, project_id=demo.project_id)
    assert holds(lambda: not demo.owned(policy), pause=0.5)
    assert demo.show(by_hand) and other.show(foreign)
