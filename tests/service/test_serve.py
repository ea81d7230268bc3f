"""What ``ftc serve`` makes of stored policies, judged by the contracts."""

import json
import subprocess

import psutil

from flowtap.lab.layout import SCRIPTS
from tests.harness.waiting import eventually, holds
from tests.service.tenant import NUMBERS, POLICIES, RUNAWAY, body, rule, url


def test_contracts_follow_the_cloud(demo, other, admin):
    ids, web = demo.tagged("ids", "web")
    other.tagged("web", "ids")
    policy = demo.store(rule(action="redirect"))
    shown = demo.reaches(policy, "ACTIVE", [web], "1 contract: 1 DOWN")
    assert shown["revision_number"] == policy["revision_number"]
    [contract] = demo.owned(policy)
    assert (contract["dst_port_id"], contract["action"]) == (ids, "redirect")

    demo.change(policy, mode="audit")
    demo.reaches(policy, "ACTIVE")
    [audited] = demo.owned(policy)
    assert (audited["id"], audited["action"]) == (contract["id"], "forward")
    demo("DELETE", f"/flowtaps/{contract['id']}")
    demo.reaches(policy, "ACTIVE", [web])

    [late] = demo.ports(1)
    [direct] = demo.tagged("web", **{"binding:vnic_type": "direct"})
    [uncovered] = demo.reaches(policy, "DEGRADED", [web])["uncovered"]
    assert uncovered["port_id"] == direct and "direct" in uncovered["reason"]
    # The notification names no project, and its sender is of another.
    admin.tag(late, "web")
    demo.reaches(policy, "DEGRADED", [web, late])
    admin("DELETE", f"/ports/{direct}")
    demo.tag(web)
    assert demo.reaches(policy, "ACTIVE", [late])["uncovered"] == []

    admin("PUT", f"/ports/{late}", {"port": {"binding:vnic_type": "macvtap"}})
    [uncovered] = demo.reaches(policy, "DEGRADED", [late])["uncovered"]
    assert uncovered["port_id"] == late and "is ERROR" in uncovered["reason"]
    demo("DELETE", url(policy))
    assert admin.owned(policy) == []


def test_a_known_ports_tag_costs_no_look_up_and_finds_python_ready(lab, demo):
    demo.tagged("ids")
    [web] = demo.ports(1)
    policy = demo.store(rule())
    demo.reaches(policy, "ACTIVE", [])
    demo.tag(web, "web")
    demo.reaches(policy, "ACTIVE", [web])
    assert f"GET /v2.0/ports/{web}" not in lab.service("neutron-api").output()
    [server] = psutil.Process(lab.service("ftc").pid).children()
    assert "ftc.sandbox" in server.cmdline()


def test_status_follows_real_nodes(lab, demo):
    ids, web = demo.tagged("ids", "web")
    vms = lab.create_vms([(f"vm-{port[:8]}", port) for port in (ids, web)])
    try:
        policy = demo.store(rule())
        demo.reaches(policy, "ACTIVE", [web], "1 contract: 1 ACTIVE")
        vms.pop(0).delete()
        [uncovered] = demo.reaches(policy, "DEGRADED", [web])["uncovered"]
        assert uncovered["port_id"] == web and "is DOWN" in uncovered["reason"]
    finally:
        for vm in vms:
            vm.delete()


def test_a_policy_has_only_its_owners_rights(demo, other, admin):
    _, a, b, c = demo.tagged("ids", "web", "web", "db")
    [foreign] = other.tagged("web")
    text = rule() + (
        f'sneak("{foreign}", "") sneak("{c}", "provider = true")\n'
        'execute[flowtap:tap(port, ids, "", "forward", how)] :-\n'
        '    sneak(port, how), flowtap:port_tags(ids, "ids")\n'
        "warning(p) :- neutronv2:ports(tenant_id=p)\n"
    )
    quota = f"/quotas/{demo.project_id}"
    admin("PUT", quota, {"quota": {"flowtap": 1}})
    try:
        # Not even an admin's storing it lends it more.
        policy = admin.store(text, project_id=demo.project_id)
        shown = demo.reaches(policy, "DEGRADED")
        [contract] = admin.owned(policy)
    finally:
        admin("DELETE", quota)
    reasons = {port["port_id"]: port["reason"] for port in shown["uncovered"]}
    assert "no port with this id" in reasons.pop(foreign)
    assert "only an admin" in reasons.pop(c)
    [(over, why)] = reasons.items()
    assert {over, contract["src_port_id"]} == {a, b} and "Quota" in why
    assert demo.project_id in shown["status_detail"]
    assert other.project_id not in shown["status_detail"]


