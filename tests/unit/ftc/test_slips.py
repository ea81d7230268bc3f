"""A slip in a policy or in the cloud plans away no redirect."""

import dataclasses
import json

import pytest

from ftc import policy
from ftc.compile import verdict
from ftc.compile.contract import Origin, Stored
from ftc.facts import snapshot
from ftc.language import schema
from ftc.scope import Scope
from tests.unit.ftc.samples import SHOP

WALL = """
public(port) :- flowtap:port_tags(port, "public")
waf(port) :- flowtap:port_tags(port, "waf")
execute[flowtap:tap(port, firewall, "tcp", "redirect")] :- public(port), waf(firewall)
"""
QUARANTINE = """
service("suspect", port) :- flowtap:port_tags(port, "broker")
service("responder", "10.1.0.5")
execute[flowtap:protect("suspect", "waf")]
may_connect("responder", "suspect", "tcp", 22)
"""
CLOUD = {**SHOP, schema.NAME_SERVERS: []}


def without(*tags):
    kept = [row for row in CLOUD[schema.PORT_TAGS] if row[1] not in tags]
    return {**CLOUD, schema.PORT_TAGS: kept}


@pytest.fixture(params=["with origins", "of format 1"])
def plan(request, ftc):
    """Plans a text, where another was applied to the whole cloud."""

    def run(applied, text, facts=CLOUD, *options):
        made = verdict.decide(policy.from_text(applied), CLOUD, {"policy": "p"})
        tags = schema.tags_by_port(CLOUD)
        stored = [Stored(f"c{n}", c, "ACTIVE") for n, c in enumerate(made.contracts)]
        if request.param == "with origins":
            stored = [
                dataclasses.replace(s, origin=Origin(tags=tags[s.contract.src_port_id]))
                for s in stored
            ]
        saved = snapshot.dumps(snapshot.Snapshot(facts, Scope("shop"), stored))
        files = {"p.dl": text}
        return ftc("plan", "p.dl", *options, files=files, facts=json.loads(saved))

    return run


@pytest.mark.parametrize(
    ("text", "facts", "cause"),
    [
        (WALL.replace('"public"', '"pubilc"'), CLOUD, '"pubilc") fails'),
        (WALL.replace('"waf"', '"wfa"'), CLOUD, '"wfa") fails'),
        (WALL, without("waf"), '"waf") fails'),
    ],
)
def test_a_rule_that_yields_nothing_is_refused(plan, text, facts, cause):
    refused = plan(WALL, text, facts)
    assert refused.status == 1
    assert "2 ports would lose a redirect" in refused.err and cause in refused.err
    assert "2 to delete" in plan(WALL, text, facts, "--allow-unprotect").out


def test_a_table_that_nothing_defines_is_an_error_unless_declared_empty(plan, ftc):
    text = WALL.replace("waf(firewall)", "waf(firewall), not spared(port)")
    refused = plan(WALL, text)
    assert refused.status == 1 and "spared(_) :- false" in refused.err
    assert plan(WALL, text + "spared(_) :- false").status == 0
    files = {"p.dl": "p(1) out(x) :- p(x), not spared(x)"}
    assert ftc("eval", "p.dl", "--query", "out", files=files).status == 0


@pytest.mark.parametrize(
    ("text", "tag", "count"), [(WALL, "public", 2), (QUARANTINE, "broker", 1)]
)
def test_untagging_the_last_source_releases_it(plan, text, tag, count):
    released = plan(text, text, without(tag))
    assert released.status == 2 and f"{count} to delete" in released.out


def test_a_misspelt_tag_of_a_service_is_refused(plan):
    refused = plan(QUARANTINE, QUARANTINE.replace('"broker"', '"borker"'))
    assert refused.status == 1 and '"borker") fails' in refused.err


def test_a_rule_that_is_deleted_takes_its_redirects_with_it(plan):
    assert "2 to delete" in plan(WALL, WALL.partition("execute")[0]).out


def test_rules_that_no_member_can_enforce_are_refused(plan):
    text = QUARANTINE.replace('"tcp", 22', '"mysql", 3306')
    text += 'may_request("responder", "suspect", "SELECT users")'
    facts = {**CLOUD, schema.MONITOR_CAPABILITIES: [("cloud-waf", "connection")]}
    refused = plan(QUARANTINE, text, facts)
    assert refused.status == 1 and "capabilities: mysql" in refused.err
