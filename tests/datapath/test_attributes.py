"""exclude, snaplen, max_kbps, the hashes, provider, admin state and the counters."""

import time
import types

import pytest

from tests.harness import frames, switch, traffic
from tests.harness.frames import FROM_VM, TO_VM, tagged, udp
from tests.harness.guest import Trial, check
from tests.harness.tenant import Tenant
from tests.harness.waiting import eventually, holds, quiet


def test_an_exclusion_belongs_to_its_own_contract(demo, town):
    web, far, monitor = town.web, town.far, town.local
    demo.taps(
        [
            (web, monitor, {"flow": "udp", "exclude": ["tp_dst={5001,5002}"]}),
            (web, monitor, {"flow": "udp; tp_dst=5002"}),
        ]
    )
    with Trial() as trial:
        for sender, recipient in ((web, far), (far, web)):
            trial.send(sender, udp(sender, recipient, 5000), [recipient, monitor])
            trial.send(sender, udp(sender, recipient, 5001), [recipient], [monitor])
            trial.send(sender, udp(sender, recipient, 5002), [recipient, monitor])


@pytest.mark.parametrize("delivery", ["plain", "vlan"])
def test_snaplen_cuts_the_copy_alone(lab, demo, town, monitor, delivery):
    web, far = town.web, town.far
    contract = demo.tap(web, monitor, False, flow="udp", snaplen=96, delivery=delivery)
    cuts = lab.options.datapath != "system"
    vlan = demo.wait(contract, *(() if cuts else ("ERROR", "No copy is sent"))).vlan_id
    for sender, recipient, way in ((web, far, FROM_VM), (far, web, TO_VM)):
        monitor.forget()
        frame = frames.full_size(sender, recipient)
        check(sender, frame, [recipient])
        cut = frame[:96]
        assert monitor.received == [tagged(cut, vlan, way) if vlan else cut] * cuts


def test_the_contract_that_gives_more_applies(lab, demo, town):
    web, far, monitor = town.web, town.far, town.local
    cuts = lab.options.datapath != "system"
    demo.tap(web, monitor, flow="udp; tp_dst=5001", max_kbps=None if cuts else 10**6)
    weaker = demo.tap(web, monitor, False, flow="udp", snaplen=64)
    demo.wait(weaker, "ACTIVE" if cuts else "ERROR")
    whole, cut = (frames.full_size(web, far, dport=port) for port in (5001, 5002))
    with Trial() as trial:
        trial.send(web, whole, [far])
        trial.send(web, cut, [far])
    assert sorted(monitor.received) == sorted([whole, *[cut[:64]] * cuts])


def test_max_kbps_limits_the_copies_and_never_the_original(demo, town, monitor):
    web, far = town.web, town.far
    contract = demo.tap(web, monitor, flow="udp", max_kbps=100)
    for direction, sender, recipient in (("egress", web, far), ("ingress", far, web)):
        sent = [frames.full_size(sender, recipient) for _ in range(200)]
        start = time.monotonic()
        for frame in sent:
            sender.send(frame)
            time.sleep(0.005)
        holds(lambda: not traffic.missing(sent, recipient), seconds=5)  # noqa: B023
        quiet()
        assert traffic.missing(sent, recipient) == 0
        copied = len(sent) - traffic.missing(sent, monitor)
        allowance = 600 + 100 * (time.monotonic() - start)
        assert 0 < copied * len(sent[0]) * 8 / 1000 <= allowance * 1.1

        counts = {"packets": copied, "rate_limit": len(sent) - copied}
        demo.assert_counts(contract, direction, **counts)


@pytest.mark.parametrize("field", ["addr_hash", "conn_hash"])
def test_hashes_split_traffic_and_keep_both_directions_together(lab, demo, town, field):
    bare, peer = town.bare, town.rogue_far
    low, high = town.local, town.remote
    demo.taps(
        [
            (bare, low, {"flow": f"udp; {field} = 0-63"}),
            (bare, high, {"flow": f"udp; {field} = 64-255"}),
        ]
    )
    # The datapath may still have hundreds of cached flows for these addresses.
    switch.settle(*lab.nodes())
    pairs = []
    for number in range(1, 241):
        # addr_hash must ignore the ports, and conn_hash must not need the addresses.
        vary = field == "addr_hash"
        other = types.SimpleNamespace(
            mac=peer.mac, ip=f"192.0.2.{number if vary else 1}"
        )
        port, again = 20000 + number, 20000 + number * (7 if vary else 1)
        pairs.append((udp(bare, other, 9999, port), udp(other, bare, again, 9999)))
        bare.send(pairs[-1][0])
        peer.send(pairs[-1][1])
        time.sleep(0.005)

    def seen(frame):
        return len(low.copies(frame)), len(high.copies(frame))

    assert holds(lambda: all(sum(seen(f)) == 1 for pair in pairs for f in pair), 10)
    assert all(seen(out) == seen(back) for out, back in pairs)
    # A quarter, within five standard deviations, since the addresses differ by run.
    assert 26 <= sum(seen(out)[0] for out, _ in pairs) <= 94


