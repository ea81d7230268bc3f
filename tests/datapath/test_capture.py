"""A plain tenant captures with no monitor, and libpcap reads the result."""

import io
import itertools
import signal
import subprocess
import time

import pytest
from openstack import exceptions
from scapy.utils import RawPcapReader

from flowtap.lab.layout import SCRIPTS
from flowtap_agent.compile.features.capture import FRAMES
from tests.harness import frames, scenarios, switch
from tests.harness.frames import udp
from tests.harness.guest import check
from tests.harness.tenant import OPEN_UDP, Tenant
from tests.harness.waiting import SLOWNESS, holds

FLOW = f"udp; tp_dst = {OPEN_UDP}"


def started(capture):
    """What it has given so far, and the rest."""
    pieces = iter(capture)
    return b"".join(
        itertools.takewhile(lambda _: not capture.is_active, pieces)
    ), pieces


def frames_in(data):
    argv = ["tcpdump", "-r", "-", "-w", "-"]
    plain = subprocess.run(argv, input=data, capture_output=True, check=True).stdout
    return [frame for frame, _ in RawPcapReader(io.BytesIO(plain))]


def is_gone(lab, demo):
    rows = lab.sql("SELECT 1 FROM flowtap_captures UNION SELECT 1 FROM flowtap_chunks")
    return not (rows or list(demo.client.flowtaps(action="capture")))


@pytest.mark.cross_section
def test_it_has_the_very_frames_and_leaves_nothing(lab, demo, town, source):
    peer = town.rogue_far
    scenarios.introduce(source, [peer])
    size = source.mtu - 28
    sent = [
        (peer, udp(peer, source, OPEN_UDP, size=size), source),
        (source, udp(source, peer, 40000, OPEN_UDP, version=6), peer),
    ]
    with demo.client.capture(source.port_id, FLOW, 100, count=2) as capture:
        head, rest = started(capture)
        check(peer, udp(peer, source, OPEN_UDP + 1), [source])
        for sender, frame, recipient in sent:
            check(sender, frame, [recipient])
        assert frames_in(head + b"".join(rest)) == [frame for _, frame, _ in sent]
    assert (capture.frames, capture.dropped) == (2, 0) and is_gone(lab, demo)
    switch.assert_idle(*lab.nodes())


def test_each_frame_of_a_flood_is_captured_or_counted(demo, town):
    bare, peer = town.bare, town.rogue_near
    scenarios.introduce(bare, [peer])
    flood = [udp(peer, bare, OPEN_UDP)] * 40
    with demo.client.capture(bare.port_id, FLOW, 3 * SLOWNESS) as capture:
        head, rest = started(capture)
        for _ in range(3 * FRAMES // len(flood)):
            peer.send(*flood)
            time.sleep(0.004)
        found = frames_in(head + b"".join(rest))
    assert len(found) == capture.frames > 0 and capture.dropped > 0
    # The switch may lose some before it has looked at them, and the guest after that.
    assert len(bare.copies(flood[0])) <= capture.frames + capture.dropped <= 3 * FRAMES


def test_it_is_bounded_and_its_projects_alone(lab, demo, town):
    client, port = demo.client, town.web.port_id
    ours = {"src_port_id": port, "action": "capture", "expires_in": 60}
    for wrong in ({"expires_in": None}, {"expires_in": 4000}):
        with pytest.raises(exceptions.BadRequestException, match="within 3600 s"):
            client.create_flowtap(**ours | wrong)
    first, *_ = client.create_flowtaps([ours] * 4)
    with pytest.raises(exceptions.ConflictException, match="4 captures at a time"):
        client.create_flowtap(**ours)
    with pytest.raises(exceptions.BadRequestException, match="cannot be prolonged"):
        client.update_flowtap(first, expires_in=9000)
    for user, status in (("demo", 200), ("demo-reader", 403), ("alt-demo", 404)):
        path, body = f"/flowtaps/{first.id}/frames", {"after": 0}
        assert lab.connect(user).network.post(path, json=body).status_code == status
    with (
        pytest.raises(exceptions.NotFoundException),
        Tenant(lab, "alt-demo").client.capture(port),
    ):
        pass


def test_a_contract_expires(demo, town):
    bare, peer = town.bare, town.rogue_near
    kept = demo.tap(bare, town.local, flow="tcp", expires_in=4)
    assert demo.edit(kept, expires_at=None).expires_at is None
    contract = demo.redirect(bare, town.remote, expires_in=5)
    assert contract.expires_at.endswith("Z")
    assert holds(lambda: [c.id for c in demo.client.flowtaps()] == [kept.id])
    demo.withdraw()
    check(bare, udp(bare, peer), [peer])
    with pytest.raises(exceptions.BadRequestException, match="has passed"):
        demo.tap(bare, town.local, expires_at="2020-01-01T00:00:00Z")


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL, None])
def test_a_client_that_ends_leaves_nothing(lab, demo, town, how):
    bare, peer = town.bare, town.rogue_near
    argv = [SCRIPTS / "openstack", "flowtap", "capture", bare.ip, "-w", "-"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": False}
    with lab.popen(argv, "demo", **pipes) as process:
        assert process.stderr.readline().startswith(b"Capturing at")
        if how:
            process.send_signal(how)
        else:
            process.stdout.close()
            peer.send(frames.udp(peer, bare))
        said = process.stderr.read()
        assert how == signal.SIGKILL or (b"0 dropped" in said and not process.wait())
    assert holds(lambda: is_gone(lab, demo), 30 if how == signal.SIGKILL else 0)
