"""A tenant goes from observing to enforcing with no monitor, and quarantines a port."""

import pytest

from flowtap.lab.layout import SCRIPTS
from tests.harness import scenarios, traffic
from tests.harness.guest import check
from tests.harness.isolation import OTHER_TCP, SERVED_TCP, carries, connection, segment
from tests.harness.waiting import eventually


def run(lab, program, *words):
    done = lab.run([SCRIPTS / program, *words], user="demo")
    assert not done.returncode, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def observing(lab, demo, town, tmp_path):
    path = tmp_path / "shop.dl"
    path.write_text(
        f'service("web", "{town.web.port_id}")\n'
        f'service("front", "{town.far.port_id}")\n'
        f'service("idle", "{town.near.port_id}")\n'
        'execute[flowtap:isolate("web")]\n'
    )
    yield path
    run(lab, "ftc", "destroy", path)
    assert not list(demo.client.address_books(owner="shop"))
    for alert in demo.client.alerts():
        demo.client.delete_alert(alert)


def test_what_was_seen_becomes_the_rules(lab, demo, town, observing):
    web, front, idle = town.web, town.far, town.near
    scenarios.introduce(web, [front, idle])
    lab.sql("DELETE FROM flowtap_links WHERE port_id = %s", [web.port_id])

    def ftc(*words):
        return run(lab, "ftc", *words)

    def is_seen():
        links = demo.client.links(port_id=web.port_id, dst_port=SERVED_TCP)
        assert [(link.src_ip, link.answered) for link in links] == [(front.ip, True)]

    ftc("apply", "--wait", "--mode", "audit", observing)
    traffic.transfer(front, web, web.ip, port=SERVED_TCP)
    eventually(is_seen)
    suggested = ftc("suggest", "--policy", observing)
    assert f'may_connect("front", "web", "tcp", {SERVED_TCP})' in suggested

    observing.write_text(suggested)
    with connection(front, web, SERVED_TCP) as older:
        ftc("apply", "--wait", observing)
        assert carries(*older) and carries(*older[::-1])
    assert [c.action for c in demo.client.flowtaps(owner="shop")] == ["isolate"]
    check(front, segment(front, web, 40000, OTHER_TCP), misses=[web])
    check(idle, segment(idle, web, 40000, SERVED_TCP), misses=[web])
    assert "No changes" in ftc("plan", observing)


def test_the_quarantine_command(lab, demo, town):
    bare, peer, responder = town.bare, town.rogue_far, town.rogue_near
    scenarios.introduce(bare, [peer, responder])

    def quarantine(*words):
        return run(lab, "openstack", "flowtap", "quarantine", bare.port_id, *words)

    try:
        with connection(peer, bare, SERVED_TCP) as older:
            assert "is in quarantine" in quarantine("--allow-ssh-from", responder.ip)
            assert not carries(*older, seconds=1)
            assert not carries(*older[::-1], seconds=1)
        traffic.transfer(responder, bare, bare.ip, port=22)
        check(peer, segment(peer, bare, 40000, 22), misses=[bare])
        assert "is released" in quarantine("--release")
        assert not list(demo.client.flowtaps(src_port_id=bare.port_id))
    finally:
        demo.client.release(bare.port_id)
        for alert in demo.client.alerts():
            demo.client.delete_alert(alert)
    demo.withdraw()
    traffic.transfer(peer, bare, bare.ip, port=SERVED_TCP)
