"""A guest with TSO hands the kernel's datapath many segments as one frame."""

import os
import types

import pytest

from tests.harness import frames, scenarios
from tests.harness.tenant import Tenant
from tests.harness.waiting import eventually, quiet
from tests.kernel.offload import tso

pytestmark = pytest.mark.skipif(
    os.environ.get("FLOWTAP_DATAPATH") != "system", reason="run by tools/kernel"
)

SEGMENTS, TIMES = 20, 10
EGRESS_TCP = {"flow": "tcp", "direction": "egress", "replies": False}


@pytest.fixture(scope="module")
def _street(lab):
    tenant = Tenant(lab)
    net, quarters = tenant.network(ipv6=False), tenant.network(ipv6=False)
    specs = {
        "source": (net, 1),
        "peer": (net, 1),
        "local": (quarters, 1, {"fixed_ips": []}),
        "remote": (quarters, 2, {"fixed_ips": []}),
    }
    guests = dict(zip(specs, tenant.vms(**specs), strict=True))
    scenarios.introduce(guests["source"], [guests["peer"]])
    with tso(lab.node(1), guests["source"]) as send:
        yield types.SimpleNamespace(tenant=tenant, send=send, **guests)
    tenant.close()


@pytest.fixture
def street(_street):
    _street.tenant.reset()
    yield _street
    _street.tenant.delete_contracts()


@pytest.fixture(params=["local", "remote"])
def monitor(request, street):
    return getattr(street, request.param)


def burst(street):
    # The first frame of a flow goes to ovs-vswitchd, and is segmented for that.
    street.send(street.peer, SEGMENTS)
    quiet()
    return street.send(street.peer, SEGMENTS, TIMES)


def arrived(payloads, guest):
    return sum(frames.untagged(frame)[54:] in payloads for frame in guest.received)


def assert_all_arrive(payloads, *guests):
    def complete():
        assert {arrived(payloads, guest) for guest in guests} == {SEGMENTS * TIMES}

    eventually(complete, seconds=20)


def test_a_forward_copies_every_segment(street, monitor):
    street.tenant.tap(street.source, monitor, **EGRESS_TCP)
    assert_all_arrive(burst(street), street.peer, monitor)


def test_a_redirect_holds_every_segment(street, monitor):
    street.tenant.redirect(street.source, monitor, **EGRESS_TCP)
    payloads = burst(street)
    assert_all_arrive(payloads, monitor)
    assert not arrived(payloads, street.peer)
    monitor.hand_back()
    assert_all_arrive(burst(street), monitor, street.peer)


def test_max_kbps_has_room_for_a_large_frame_and_spares_the_original(street, monitor):
    street.tenant.tap(street.source, monitor, **EGRESS_TCP, max_kbps=100)
    payloads = burst(street)
    assert_all_arrive(payloads, street.peer)
    quiet()
    assert SEGMENTS <= arrived(payloads, monitor) < SEGMENTS * TIMES
