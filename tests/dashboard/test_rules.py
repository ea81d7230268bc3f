"""A policy with every kind of rule, on its contract's page and in the service graph."""

import uuid

import pytest

from tests.dashboard.browser import PANEL
from tests.harness.waiting import holds

pytestmark = pytest.mark.slow

RULES = """
service("web", p) :- neutronv2:ports(id=p, name="site-web")
service("shop", p) :- neutronv2:ports(id=p, name="site-client")
service("db", "192.0.2.5")
service("cache", "192.0.2.6")
service("payments", "*.pay.example")
tls_key("web", "file:web")
may_connect("shop", "web", "https", 443)
may_request("shop", "web", "grpc shop.Pricing/Quote")
may_request("shop", "web", "websocket /live")
may_connect("web", "db", "postgres", 5432)
may_request("web", "db", "SELECT orders")
may_connect("web", "cache", "redis", 6379)
may_request("web", "cache", "redis GET cart:*")
may_connect("web", "payments", "https", 443)
may_request("web", "payments", "tls api.pay.example")
may_resolve("web", "*.internal")
execute[flowtap:protect("web", "site-gate")]
execute[flowtap:inspect("web", "patterns", "waf")]
"""


@pytest.fixture
def contract(client, site):
    client.create_monitor(name="site-gate", mode="inline")
    policy = client.create_policy(name="site", text=RULES)

    assert holds(lambda: list(client.flowtaps(owner=policy.id)))
    (made,) = client.flowtaps(owner=policy.id)
    return made


def test_the_contracts_page_has_each_rule(browser, contract, site):
    browser.open(f"{PANEL}contracts/{contract.id}/")
    browser.screenshot("contract-rules")
    assert set(browser.texts(".flowtap-bullets li")) >= {
        'may accept "grpc shop.Pricing/Quote" from shop',
        'may accept "websocket /live" from shop',
        "has its TLS from shop read with the key file:web",
        "may open postgres port 5432 to db",
        'may send "SELECT orders" to db',
        'may send "redis GET cart:*" to cache',
        'may send "tls api.pay.example" to payments',
        "is inspected by patterns, waf; if one fails, its traffic is blocked",
        "finds payments under the name *.pay.example",
        "may look up *.internal",
        "db is at 192.0.2.5",
        f"shop is at {site.client.ip}",
    }


def test_the_graph_has_protocols_and_names(browser, contract, site, lab):
    def row(selector):
        return browser.text(f"tr[data-{selector}]")

    link = str(uuid.uuid4())
    lab.sql(
        "INSERT INTO flowtap_links SET id = %s, project_id = %s, port_id = %s,"
        " src_ip = %s, dst_ip = '203.0.113.9', dst_service = 'payments',"
        " protocol = 'tcp', dst_port = 443, count = 3, provider = 0, answered = 1,"
        " first_seen = '2020-01-01', last_seen = UTC_TIMESTAMP()",
        [link, contract.project_id, site.web.port_id, site.web.ip],
    )
    try:
        browser.open(f"{PANEL}graph/?focus=policy:web")
    finally:
        lab.sql("DELETE FROM flowtap_links WHERE id = %s", [link])
    browser.screenshot("graph-rules")
    assert "Seen tcp/443 (tls) 3 connections" in row("server='policy:payments'")
    assert "tcp/443 (http in TLS, grpc, websocket)" in row("client='policy:shop'")
    assert "tcp/5432 (postgres)" in row("server='policy:db'")
    assert "tcp/6379 (redis)" in row("server='policy:cache'")
    assert "DNS names: *.pay.example" in row("service='policy:payments'")
    for trait in "*.internal", "Inspectors: patterns, waf", "TLS keys: file:web":
        assert trait in row("service='policy:web'")
