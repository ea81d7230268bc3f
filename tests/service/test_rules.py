"""What ``ftc serve`` and ``ftc apply`` make of a policy's rules."""

import pytest

from flowtap.lab.layout import SCRIPTS
from flowtap.model.rules import Capability
from tests.api.cloud import Bus, Node
from tests.harness.waiting import eventually, holds
from tests.service.tenant import POLICIES, body, url

TEXT = """
part("api") part("db")
service(name, port) :- part(name), flowtap:port_tags(port, name)
execute[flowtap:protect(name, "rules-guard")] :- part(name)
may_connect("api", "db", "mysql", 3306)
may_request("api", "db", "SELECT users")
"""


@pytest.fixture
def network(demo):
    network = demo.network()
    subnet = {"network_id": network, "cidr": "10.66.0.0/24", "ip_version": 4}
    demo("POST", "/subnets", {"subnet": {**subnet, "enable_dhcp": False}})
    yield network
    demo.clear()
    demo("DELETE", f"/networks/{network}")


@pytest.fixture
def guard(demo):
    monitor = demo.monitor(name="rules-guard", mode="inline")
    yield monitor
    demo.clear()
    demo("DELETE", demo.monitors.pop().path)


@pytest.fixture
def node(lab, admin, demo):
    bus = Bus(lab)
    node = Node(lab, bus, admin, "192.0.2.66")
    yield node
    # Neutron keeps a member from deleting a bound port.
    for port in demo.made:
        admin("DELETE", f"/ports/{port}")
    node.remove()
    bus.close()


def test_rules_follow_ports_and_mode(demo, network, guard):
    api, db = demo.tagged("api", "db", network_id=network)

    def address(port):
        return demo("GET", f"/ports/{port}")["port"]["fixed_ips"][0]["ip_address"]

    def contracts():
        return {each["src_port_id"]: each for each in demo.owned(policy)}

    policy = demo.store(TEXT, mode="audit")
    demo.reaches(policy, "ACTIVE", [api, db])
    first = contracts()[db]
    assert (first["monitor_id"], first["action"]) == (guard.id, "redirect")
    assert (first["rules"]["mode"], first["failure_mode"]) == ("audit", "open")
    assert first["rules"]["services"] == {"api": [address(api)], "db": [address(db)]}
    assert [rule["target"] for rule in first["rules"]["requests"]] == ["users"]

    [late] = demo.tagged("api", network_id=network)
    demo.reaches(policy, "ACTIVE", [api, db, late])
    known = {address(api), address(late)}
    assert holds(lambda: {*contracts()[db]["rules"]["services"]["api"]} == known)

    demo.change(policy, mode="enforce")
    demo.reaches(policy, "ACTIVE")
    enforced = contracts()
    assert (enforced[db]["id"], enforced[db]["failure_mode"]) == (first["id"], "closed")
    assert not any("mode" in each["rules"] for each in enforced.values())

    demo.tag(late, "api", "db")
    demo.reaches(policy, "ERROR", saying='is in both "api" and "db"')
    demo.tag(late, "api")
    demo.reaches(policy, "ACTIVE")
    # Neither the error nor the passes around it wrote to a contract.
    assert contracts() == enforced


def test_a_slip_in_a_name_takes_no_rule_away(demo, network, guard):
    api, db = demo.tagged("api", "db", network_id=network)
    policy = demo.store(TEXT)
    demo.reaches(policy, "ACTIVE", [api, db])
    misspelt = body(text=TEXT.replace("guard", "gaurd"))
    assert "rules-gaurd" in demo.refused(400, "PUT", url(policy), misspelt)
    assert demo.read(policy)["text"] == TEXT

    demo.tag(api)
    demo.reaches(policy, "DEGRADED", [db], '"api" has no port or address')


def test_an_older_daemon_that_cannot_enforce_the_rules(demo, network, guard, node):
    member = guard.add(node)
    member.report(engine="suricata", capabilities=["connection", "http"])
    _, db = demo.tagged("api", "db", network_id=network)
    node.bind(db)
    assert "capabilities: mysql" in demo.refused(400, "POST", POLICIES, body(text=TEXT))
    assert demo.find(f"src_port_id={db}") == []
    member.report(capabilities=list(Capability))
    policy = demo.store(TEXT)
    demo.reaches(policy, "BUILD")
    assert holds(lambda: db in [each["port_id"] for each in member.assignments()])


@pytest.mark.slow
def test_the_command(lab, demo, network, guard, tmp_path):
    def ftc(*words):
        done = lab.run([SCRIPTS / "ftc", *words], user="demo", check=False)
        assert done.returncode != 1, done.stderr
        return done.stdout

    demo.tagged("api", "db", network_id=network)
    path, facts = tmp_path / "by-hand.dl", tmp_path / "facts.json"
    path.write_text(TEXT)
    assert "2 created" in ftc("apply", path, "--mode", "audit")
    ftc("snapshot", path, "-o", facts)
    assert "No changes" in ftc("plan", path, "--mode", "audit", "--facts", facts)
    out = ftc("apply", path)
    assert "+ enforce: " in out and "0 created, 2 updated, 0 deleted" in out


def test_a_replica_is_served_like_its_twin_and_put_back_if_changed(lab, demo, network):
    text = TEXT.replace('protect(name, "rules-guard")', "isolate(name)")
    text = text.partition("may_request")[0].replace("mysql", "tcp")
    api, db = demo.tagged("api", "db", network_id=network)
    policy, ports = demo.store(text), [api, db]
    demo.reaches(policy, "ACTIVE", ports)
    # A resync evaluates the policy, and may take one of these.
    for _ in range(3):
        ports += demo.tagged("api", network_id=network)
        demo.reaches(policy, "ACTIVE", ports)
    log = lab.log_path("ftc").read_text()
    assert f"Policy {policy['id']}: 1 created for replicas" in log

    def state():
        found = demo("GET", f"/flowtap-address-books?owner={policy['id']}")
        (book,) = found["flowtap_address_books"]
        contracts = {each["src_port_id"]: each for each in demo.owned(policy)}
        return book, contracts

    def is_whole():
        book, contracts = state()
        assert sorted(book["sets"]["api"]) == addresses
        assert contracts.keys() == set(ports)
        for name in ("rules", "origin", "admin_state_up"):
            assert contracts[ports[-1]][name] == contracts[api][name]

    shown = (demo("GET", f"/ports/{id}")["port"] for id in ports if id != db)
    addresses = sorted(port["fixed_ips"][0]["ip_address"] for port in shown)
    is_whole()
    book, contracts = state()
    emptied = {"flowtap_address_book": {"sets": {"api": []}}}
    demo("PUT", f"/flowtap-address-books/{book['id']}", emptied)
    eventually(is_whole, 20)
    replica = f"/flowtaps/{contracts[ports[-1]]['id']}"
    demo("PUT", replica, {"flowtap": {"admin_state_up": False}})
    eventually(is_whole, 20)
    demo("DELETE", replica)
    eventually(is_whole, 20)
