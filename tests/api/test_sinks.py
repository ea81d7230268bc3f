"""Sinks get their own project's alerts, all of them, and reach only what they may."""

import contextlib
import json

import pytest
from openstack import exceptions

from flowtap.client.api import Client
from flowtap.lab import layout, monitor
from tests.api.test_alerts import KEPT, member  # noqa: F401
from tests.harness.sinks import Webhook, rsyslog
from tests.harness.tenant import Tenant
from tests.harness.waiting import holds


@pytest.fixture(scope="module")
def siem(lab):
    """A host that the lab's servers can reach, and its address."""
    with contextlib.closing(Tenant(lab, "admin")) as admin:
        (guest,) = admin.vms(siem=(admin.network(ipv6=False), 1))
        monitor.connect_to_api(lab, guest.vm)
        route = guest.vm.check(["ip", "-j", "route", "get", layout.CONTROL_ADDRESS])
        yield guest.vm, json.loads(route)[0]["prefsrc"]


@pytest.fixture
def client(lab):
    own = Client(lab.connect("demo"))
    yield own
    for sink in own.sinks():
        own.delete_sink(sink)


@pytest.fixture
def hook(siem):
    with contextlib.closing(Webhook(*siem)) as made:
        yield made


def numbered(alert, numbers):
    return [alert | {"request": str(n)} for n in numbers]


def test_a_webhook_gets_all_in_order_after_an_outage(member, demo, other, client, hook):  # noqa: F811
    own, foreign = member.watch(demo), member.watch(other)
    member.post(own | {"request": "older"})
    sink = client.wait_for_sink(client.create_sink(url=hook.url))
    secret, hook.status = client.sink_secret(sink), 503
    member.post(foreign, *numbered(own, range(KEPT - 1)))
    member.post(*numbered(own, range(KEPT - 1, KEPT + 50)))
    assert holds(lambda: "answered 503" in client.get_sink(sink).status_detail)
    hook.status = 200
    assert holds(lambda: len(hook.alerts(secret)) >= KEPT + 50)
    got = hook.alerts(secret)
    assert [each["request"] for each in got] == [str(n) for n in range(KEPT + 50)]
    assert "member_id" not in got[0] and client.get_sink(sink).status == "ACTIVE"


@pytest.mark.slow
def test_delivery_goes_on_after_a_restart(lab, member, demo, client, hook):  # noqa: F811
    own = member.watch(demo)
    sink = client.wait_for_sink(client.create_sink(url=hook.url))
    secret = client.sink_secret(sink)
    member.post(*numbered(own, range(3)))
    assert holds(lambda: len(hook.alerts(secret)) == 3)
    lab.service("neutron-periodic").kill()
    member.post(*numbered(own, range(3, 6)))
    lab.service("neutron-periodic").start()
    assert holds(lambda: hook.alerts(secret)[-1]["request"] == "5")
    assert list(dict.fromkeys(a["request"] for a in hook.alerts(secret))) == [*"012345"]


def test_rsyslog_gets_one_message_for_each(member, demo, client, siem, tmp_path):  # noqa: F811
    own, (host, address) = member.watch(demo), siem
    forged = "x\n99 <0>1 - - flowtap - - - forged"
    with rsyslog(host, tmp_path) as messages:
        sink = client.create_sink(url=f"syslog://{address}", severity="medium")
        member.post(
            *(own | {"severity": each, "request": each} for each in ("low", "high")),
            own | {"request": forged},
        )
        assert holds(lambda: len(messages()) >= 2)
        assert [
            (level, json.loads(text)["request"]) for level, _, text in messages()
        ] == [
            ("crit", "high"),
            ("warning", forged.replace("\n", "\\n")),
        ]
        client.wait_for_sink(sink)


def test_the_servers_own_addresses_are_out_of_reach(lab, client, hook):
    with (
        contextlib.closing(Webhook(lab.shell(), layout.CONTROL_ADDRESS)) as own,
        contextlib.closing(Webhook(lab.shell(), "127.0.0.1")) as local,
    ):
        for url in (own.url, local.url):
            with pytest.raises(exceptions.BadRequestException, match="sink_networks"):
                client.create_sink(url=url)
        hook.status, hook.location = 307, local.url
        for url, cause in (
            (local.url.replace("127.0.0.1", "localhost"), "sink_networks"),
            (local.url.replace("127.0.0.1", "0x7f.1"), "sink_networks"),
            (hook.url, "redirect is never followed"),
        ):
            sink = client.create_sink(url=url)
            assert holds(lambda s=sink, c=cause: c in client.get_sink(s).status_detail)
        assert not own.requests and not local.requests


def test_only_members_see_its_url_and_secret(client, hook, reader, other):
    path = f"/flowtap-sinks/{client.create_sink(url=hook.url).id}"
    assert not {"url", "secret"} & reader("GET", path)["flowtap_sink"].keys()
    assert reader.send("GET", f"{path}/secret").status_code == 403
    for each in (path, f"{path}/secret"):
        assert other.send("GET", each).status_code == 404


@pytest.mark.slow
def test_a_pods_alert_reaches_a_sink(client, hook):
    sink = client.wait_for_sink(client.create_sink(url=hook.url))
    secret = client.sink_secret(sink)
    pod = {"pod": "shop/web-1", "pod_uid": "1"}
    client.report_pods([pod | {"series": sink.id, "verdict": "blocked"}])
    assert holds(lambda: [each["pod"] for each in hook.alerts(secret)] == [pod["pod"]])
    client.delete_alert(next(client.alerts(**pod)))
