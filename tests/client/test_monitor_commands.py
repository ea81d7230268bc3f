"""The commands for monitors, members and alerts against Neutron and real nodes."""

import json

import pytest
from openstack import exceptions

from flowtap.client.api import Client
from flowtap.lab.processes import patience, wait_for

WAIT = f"--wait --wait-timeout {patience()}"


@pytest.fixture
def name(client, ports):
    """For a monitor, which goes with its contracts and alerts after the test."""
    name = f"monitor-{ports.suffix}"
    yield name
    for contract in list(client.flowtaps(src_port_id=ports.web.id)):
        client.delete_flowtap(contract)
    for monitor in list(client.monitors(name=name)):
        client.delete_monitor(monitor)
    for alert in list(client.alerts(port_id=ports.web.id)):
        client.delete_alert(alert)


@pytest.mark.slow
def test_a_monitor_from_creation_to_deletion(openstack, client, ports, name):
    created = openstack(
        f"flowtap monitor create {name} --mode inline --description old -f json"
    )
    assert (created["mode"], created["delivery"]) == ("inline", "vlan")
    openstack(f"flowtap monitor set {name} --selection addresses")
    openstack(f"flowtap monitor unset {name} --description")
    (row,) = openstack(f"flowtap monitor list --name {name} --long -f json")
    assert (row["Selection"], row["Description"]) == ("addresses", "")

    member = openstack(
        f"flowtap monitor member create {name} --port {ports.ids.name} -f json "
        f"--return-port {ports.waf.name} --weight 3 --name first"
    )
    assert (member["port_id"], member["return_port_id"], member["weight"]) == (
        (ports.ids.id, ports.waf.id, 3)
    )
    said = openstack(
        f"flowtap monitor member set {name} first --weight 4 --wait --wait-timeout 0",
        fails=True,
    )
    assert "was changed, but is not usable" in said and "is not bound" in said
    shown = openstack(f"flowtap monitor member show {name} {ports.ids.name} -f json")
    assert (shown["id"], shown["weight"], shown["health"]) == (member["id"], 4, "DOWN")

    contract = openstack(
        f"flowtap create --src {ports.web.id} --monitor {name} -f json"
    )
    assert (contract["action"], contract["monitor_id"]) == ("redirect", created["id"])
    assert "is in use" in openstack(f"flowtap monitor delete {name}", fails=True)
    openstack(f"flowtap monitor member delete {name} first")
    openstack(f"flowtap set {contract['id']} --dst {ports.ids.id}")
    moved = client.get_flowtap(contract["id"])
    assert (moved.dst_port_id, moved.monitor_id) == (ports.ids.id, None)
    openstack(f"flowtap monitor delete {name}")
    assert not list(client.monitors(name=name))


@pytest.mark.slow
def test_members_and_rules_on_contracts(openstack, client, ports, name, tmp_path):
    monitor = client.create_monitor(name=name, mode="inline")
    member = client.create_member(monitor, port_id=ports.ids.id, name="first")
    contract = client.create_flowtap(src_port_id=ports.web.id, dst_port_id=ports.waf.id)
    rules = {"version": 1, "service": "web"}
    (path := tmp_path / "rules.json").write_text(json.dumps(rules))
    said = openstack(f"flowtap set {contract.id} --member first", fails=True)
    assert "--member needs a monitor" in said
    openstack(
        f"flowtap set {contract.id} --monitor {name} --member first --rules {path}",
        user="admin",
    )
    (row,) = openstack(
        f"flowtap list --monitor {name} --member first --long -f json", user="admin"
    )
    assert (row["Action"], row["Member"]) == ("redirect", member.id)
    assert client.get_flowtap(contract).rules == rules

    openstack(f"flowtap unset {contract.id} --member --rules", user="admin")
    shown = openstack(f"flowtap show {contract.id} -f json", user="admin")
    assert (shown["member_id"], shown["rules"]) == (None, None)


