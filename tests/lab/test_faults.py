"""The faults that the lab can cause are real, and can be undone."""

import amqp
import pytest

from flowtap.lab import config, layout
from flowtap.lab.processes import wait_for
from tests.lab.cloud import pings, reach

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("what", "control", "underlay"),
    [("control", False, True), ("underlay", True, False), ("all", False, False)],
)
def test_cut_off(lab, pair, what, control, underlay):
    a, b = pair
    node = lab.node(2)
    reach(a, b.ips[0])
    node.cut_off(what)
    try:
        assert pings(node, layout.CONTROL_ADDRESS) == control
        assert pings(a, b.ips[0]) == underlay
    finally:
        node.reconnect()
    reach(node, layout.CONTROL_ADDRESS)
    reach(a, b.ips[0])


def test_blocked_udp_port(lab, pair):
    a, b = pair
    node = lab.node(2)
    try:
        node.block_udp(4790)
        reach(a, b.ips[0])
        node.block_udp(4789)
        assert not pings(a, b.ips[0])
    finally:
        node.unblock_udp(4789)
        node.unblock_udp(4790)
    reach(a, b.ips[0])


def test_small_underlay_loses_only_large_packets(lab, pair):
    a, b = pair
    large = ("-Mdo", "-s1422")
    lab.node(2).set_underlay_mtu(1400)
    try:
        reach(a, b.ips[0])
        assert not pings(a, b.ips[0], *large)
    finally:
        lab.node(2).set_underlay_mtu(1500)
    reach(a, b.ips[0], *large)


def test_notifications_are_sent_and_their_queue_is_bounded(lab, network):
    address = f"{layout.CONTROL_ADDRESS}:{layout.AMQP_PORT}"
    with lab.control.network(), amqp.Connection(address, "lab", layout.PASSWORD) as c:
        channel = c.channel()

        def length(queue):
            return channel.queue_declare(queue, passive=True).message_count

        assert length("notifications.info") > 0
        queue = channel.queue_declare(exclusive=True).queue
        for number in range(config.MAX_QUEUE_LENGTH + 10):
            channel.basic_publish(amqp.Message(str(number)), routing_key=queue)
        wait_for("a full queue", lambda: length(queue) >= config.MAX_QUEUE_LENGTH)
        assert channel.basic_get(queue).body != "0"