def test_a_policy_that_stops_compiling_keeps_its_contracts(demo, other):
    _, web, db = demo.tagged("ids", "web", "db")
    other.store('watched("web")', name="site-tags")
    text = (
        'execute[flowtap:tap(port, ids, "", "forward")] :- site_tags:watched(tag),\n'
        '    flowtap:port_tags(port, tag), flowtap:port_tags(ids, "ids")'
    )
    said = demo.refused(400, "POST", POLICIES, body(text=text))
    assert "line 1, column 51: the project has no policy" in said
    library = demo.store('watched("web")\n' + rule("db"), name="site-tags")
    policy = demo.store(text)
    demo.reaches(policy, "ACTIVE", [web])
    demo.reaches(library, "ACTIVE", [db])
    demo.change(library, text='watched("db")')
    demo.reaches(policy, "ACTIVE", [db])
    kept = demo.owned(policy)

    demo("DELETE", url(library))
    demo.reaches(policy, "ERROR", saying="no policy 'site_tags'")
    demo.change(policy, text="p(x) :- nova:servers(id=x)")
    demo.reaches(policy, "ERROR", saying="no compute service")
    assert demo.owned(policy) == kept


def test_two_workers_share_and_one_takes_over(lab, demo, other, tmp_path):
    first, log = lab.service("ftc"), tmp_path / "second.log"
    argv = [SCRIPTS / "ftc", "serve", "--config-file", lab.files.config("ftc")]
    with log.open("w") as output:
        second = lab.popen(argv, stdout=output, stderr=subprocess.STDOUT)
    try:
        assert holds(lambda: "Listening" in log.read_text(), 120), log.read_text()
        policies = {tenant: tenant.store(rule()) for tenant in (demo, other)}
        webs = {t: t.tagged("ids", "web", "web", "web")[1:] for t in policies}
        for tenant, policy in policies.items():
            tenant.reaches(policy, "ACTIVE", webs[tenant])

        def both_have_worked():
            # The broker deals messages in turn, and this one makes their number odd.
            demo.refused(404, "DELETE", url({"id": "none"}))
            webs[demo] += demo.tagged("web")
            demo.reaches(policies[demo], "ACTIVE", webs[demo])
            made = f"Policy {policies[demo]['id']}: 1 created"
            assert made in log.read_text() and made in first.output()

        eventually(both_have_worked)
        # Neither made a contract that the other had made.
        assert "0 created" not in log.read_text()

        first.kill()
        # No notification tells of this, so only the takeover's resync can find it.
        for tenant in policies:
            lab.sql(
                "DELETE FROM tags WHERE standard_attr_id ="
                " (SELECT standard_attr_id FROM ports WHERE id = %s)",
                [webs[tenant].pop()],
            )
        for tenant, policy in policies.items():
            tenant.reaches(policy, "ACTIVE", webs[tenant])
        second.terminate()
        assert second.wait(60) == 0
        assert "Traceback" not in log.read_text()
    finally:
        second.kill()
        first.start()


def test_a_runaway_delays_no_other_project(demo, other):
    demo.tagged("ids")
    [web] = demo.ports(1)
    policy = demo.store(rule())
    huge = body(text=NUMBERS + "error(x, y, z) :- n(x), n(y), n(z)")
    assert "limit" in other.refused(400, "POST", POLICIES, huge)
    runaway = other.store(RUNAWAY)
    demo.tag(web, "web")
    demo.reaches(policy, "ACTIVE", [web])
    assert other.read(runaway)["status"] == "BUILD"


def test_the_commands(lab, demo, tmp_path):
    def openstack(*words, fails=False, **more):
        argv = [SCRIPTS / "openstack", "flowtap", "policy", *words]
        done = lab.run(argv, user="demo", **more)
        assert bool(done.returncode) == fails, done.stderr
        return json.loads(done.stdout) if "json" in words else done.stderr

    ids, web = demo.tagged("ids", "web")
    path, text = tmp_path / "web.dl", rule().replace("\n", "\r\n") + "# \U0001f512"
    path.write_bytes(text.encode("utf-16"))
    policy = openstack("create", "--file", path, "--wait", "-f", "json")
    assert (policy["name"], policy["status"], policy["text"]) == ("web", "ACTIVE", text)
    assert [contract["src_port_id"] for contract in demo.owned(policy)] == [web]

    words = "set", "web", "--file", "-", "--mode", "audit", "--wait"
    said = openstack(*words, input=rule() + rule("ids"), fails=True)
    assert "DEGRADED" in said and f"port {ids}: it is a monitor's own" in said
    [row] = openstack("list", "--long", "--mode", "audit", "-f", "json")
    assert row["Uncovered"][0]["port_id"] == ids
    assert openstack("show", policy["id"], "-f", "json")["status"] == "DEGRADED"
    assert "1 of 2" in openstack("delete", "--wait", "web", "nothing", fails=True)
    assert demo.search() == demo.owned(policy) == []


def test_set_tells_of_a_rule_that_cannot_match(lab, demo):
    argv = [SCRIPTS / "openstack", "flowtap", "policy"]
    text = (
        'service("a", "10.0.0.1") service("b", "10.0.0.2")\n'
        'may_connect("a", "b", "http", 80) may_request("a", "b", "GET /o/:id")\n'
        'execute[flowtap:protect("a", "guard")] :- flowtap:port_tags(_, "nowhere")'
    )
    lab.run([*argv, "create", "p", "--file", "-"], user="demo", input="p(1)")
    words = "set", "p", "--file", "-", "--wait"
    done = lab.run([*argv, *words], user="demo", input=text)
    assert done.returncode == 0 and "GET /o/{id}" in done.stderr
