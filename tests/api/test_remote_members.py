"""Which sensors may be members, and what nodes are told of them."""

from tests.api.cloud import Member, eventually
from tests.harness.sensor import VACANT

REMOTE = f"gre:{VACANT},key=7"


def body(remote=REMOTE, **more):
    return {"member": {"remote": remote, **more}}


def add(monitor, remote=REMOTE):
    made = monitor.user("POST", monitor.members, body(remote))
    return Member(monitor, made["member"])


def test_what_is_refused(lab, demo, other):
    monitor, with_port, theirs = demo.monitor(), demo.monitor(), other.monitor()
    member, port_id = add(monitor), with_port.add().port_id
    shown = member.show()
    assert (shown["remote"], shown["port_id"], shown["health"]) == (REMOTE, None, "UP")
    assert demo("GET", f"{monitor.members}?remote={REMOTE}")["members"] == [shown]
    inline, rewriting = (
        demo.monitor(mode="inline"),
        demo.monitor(delivery="mac-rewrite"),
    )
    for status, target, request, words in [
        (400, monitor, body(None), "exactly one"),
        (400, monitor, body(port_id=port_id), "exactly one"),
        (400, monitor, body(return_port_id=port_id), "no frames back"),
        (400, monitor, body(7), "a string"),
        (400, monitor, body("gre:sensor"), "IPv4"),
        (400, monitor, body(f"vxlan:{lab.node(1).address}"), "export_networks"),
        (400, inline, body(), "passive"),
        (400, rewriting, body(), "plain or vlan"),
        (409, monitor, body(f"gre:{VACANT},key=07"), "already"),
        (409, theirs, body(), "already"),
        (409, with_port, body(), "all ports or all remote"),
        (409, monitor, body(None, port_id=port_id), "all ports or all remote"),
    ]:
        assert words in target.user.refused(status, "POST", target.members, request)
    demo.refused(400, "PUT", member.path, body(f"gre:{VACANT}"))
    demo.refused(409, "PUT", f"{member.path}/report", {})
    demo.refused(
        409, "PUT", monitor.path, {"flowtap_monitor": {"delivery": "mac-rewrite"}}
    )


def test_an_old_agent_or_a_narrower_option_is_an_error(lab, demo, nodes):
    [src], monitor, node = demo.ports(1), demo.monitor(), nodes[0]
    node.bind(src)
    member, tap = add(monitor), demo.tap(src, None, **monitor.aim)
    [source] = node.pull(src)
    assert [(c.remote, c.node) for c in source.channels] == [(REMOTE, None)]
    # Like the last release's agent, this one reports only the channels that end on it.
    node.confirm(src)
    shown = demo.show(tap)
    assert shown["status"] == "ERROR" and "cannot export" in shown["status_detail"]

    # The row is then as if it had been admitted under a wider option.
    query = "UPDATE flowtap_members SET remote = 'gre:198.19.0.127' WHERE id = %s"
    lab.sql(query, [member.id])
    eventually(lambda: "no longer exports" in demo.show(tap)["status_detail"])
    assert member.show()["health"] == "DOWN"
    assert not any(channel.remote for channel in node.pull(src)[0].channels)
