"""Look into a node's switch."""

import re

from flowtap_agent.compile.pipeline import COOKIE, FIRST_TABLE, Table
from flowtap_agent.ovn.bridges import FRONT_BRIDGE
from flowtap_agent.switch.ovsdb import TUNNEL_PORT
from tests.harness.waiting import eventually

OURS = f"cookie={COOKIE:#x}/-1"
OURS_AND_LEARNED = f"cookie={COOKIE:#x}/0xffffffff00000000"
# The tunnel's hook, its loop filter, and two flows for probes.
TUNNEL_FLOWS = 4


def ours(node):
    """The bridge that has FlowTap's flows."""
    return FRONT_BRIDGE if node.backend == "ovn" else "br-int"


def flows(node, match="", bridge=None, version="OpenFlow14"):
    bridge = bridge or ours(node)
    argv = ["ovs-ofctl", "-O", version, "--no-stats", "--no-names", "dump-flows"]
    return sorted(node.check([*argv, bridge, *filter(None, [match])]).splitlines())


def table(node, number):
    config = node._options.config.get("flowtap", {})
    return number - FIRST_TABLE + config.get("first_table", FIRST_TABLE)


def unflooded_ports(node):
    listing = node.check(
        ["ovs-ofctl", "-O", "OpenFlow10", "dump-ports-desc", ours(node)]
    )
    return re.findall(r"\((\S+)\).*\n +config:.*NO_FLOOD", listing)


def meters(node):
    listing = node.check(["ovs-ofctl", "-O", "OpenFlow13", "dump-meters", ours(node)])
    return re.findall(r"meter=\d+", listing)


def ovsdb_monitors(node):
    """How many subscriptions ovsdb-server has."""
    usage = node.check(["ovs-appctl", "-t", "ovsdb-server", "memory/show"])
    return sum(map(int, re.findall(r"monitors:(\d+)", usage)))


def assert_idle(*nodes):
    """Wait until nothing of any contract is left."""

    def idle():
        for node in nodes:
            has_tunnel = TUNNEL_PORT in node.vsctl("list-ports", ours(node))
            left = flows(node, OURS_AND_LEARNED)
            assert len(left) == TUNNEL_FLOWS * has_tunnel, left
            assert not unflooded_ports(node)
            assert not meters(node)
            assert "fti-" not in node.vsctl("list-ports", "br-int")

    eventually(idle)


def assert_no_contracts(*nodes):
    """Quicker than `assert_idle`, which also waits out frames in flight."""

    def none():
        for node in nodes:
            assert not flows(node, f"table={table(node, Table.CLASSIFY)}")

    eventually(none)


def _as_dumped(found):
    tci = int(found[1], 16)
    return f"dl_vlan={tci & 0xFFF},dl_vlan_pcp={tci >> 13}"


def normalised(lines):
    """Flows in one spelling, whether a dump or a decoded message gave them."""
    spelled = set()
    for line in lines:
        head, _, actions = line.partition("actions=")
        head = re.sub(r"cookie[:=]\w+|reset_counts|out_port:\d+|table=0\b", "", head)
        # A dump cannot mask a part of the priority.
        head = re.sub(r"vlan_tci=(\w+)/0x3fff", _as_dumped, head)
        terms = sorted(filter(None, re.split("[, ]", head.replace("table:", "table="))))
        actions = re.sub(r"meter:\d+,", "", actions)
        spelled.add(f"{','.join(terms)} {actions}")
    return spelled


def ofport(node, port_id):
    return int(node.vsctl("get", "Interface", _interface(node, port_id), "ofport"))


def local_vlan(node, port_id):
    return int(node.vsctl("get", "Port", _interface(node, port_id), "tag"))


def _interface(node, port_id):
    if node.backend == "ovn":
        return f"tap{port_id[:11]}"
    find = ["--bare", "--columns=name", "find", "Interface"]
    return node.vsctl(*find, f"external_ids:iface-id={port_id}").strip()


def settle(*nodes):
    """Wait until the datapath's cached flows follow the OpenFlow tables.

    That takes three rounds: the one under way, one that learns from the frames which
    hit a cached flow, and one that applies what it learned.
    """
    for node in nodes:
        for _ in range(3):
            node.check(["ovs-appctl", "revalidator/wait"])