def test_draining_waits_for_the_nodes(openstack, lab, plug, client, ports, name):
    plug(ports.web, ports.ids, ports.waf)
    monitor = client.create_monitor(name=name)
    first = client.create_member(monitor, port_id=ports.ids.id)
    contract = client.create_flowtap(src_port_id=ports.web.id, monitor_id=monitor.id)
    client.wait_for_flowtaps([contract], patience())
    assert client.get_member(monitor, first).sources == 1
    command = "flowtap monitor member"
    second = openstack(f"{command} add {name} {ports.waf.name} {WAIT} -f json")
    assert second["health"] == "UP"

    said = openstack(f"{command} set {name} {first.id} --drain {WAIT}", warns=True)
    assert "last usable" not in said
    drained = client.get_member(monitor, first)
    assert (drained.admin_state_up, drained.sources) == (False, 0)
    rows = openstack(f"flowtap trace {ports.web.id} --packet udp -f json")
    assert f"A copy goes to monitor {name}" in rows[0]["What Happens"]

    said = openstack(
        f"{command} remove {name} {ports.waf.name} --drain {WAIT}", warns=True
    )
    assert "is the last usable member" in said
    openstack(f"{command} set {name} {first.id} --undrain {WAIT}")
    client.wait_for_flowtaps([contract], patience())
    load = {"cpu": 0.25, "packets_per_second": 1200, "bits_per_second": 5e6}
    more = {"engine": "zeek", "capabilities": [], "drops_per_second": 0}
    client.report(monitor, first, load | more)
    table = openstack(f"{command} list {name} --long")
    assert "zeek: 25% CPU, 1,200 packets/s, 5.0 Mbit/s" in table
    assert second["id"] not in table


@pytest.mark.slow
def test_alerts_from_a_daemon_to_a_terminal(openstack, lab, plug, client, ports, name):
    admin, daemon = Client(lab.connect()), Client(lab.connect("monitor"))
    network = admin.connection.network
    sensor = network.create_port(network_id=ports.web.network_id, name=name)
    ports.undo.callback(network.delete_port, sensor)
    plug(ports.web, sensor)
    monitor = admin.create_monitor(name=f"shared-{name}", shared=True)
    ports.undo.callback(admin.delete_monitor, monitor)
    member = daemon.create_member(monitor.id, port_id=sensor.id)
    client.create_flowtap(src_port_id=ports.web.id, monitor_id=monitor.id)
    wait_for(
        "an assignment", lambda: daemon.assignments(monitor, member)["assignments"]
    )
    answer = daemon.assignments(monitor, member)
    assert daemon.assignments(monitor, member, answer["version"])["assignments"] is None
    alert = {
        "monitor_id": monitor.id,
        "member_id": member.id,
        "vlan_id": answer["assignments"][0]["vlan_id"],
        "port_id": ports.web.id,
        "rule": "request",
        "verdict": "blocked",
        "src_service": "web",
        "dst_ip": "fd00::9",
        "dst_port": 80,
        "request": "GET /\x1b[2J",
    }
    old = {"request": "old", "last_seen": "2020-01-01T00:00:00Z"}
    logged = {"verdict": "logged", "dst_service": "db"}
    daemon.create_alerts([alert | old, alert, alert | {"count": 2}, alert | logged])
    assert daemon.create_alerts([alert | {"port_id": ports.ids.id}]) == []

    listing = f"flowtap alert list --port {ports.web.name}"
    (row,) = openstack(f"{listing} --since 1h --verdict blocked -f json")
    assert [row[name] for name in ("Source", "Destination", "Request", "Count")] == (
        ["web", "[fd00::9]:80", r"GET /\x1b[2J", 3]
    )
    (latest,) = openstack(f"{listing} --limit 1 --monitor {monitor.name} -f json")
    assert latest["Destination"] == "db:80"
    table = openstack(f"flowtap alert show {row['ID']}")
    assert r"GET /\x1b[2J" in table and member.id not in table

    # The first page's last alert is repeated before the second page is asked for.
    pages = client.alerts(port_id=ports.web.id, limit=1)
    assert next(pages).request == "old"
    daemon.create_alerts([alert | old])
    assert [each.count for each in pages] == [3, 1, 2]

    openstack(f"flowtap alert delete {row['ID']}")
    with pytest.raises(exceptions.NotFoundException):
        client.get_alert(row["ID"])
    openstack("flowtap alert delete --all --project demo", user="admin")
    assert not list(client.alerts())
