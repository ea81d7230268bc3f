"""A member that is a sensor outside the cloud."""

import contextlib

import pytest

from tests.dashboard.browser import PANEL
from tests.harness.frames import udp
from tests.harness.sensor import ADDRESS, Sensor
from tests.harness.waiting import holds

pytestmark = pytest.mark.slow

REMOTE = f"vxlan:{ADDRESS},key=7"


@pytest.fixture
def sensor(lab):
    with contextlib.closing(Sensor(lab)) as made:
        yield made


def test_a_sensor_is_added_fed_changed_and_removed(browser, sensor, client, site):
    monitor = client.create_monitor(name="site-export")
    browser.open(f"{PANEL}monitors/{monitor.id}/")
    browser.click("#members__action_add")
    browser.fill(weight=2)
    assert "either a port or" in browser.refusal("port_id")
    browser.fill(remote=ADDRESS)
    assert "vxlan:ADDRESS" in browser.refusal("remote")
    browser.fill(remote=REMOTE)
    browser.submit()
    assert f"Added member {REMOTE}" in browser.messages()
    assert REMOTE in browser.text("#members")

    ends = {"src_port_id": site.web.port_id, "monitor_id": monitor.id}
    client.wait_for_flowtaps([client.create_flowtap(flow="udp", **ends)])
    frame = udp(site.client, site.web)
    assert holds(lambda: site.client.send(frame) or sensor.exported(frame), pause=0.5)

    (member,) = client.members(monitor)
    browser.act("members", member.id, "edit")
    browser.fill(weight=5)
    browser.submit()
    assert client.get_member(monitor, member).weight == 5
    browser.act("members", member.id, "delete")
    assert f"Removed member: {REMOTE}" in browser.messages()
    assert not list(client.members(monitor))
