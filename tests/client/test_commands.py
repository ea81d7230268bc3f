"""The ``openstack flowtap`` commands against Neutron. Each run costs seconds."""

import pytest

from flowtap.lab.processes import patience, wait_for

pytestmark = pytest.mark.slow


def test_a_contract_from_creation_to_deletion(openstack, client, ports):
    name = f"http-{ports.suffix}"
    created = openstack(
        f"flowtap create {name} --src {ports.web.name} --dst {ports.ids.id} -f json "
        "--direction ingress --no-replies --order 7 --snaplen 128 --max-kbps 500 "
        "--delivery mac-rewrite --disable --tag a --tag b --owner me --project demo",
        *("--flow", "tcp,tp_dst=80", "--exclude", "nw_src=10.7.0.9"),
        *("--exclude", "tp_src={1,3}"),
    )
    expected = {
        "src_port_id": ports.web.id,
        "dst_port_id": ports.ids.id,
        "flow": "nw_proto = TCP; tp_dst = 80",
        "exclude": ["nw_src = 10.7.0.9", "tp_src = {1, 3}"],
        "direction": "ingress",
        "replies": False,
        "order": 7,
        "snaplen": 128,
        "max_kbps": 500,
        "delivery": "mac-rewrite",
        "admin_state_up": False,
        "owner": "me",
    }
    assert created.items() >= expected.items()
    assert sorted(created["tags"]) == ["a", "b"]

    openstack(
        f"flowtap set {name} --dst {ports.waf.name} --enable --replies --tag c "
        "--exclude arp --exclude NW_SRC=10.7.0.9"
    )
    openstack(f"flowtap unset {name} --snaplen --flow --exclude tp_src={{3,1}} --tag a")
    shown = openstack(f"flowtap show {name} -f json")
    expected |= {
        "dst_port_id": ports.waf.id,
        "admin_state_up": True,
        "replies": True,
        "snaplen": None,
        "flow": "",
        "exclude": ["nw_src = 10.7.0.9", "dl_type = ARP"],
    }
    assert shown.items() >= expected.items()
    assert sorted(shown["tags"]) == ["b", "c"]

    other = client.create_flowtap(src_port_id=ports.web.id, dst_port_id=ports.ids.id)
    (row,) = openstack(f"flowtap list --long --src {ports.web.name} --tags b,c -f json")
    assert (row["ID"], row["Exclude"]) == (created["id"], expected["exclude"])

    said = openstack(f"flowtap delete {name} nothing {other.id} --wait", fails=True)
    assert "No flowtap has the name or ID 'nothing'" in said
    assert "1 of 3 flowtaps failed" in said
    assert not list(client.flowtaps(src_port_id=ports.web.id))


def test_failures_name_their_cause(openstack, client, ports):
    create = f"flowtap-create --src {ports.web.id} --dst {ports.ids.id}"
    said = openstack(create, "--flow", "tcp; tp_dts = 80", fails=True)
    assert "at column 6: unknown field; did you mean 'tp_dst'?" in said
    assert not list(client.flowtaps(src_port_id=ports.web.id))

    said = openstack(f"{create} --wait --wait-timeout 1", fails=True)
    (unplugged,) = client.flowtaps(src_port_id=ports.web.id)
    assert "was created, but is not in force" in said
    assert f"{unplugged.id} is DOWN: {unplugged.status_detail}" in said


def test_a_provider_contract_is_the_admins_alone(openstack, lab, client, ports):
    admin = lab.connect().network
    probe = admin.create_port(network_id=ports.web.network_id)
    ports.undo.callback(admin.delete_port, probe)
    created = openstack(
        f"flowtap create --provider --src {ports.web.name} --dst {probe.id} -f json",
        user="admin",
    )
    assert created["provider"] is True
    assert not list(client.flowtaps(src_port_id=ports.web.id))


def test_trace_and_stats_agree_with_the_packets(openstack, plug, client, ports):
    web, *_ = plug(ports.web, ports.ids, ports.waf)
    peer = ports.ids.fixed_ips[0]["ip_address"]
    common = {
        "src_port_id": ports.web.id,
        "flow": "udp,tp_dst=9",
        "direction": "egress",
    }
    gate = client.create_flowtap(
        name="gate", dst_port_id=ports.waf.id, action="redirect", order=200, **common
    )
    client.wait_for_flowtaps([gate], patience())
    copy = openstack(
        f"flowtap create copy --src {ports.web.id} --dst {ports.ids.id} -f json "
        f"--flow udp,tp_dst=9 --direction egress --wait --wait-timeout {patience()}"
    )
    assert copy["status"] == "ACTIVE"

    packet = f"udp,nw_src={web.ips[0]},nw_dst={peer},tp_dst=9"
    rows = openstack(f"flowtap trace {ports.web.name} --packet {packet} -f json")
    assert [(r["Direction"], r["Contract"], r["Match"]) for r in rows] == [
        ("egress", "copy", "yes"),
        ("egress", "gate", "yes"),
        ("egress", "", "result"),
    ]
    assert f"A copy goes to port {ports.ids.name}" in rows[0]["What Happens"]
    assert f"tagged with VLAN {gate.vlan_id}" in rows[1]["What Happens"]

    web.configure(f"ip neigh replace {peer} lladdr {ports.ids.mac_address} dev eth0")
    web.check(["bash", "-c", f"for n in 1 2 3; do echo > /dev/udp/{peer}/9; done"])
    wait_for(
        "the counters",
        lambda: all(
            client.flowtap_stats(each)["egress"]["packets"] == 3
            for each in (gate, copy["id"])
        ),
    )
    stats = openstack(f"flowtap stats {copy['id']} -f json")
    assert (stats["egress_packets"], stats["ingress_packets"]) == (3, 0)
    assert stats["egress_dropped_no_monitor"] == 0
