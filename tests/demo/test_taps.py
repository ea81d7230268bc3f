"""The story of the web shop, with each engine, on the shared lab."""

import contextlib
import pathlib
import shutil

import pytest

from flowtap.lab.demo.taps import ATTACK, Story

pytestmark = pytest.mark.slow

POLICIES = pathlib.Path(__file__).parents[2] / "policies"


@pytest.fixture
def tidy(lab):
    """The demo expects a lab that it will throw away."""
    api = lab.connect("demo").network
    yield
    for vm in lab.vms():
        if (
            vm.name in ("shop", "catalog", "orders", "client", "waf")
            or "ids-" in vm.name
        ):
            vm.delete()
    for name in ("services", "monitors"):
        for network in api.networks(name=name):
            for port in api.ports(network_id=network.id):
                api.delete_port(port)
            api.delete_network(network)
    for group in api.security_groups(name="http"):
        api.delete_security_group(group)
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(lab.files.root / "demo")


@pytest.mark.parametrize(
    "engine", ["suricata", pytest.param("zeek", marks=pytest.mark.zeek)]
)
def test_the_ids_logs_the_copies_and_the_waf_blocks_the_attack(
    lab, tidy, capsys, engine
):
    story = Story(lab, POLICIES, engine)
    story.watch()
    story.protect()

    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert f"== The requests that {engine.title()} logged" in lines
    assert "ids-1 client -> shop GET /orders/42 200" in lines
    assert "ids-2 shop -> catalog GET /catalog?id=7 200" in lines
    assert "ids-3 shop -> orders GET /orders/42 200" in lines
    assert any(line.startswith("Suricata's alert: SQL injection") for line in lines)
    # Only the attack from before the redirect reached a server.
    assert story.shop.served(ATTACK) == story.shop.served(ATTACK, "catalog") == 1
    assert story.shop.served("/catalog?id=8", "catalog") == 1
