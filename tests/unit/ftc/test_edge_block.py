"""``execute[flowtap:edge_block]``: its contracts, and their place in a plan."""

import ipaddress
import json

import pytest

from flowtap.model import edge
from ftc import policy
from ftc.compile import audit, verdict
from ftc.compile.contract import Stored
from ftc.facts import snapshot
from ftc.language import schema
from ftc.scope import Scope
from tests.unit.ftc.samples import SHOP

CLOUD = {**SHOP, schema.NAME_SERVERS: []}
BLOCK = """
execute[flowtap:edge_block(port, source)] :-
    flowtap:port_tags(port, "public"), foe(source)
"""
ONE = BLOCK + 'foe("198.51.100.7/24")\n'
ISOLATION = """
service("front", port) :- flowtap:port_tags(port, "public")
execute[flowtap:isolate("front")]
"""


def decide(text):
    return verdict.decide(policy.from_text(text), CLOUD, {"policy": "p"})


@pytest.fixture
def plan(ftc):
    def run(applied, text, status_of_blocks="ACTIVE"):
        stored = [
            Stored(f"c{n}", c, status_of_blocks if c.is_block else "ACTIVE")
            for n, c in enumerate(decide(applied).contracts)
        ]
        saved = snapshot.dumps(snapshot.Snapshot(CLOUD, Scope("shop"), stored))
        return ftc("plan", "p.dl", files={"p.dl": text}, facts=json.loads(saved))

    return run


def test_any_number_of_prefixes_reaches_the_edge_whole():
    longest = [
        f"ffff:ffff:ffff:ffff:ffff:ffff:ffff:{0xF000 + 4 * n:x}/127" for n in range(200)
    ]
    texts = [*longest, "192.0.2.1", " 10.0.0.0/8 ", "0.0.0.0/8"]
    said = decide(BLOCK + "".join(f'foe("{text}")\n' for text in texts))
    ports = {contract.src_port_id for contract in said.contracts}
    assert (len(ports), len(said.contracts), said.uncovered) == (2, 8, ())
    for port in ports:
        found = [
            n
            for c in said.contracts
            if c.src_port_id == port
            for n in edge.blocked(c.flow)
        ]
        assert set(found) == {ipaddress.ip_network(text.strip()) for text in texts}


@pytest.mark.parametrize("prefix", ["0.0.0.0/0", "::/0"])
def test_everybody_can_be_blocked(prefix):
    contract = decide(f'{BLOCK}foe("{prefix}")').contracts[0]
    assert edge.blocked(contract.flow) == (ipaddress.ip_network(prefix),)


def test_a_bad_prefix_is_named(ftc):
    text = 'execute[flowtap:edge_block("port", "198.51.100/24")]'
    refused = ftc("check", "p.dl", files={"p.dl": text})
    assert refused.status == 1
    assert "is not an address or a prefix" in refused.out + refused.err
    said = decide(f'{ONE}foe("nobody")')
    assert (len(said.contracts), len(said.uncovered)) == (2, 2)


def test_an_audit_blocks_nobody():
    assert audit.of(decide(ONE)).contracts == ()


def test_a_block_comes_and_goes_beside_an_isolation(plan):
    added = plan(ISOLATION, ISOLATION + ONE)
    assert "2 to create" in added.out and "nw_src = 198.51.100.0/24" in added.out
    assert (
        "2 to delete"
        in plan(ISOLATION + ONE, ISOLATION + BLOCK + "foe(_) :- false").out
    )


def test_a_block_that_is_down_holds_no_other_contract(plan):
    assert "2 to delete" in plan(ISOLATION + ONE, ONE, "DOWN").out
