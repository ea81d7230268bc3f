"""The features through REST, the Python client and ``openstack flowtap``."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from tests.bench.figures import LINEAR, SAME
from tests.bench.interfaces import projects
from tests.bench.interfaces.table import Call, Row, command


class Read(NamedTuple):
    """One question in each interface. Braces take a project's ids."""

    name: str
    #: The attribute of a project that says how many rows the answer has.
    rows: str | None
    path: str
    words: str
    call: Callable


RULES = Read(
    "list security group rules",
    "many",
    "/security-group-rules?security_group_id={group}",
    "security group rule list",
    lambda t, ids: t.api.security_group_rules(security_group_id=ids["group"]),
)
GROUPS = Read(
    "list address groups",
    "few",
    "/address-groups",
    "address group list",
    lambda t, ids: t.api.address_groups(),
)
PORTS = Read(
    "list public ports",
    "few",
    "/ports?network_id={public}",
    "port list --network {public}",
    lambda t, ids: t.api.ports(network_id=ids["public"]),
)
PORT = Read(
    "show a port",
    None,
    "/ports/{web}",
    "port show {web}",
    lambda t, ids: t.api.get_port(ids["web"]),
)


def _listing(name, rows, path, words, method):
    def call(tenant, ids):
        return getattr(tenant.client, method)()

    return Read(f"list {name}", rows, path, f"flowtap {words}", call)


_READS = {
    _listing("contracts", "many", "/flowtaps", "list", "flowtaps"): RULES,
    _listing("alerts", "many", "/flowtap-alerts", "alert list", "alerts"): RULES,
    _listing("links", "many", "/flowtap-links", "link list", "links"): RULES,
    _listing(
        "monitors", "few", "/flowtap-monitors", "monitor list", "monitors"
    ): GROUPS,
    _listing("policies", "few", "/flowtap-policies", "policy list", "policies"): GROUPS,
    _listing("sinks", "few", "/flowtap-sinks", "sink list", "sinks"): GROUPS,
    _listing(
        *("an edge's addresses", "few", "/flowtap-edge-addresses"),
        *("edge address list", "edge_addresses"),
    ): PORTS,
    Read(
        "list members",
        "few",
        "/flowtap-monitors/{pool}/members",
        "flowtap monitor member list {pool}",
        lambda t, ids: t.client.members(ids["pool"]),
    ): GROUPS,
    Read(
        "show a contract",
        None,
        "/flowtaps/{contract}",
        "flowtap show {contract}",
        lambda t, ids: t.client.get_flowtap(ids["contract"]),
    ): PORT,
    Read(
        "stats",
        None,
        "/flowtaps/{contract}/stats",
        "flowtap stats {contract}",
        lambda t, ids: t.client.flowtap_stats(ids["contract"]),
    ): PORT,
    Read(
        "trace at an edge",
        None,
        "/flowtap-edge-addresses?address={address}&source=192.0.2.1&protocol=6&port=80",
        "flowtap edge trace {address} --source 192.0.2.1 --port 80",
        lambda t, ids: t.client.get_edge_address(
            ids["address"], source="192.0.2.1", protocol=6, port=80
        ),
    ): PORT,
}


def _rows(way, has_growth, is_wanted=lambda read: True):
    return [
        Row(way(ours), way(peer), growth, peer_is_slow=peer is RULES)
        for ours, peer in _READS.items()
        for growth in [(LINEAR if ours.rows else SAME) if has_growth(ours) else None]
        if is_wanted(ours)
    ]


def _request(project, method, path, body=None):
    reply = project.tenant.api.request(path, method, json=body)
    assert reply.ok, reply.text
    return reply.content and next(iter(reply.json().values()))


def _by_rest(read):
    def run(project):
        found = _request(project, "GET", read.path.format(**project.ids))
        assert not read.rows or len(found) == getattr(project, read.rows), read.name

    return Call(read.name, run)


def _by_python(read):
    def run(project):
        found = list(read.call(project.tenant, project.ids))
        assert not read.rows or len(found) == getattr(project, read.rows), read.name

    return Call(read.name, run)


def _command(name, words, rows=None):
    def run(project):
        argv = ["openstack", *words.format(**project.ids).split()]
        return command(project, argv, getattr(project, rows) if rows else 1)

    return Call(name, run)


def _life(noun, path, key, attributes):
    def run(project):
        made = _request(project, "POST", path, {key: attributes(project.ids)})
        _request(project, "DELETE", f"{path}/{made['id']}")

    return Call(f"create and delete {noun}", run)


def _edit(noun, path, key):
    names = map(str, itertools.count())

    def run(project):
        body = {key: {"description": next(names)}}
        _request(project, "PUT", path.format(**project.ids), body)

    return Call(f"edit {noun}", run)


def _contract(ids):
    return {"src_port_id": ids["web"], "monitor_id": ids["guard"], "flow": "udp"}


def _capture(ids):
    return {"src_port_id": ids["web"], "action": "capture", "expires_in": 60}


def _rule(ids):
    return projects.rule(1) | {"security_group_id": ids["spare"]}


def rest(everything):
    rule = _life("a rule", "/security-group-rules", "security_group_rule", _rule)
    group = _life("an address group", "/address-groups", "address_group", lambda _: {})
    port = _life("a port", "/ports", "port", lambda ids: {"network_id": ids["network"]})
    return [
        *_rows(_by_rest, lambda read: everything or read.name != "list links"),
        # A contract is judged with the others of its port, of which there are more.
        Row(_life("a contract", "/flowtaps", "flowtap", _contract), port),
        Row(_life("a capture", "/flowtaps", "flowtap", _capture), port),
        Row(
            _edit("a contract", "/flowtaps/{contract}", "flowtap"),
            _edit("a port", "/ports/{web}", "port"),
        ),
        Row(
            _life(
                *("a monitor", "/flowtap-monitors", "flowtap_monitor"),
                lambda _: {"mode": "passive"},
            ),
            group,
            SAME,
        ),
        Row(
            _life(
                *("a policy", "/flowtap-policies", "flowtap_policy"),
                lambda _: {"text": "number(1)"},
            ),
            rule,
        ),
    ]


def python(everything):
    return _rows(_by_python, lambda read: everything or read.rows != "many")


def cli(everything):
    """Each command takes a second to start, beside which short lists are all alike."""
    chosen = ("list contracts", "list alerts")
    trace = _command("trace", "flowtap trace {web} --packet tcp,tp_dst=80")
    return [
        *_rows(
            lambda read: _command(read.name, read.words, read.rows),
            lambda read: everything or read.name == "list contracts",
            lambda read: everything or read.name in chosen,
        ),
        Row(trace, _command(PORT.name, PORT.words), SAME if everything else None),
    ]
