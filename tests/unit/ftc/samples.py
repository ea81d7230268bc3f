"""A small project, and short ways to evaluate a policy."""

from pathlib import Path

import pytest

from ftc import policy
from ftc.engine.evaluation import Model
from ftc.language.diagnostics import PolicyError

POLICIES = Path(__file__).parents[3] / "policies"


def port(name, network="net", owner="compute:nova", project="shop"):
    mac = "fa:16:3e:00:00:01"
    return (name, project, f"{name}-name", network, mac, "True", "ACTIVE", "vm", owner)


_TAGS = {
    "web1": ["public", "service", "web"],
    "web2": ["public", "guarded"],
    "billing": ["service", "watched"],
    "db": [],
    "mq": ["broker"],
    **{tag: [tag] for tag in ("waf", "recorder", "sql-guard", "mq-audit")},
    **{tag: [tag] for tag in ("ids", "ips", "honeypot")},
}
SHOP = {
    "neutronv2:ports": [
        *map(port, _TAGS),
        port("rogue", "lab"),
        port("bystander", "lab"),
        port("dhcp", "lab", owner="network:dhcp"),
    ],
    "flowtap:port_tags": [
        *((name, tag) for name, tags in _TAGS.items() for tag in tags),
        ("rogue", "suspect"),
    ],
    "flowtap:port_hosts": [("web1", "node1"), ("ids", "node1"), ("db", "node2")],
    "flowtap:monitors": [
        ("cloud-ids", "ids", "ops", "True"),
        ("cloud-waf", "waf", "ops", "True"),
        ("own-ids", "ids", "shop", "False"),
    ],
    "flowtap:monitor_settings": [
        ("cloud-ids", "passive", "vlan", "local"),
        ("cloud-waf", "inline", "vlan", "local"),
        ("own-ids", "passive", "mac-rewrite", "addresses"),
    ],
    "neutronv2:fixed_ips": [
        ("mq", "10.0.0.5", "v4"),
        ("mq", "fd00::5", "v6"),
        ("db", "10.0.0.6", "v4"),
    ],
    "neutronv2:security_group_port_bindings": [("db", "sql"), ("web1", "open")],
    "neutronv2:security_group_rules": [
        ("sql", "r1", "shop", "None", "ingress", "IPv4", "tcp", 3306, 3306, "None"),
        ("sql", "r2", "shop", "None", "egress", "IPv4", "tcp", 5432, 5432, "None"),
        (
            "open",
            "r3",
            "shop",
            "None",
            "ingress",
            "IPv4",
            "tcp",
            "None",
            "None",
            "None",
        ),
    ],
}


def rows(text, query="out", facts=None, limits=None):
    program = policy.from_text(text)
    return Model(program, facts or {}, limits).rows(program.find(query))


def errors(text, name="p.dl"):
    with pytest.raises(PolicyError) as refusal:
        policy.from_text(text, name)
    return refusal.value.errors
