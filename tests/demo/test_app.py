"""A shop of software that we did not write, under the policy that ftc suggests."""

import contextlib
import pathlib

import pytest

from flowtap.lab.app.deployment import App
from flowtap.lab.demo.app import Story
from ftc import policy
from tests.unit.ftc.test_suggest import permissions

POLICIES = pathlib.Path(__file__).parents[2] / "policies"


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_suggested_policy_survives_a_restart_and_guards_each_hop(lab):
    with contextlib.closing(App(lab)) as app, contextlib.ExitStack() as undo:
        story = Story(app, POLICIES)
        story.unprotected()
        undo.enter_context(app.guarded("none"))
        undo.callback(story.withdraw)
        story.observe()
        story.suggest()
        story.enforce()

        text = story.suggested.read_text()
        alerts = story.alerts()

    older = [
        (alert.port_id, alert.verdict) for alert in alerts if alert.rule == "unseen"
    ]
    assert len(older) == len(set(older))
    assert {
        (alert.src_service, alert.dst_service, alert.rule, alert.verdict)
        for alert in alerts
        if alert.rule != "unseen"
    } == {
        (client, server, "request", "blocked")
        for client, server in (
            *(("outside", "front"), ("web", "pricing"), ("pricing", "ledger")),
            *(("worker", server) for server in ("cache", "broker", "database")),
        )
    }
    assert not policy.from_text(text).warnings and "FORBIDDEN" not in text
    rows = permissions(text)
    assert {row for row in rows if len(row) == 4} == {
        ("outside", "front", "http", 443),
        ("web", "pricing", "http", 50051),
        ("pricing", "ledger", "postgres", 5432),
        *((client, "cache", "redis", 6379) for client in ("web", "worker")),
        ("front", "web", "http", 80),
        *((client, "database", "mysql", 3306) for client in ("web", "worker")),
        *((client, "broker", "amqp", 5672) for client in ("web", "worker")),
    }
    targets = {row[2].split()[-1] for row in rows if len(row) == 3}
    assert {"/orders/{id}/", "/products/{id}/", "celeryev.*"} <= targets
    assert {"/live/orders/{id}/", "shop.Pricing/Quote", "public.prices"} <= targets
    assert not any(target == "*" or "**" in target for target in targets)
    assert {
        row[2].split()[-1]
        for row in rows
        if row[:2] == ("worker", "database") and len(row) == 3
    } == {"shop.shop_order", "shop.shop_product"}