def test_a_disabled_contract_does_nothing(lab, demo, town):
    web, far = town.web, town.far
    contract = demo.redirect(web, town.local, flow="udp")
    demo.edit(contract, "DOWN", admin_state_up=False)
    switch.assert_no_contracts(lab.node(1))
    check(far, udp(far, web), [web], [town.local])
    demo.edit(contract, admin_state_up=True)
    check(far, udp(far, web), misses=[web])


def test_counters_are_read_in_slices_when_there_are_many(tenant, town):
    """Over 1,000 counted flows take two dumps, and neighbours are in different ones."""
    network = tenant.network()
    source, peer = tenant.vms(busy=(network, 1), peer=(network, 1))
    (monitor,) = tenant.vms(counting=(town.quarters, 1))
    ends = {"src_port_id": source.port_id, "dst_port_id": monitor.port_id}
    # They go with their port.
    contracts = tenant.client.create_flowtaps(
        ends | {"flow": f"udp; tp_dst = {6000 + n}", "replies": False}
        for n in range(501)
    )
    tenant.wait(contracts[-1])
    for n in range(3):
        source.send(*[udp(source, peer, 6000 + n)] * (n + 1))
    for n in range(3):
        tenant.assert_counts(contracts[n], "egress", packets=n + 1)


def test_counters_tell_what_became_of_each_frame(demo, tenant, town):
    bare, far = town.bare, town.rogue_far
    (monitor,) = tenant.vms(mortal=(town.quarters, 3))
    contract = demo.redirect(bare, monitor, flow="udp; tp_dst = 5000", replies=False)
    frame = udp(bare, far)
    bare.send(frame, frame, frame, tagged(frame, 7))
    far.send(udp(far, bare))
    demo.assert_counts(
        contract, "egress", packets=3, bytes=3 * len(frame), vlan_tagged=1
    )
    demo.assert_counts(contract, "ingress", packets=1, no_monitor=0)

    monitor.vm.unplug()
    demo.wait(contract, "DOWN")

    def counted_as(outcome):
        def count():
            bare.send(frame)
            stats = demo.client.flowtap_stats(contract)["egress"]
            assert {**stats, **stats["dropped"]}[outcome] > 0
            return stats["packets"]

        return eventually(count, pause=0.5)

    delivered = counted_as("no_monitor")
    demo.edit(contract, "DOWN", failure_mode="open")
    assert counted_as("bypassed") == delivered >= 3


@pytest.fixture(scope="module")
def _operator(lab):
    admin = Tenant(lab, "admin")
    (sensor,) = admin.vms(sensor=(admin.network(ipv6=False), 2, {"fixed_ips": []}))
    yield admin, sensor
    admin.close()


@pytest.fixture
def operator(_operator):
    yield _operator
    _operator[0].delete_contracts()
    _operator[1].on_tagged = None


def test_a_provider_contract_is_on_the_network_side_of_the_projects(
    demo, town, operator
):
    admin, sensor = operator
    web, far, monitor = town.web, town.far, town.local
    admin.redirect(web, sensor, flow="udp", provider=True, order=1)
    assert not list(demo.client.flowtaps(src_port_id=web.port_id))
    vlan = demo.redirect(web, monitor, flow="udp", order=999).vlan_id

    # The project's monitor neither hears before the operator's nor speaks past it.
    inward, made_up = udp(far, web), udp(web, far)
    with Trial() as trial:
        trial.send(far, inward, misses=[monitor, web])
        trial.send(monitor, tagged(made_up, vlan, FROM_VM), misses=[far])
    assert sensor.copies(inward) and sensor.copies(made_up)

    sensor.hand_back()
    monitor.hand_back()
    with Trial() as trial:
        trial.send(far, udp(far, web), [web])
        trial.send(web, udp(web, far), [far])


def test_a_channel_is_no_way_around_a_provider_contract(demo, town, operator, monitor):
    admin, sensor = operator
    bare, far = town.bare, town.rogue_far
    own = demo.redirect(bare, monitor, flow="udp")
    vlan = own.vlan_id
    watch = admin.tap(monitor, sensor, flow="udp", provider=True)
    inward, outward = udp(far, bare), udp(bare, far)
    with Trial() as trial:
        arriving, leaving = tagged(inward, vlan, TO_VM), tagged(outward, vlan, FROM_VM)
        trial.send(far, inward, [(monitor, arriving), (sensor, arriving)])
        trial.send(monitor, leaving, [(far, outward), sensor])

    admin.edit(watch, action="redirect")
    demo.wait(own, "ERROR", "cannot take tagged frames")
    with Trial() as trial:
        trial.send(far, udp(far, bare), misses=[monitor])
        trial.send(monitor, tagged(udp(bare, far), vlan, FROM_VM), misses=[far])
