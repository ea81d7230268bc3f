"""What is given to Suricata, where no Suricata is needed to tell."""

import ipaddress
import random
import re

import pytest

from flowtap.model import rules
from flowtap.monitor.suricata_rules import Unenforceable, signatures
from tests.harness.court import OWN, Court, flow, request

SPEAKS = [{"direction": "out", "port": 80, "protocol": "http"}]


def compiled(**keys):
    document = {"version": 1, "service": "shop", **keys}
    return signatures.compile_port([OWN], [rules.parse(document)])


def has(listing, wanted, read, sign):
    ends = (item.split(sign) for item in listing.strip("[]").split(","))
    return any(read(one[0]) <= read(wanted) <= read(one[-1]) for one in ends)


def address(text):
    parsed = ipaddress.ip_address(text)
    return parsed.version, int(parsed)


def test_the_signatures_forbid_the_connections_that_the_judge_does():
    networks = [
        "10.0.0.0/30",
        "10.0.0.2",
        "10.0.0.4/31",
        "0.0.0.0/0",
        "::/0",
        "fd00::2",
    ]
    peers = ["0.0.0.0", "10.0.0.2", "10.0.0.3", "10.0.0.5", "10.0.0.6", "::", "fd00::2"]
    rng = random.Random(0)
    for _ in range(15):
        keys = {
            "services": {name: rng.sample(networks, 2) for name in "abc"},
            "connections": [
                {
                    "direction": rng.choice(["in", "out"]),
                    "peer": rng.choice([None, *"abc"]),
                    "protocol": rng.choice(["tcp", "tcp", "udp"]),
                    "port": rng.choice([None, 80, [81, 65535], [1, 80]]),
                }
                for _ in range(4)
            ],
        }
        pattern = (
            r"both tcp (\S+) any -> (\S+) (\S+) .* the connection.; flow:to_server"
        )
        headers = re.findall(pattern, compiled(**keys))
        court = Court({"version": 1, "service": "shop", **keys})
        for _ in range(40):
            way, port = rng.choice(["in", "out"]), rng.choice([0, 79, 80, 81, 65535])
            made = flow(way, port, peer=rng.choice(peers))
            denied = any(
                has(clients, made.src_ip, address, "-")
                and has(servers, made.dst_ip, address, "-")
                and has(ports, port, int, ":")
                for clients, servers, ports in headers
            )
            assert denied is not court.judge.connect("port", made, 0)[1].allowed


def test_a_projects_text_is_data():
    text = '"|) pass ip any any -> any any (sid:1'
    written = compiled(
        service=text,
        services={text: ["10.0.0.2"]},
        speaks=SPEAKS,
        requests=[request("http", "GET", f"/{text}", peer=text, kind=text)],
    )
    assert "sid:1" not in written
    assert r"sid(?:\x3a|%(?i:3a))1" in written


def test_what_does_not_fit_is_refused():
    paths = [request("http", "GET", f"/some/long/path/{n}") for n in range(400)]
    assert compiled(speaks=SPEAKS, requests=paths[:200])
    with pytest.raises(Unenforceable, match="more paths"):
        compiled(speaks=SPEAKS, requests=paths)
    with pytest.raises(Unenforceable, match="they need finish"):
        compiled(unseen="finish")
