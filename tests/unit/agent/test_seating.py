"""Whatever Nova does to a port and whenever, its seat settles where it must."""

import dataclasses
import random

import pytest

from flowtap import sync
from flowtap.model.contract import Action, FailureMode, Terms
from flowtap_agent.ovn import seating, view
from flowtap_agent.ovn.seating import Need, Patch, Place, Seat, Vif

HERE = sync.Node("here")


def settle(vifs, wanted, overdue=()):
    for _ in range(4):
        seats = seating.arrange(vifs, wanted, overdue)
        if all(seat == vif.seat for vif, seat in seats.items()):
            return vifs
        vifs = [dataclasses.replace(v, seat=s) for v, s in seats.items() if s != Seat()]
    raise AssertionError(f"it never settles: {vifs}")


def happen(rng, vifs, port_id, bridge):
    """What os-vif or libvirt does next."""
    vif = next((vif for vif in vifs if vif.port_id == port_id), None)
    others = [each for each in vifs if each is not vif]
    match rng.choice(["plug", "unplug", "device comes", "device goes"]):
        case "plug" if vif is None:
            vif = Vif("tap" + port_id, port_id, Seat(bridge))
        case "plug":
            seat = dataclasses.replace(vif.seat, left=False)
            vif = dataclasses.replace(vif, seat=seat, is_reserved=False)
        case "unplug" if vif and vif.seat.place is bridge:
            vif = None
        case "device comes" if vif and not vif.is_reserved:
            vif = dataclasses.replace(vif, ofport=7)
        case "unplug" | "device goes" if vif:
            vif = dataclasses.replace(vif, ofport=None)
    return others + [vif] * bool(vif)


@pytest.mark.parametrize("seed", range(20))
def test_every_history_ends_well(seed):
    rng, vifs, wanted = random.Random(seed), [], {}
    for _ in range(200):
        port_id = rng.choice("abc")
        if rng.random() < 0.3:
            wanted[port_id] = rng.choice([Need.NONE, Need.OPEN, Need.CLOSED])
        vifs = happen(
            rng, vifs, port_id, rng.choice([Place.INTEGRATION, Place.PARKING])
        )
        vifs = settle(vifs, wanted)
        slots = [vif.seat.slot for vif in vifs if vif.seat.slot]
        assert len(set(slots)) == len(slots)
        for vif in vifs:
            need, seat = wanted.get(vif.port_id, Need.NONE), vif.seat
            is_served = vif.ofport is not None and need is not Need.NONE
            assert (seat.patch is Patch.JOINED) == is_served
            if need is Need.CLOSED:
                assert seat.closed or seat.place is Place.PARKING
            elif vif.ofport is not None:
                assert not seat.closed and (
                    is_served or seat == Seat(Place.INTEGRATION)
                )
            elif need is Need.OPEN:
                assert seat.place is not Place.FRONT
        closed = {id for id, need in wanted.items() if need is Need.CLOSED}
        assert closed <= {vif.port_id for vif in vifs}
    rest = settle(vifs, {}, {vif.name for vif in vifs})
    assert all(vif.seat.place is not Place.FRONT and not vif.seat.left for vif in rest)


@pytest.mark.parametrize(
    ("seat", "is_known", "is_new"),
    [
        (Seat(Place.PARKING), True, True),
        (Seat(Place.FRONT, 1, closed=True), True, True),
        (Seat(Place.FRONT, 1, closed=True, left=True), True, False),
        (Seat(Place.FRONT, 1, closed=True, left=True), False, True),
        (Seat(Place.FRONT, 1, Patch.JOINED), False, False),
        (Seat(Place.INTEGRATION), False, False),
    ],
)
def test_for_which_ports_the_server_is_asked(seat, is_known, is_new):
    assert seating.is_new(Vif("tap", "vm", seat, 7), is_known) == is_new


def test_a_port_past_the_last_slot_stays_where_it_is():
    ids = [str(number) for number in range(seating.SLOTS + 1)]
    vifs = [Vif(id, id, Seat(Place.PARKING), 7) for id in ids]
    wanted = dict.fromkeys(ids, Need.CLOSED)
    seats = seating.arrange(vifs, wanted, ())
    assert seats[vifs[-1]] == Seat(Place.PARKING)
    assert view.bridge(seats, wanted, [], None).by_id.keys() == set(ids[:-1])


@pytest.mark.parametrize(
    ("mode", "need"), [(FailureMode.OPEN, Need.OPEN), (FailureMode.CLOSED, Need.CLOSED)]
)
def test_a_subports_need_is_its_parents(mode, need):
    contract = sync.Contract(
        "c", 1, 1, Terms(action=Action.REDIRECT, failure_mode=mode)
    )
    source = sync.Source("sub", 1, "", 1442, False, HERE, (), (), (contract,))
    source = dataclasses.replace(source, subports=(sync.Subport("sub", "parent", 7),))
    assert seating.needs([source], [], "here") == {"parent": need}
    assert seating.needs([], [source], "here") == {"parent": Need.OPEN}
    assert seating.needs([source], [], "there") == {}


def test_all_subports_of_a_full_trunk_get_numbers_of_their_own():
    subports = tuple(sync.Subport(f"s{n}", "parent", n) for n in range(1, 4095))
    source = sync.Source(
        "parent", 1, "", 1442, False, HERE, (), (), (), subports=subports
    )
    seats = {Vif("tap", "parent", ofport=7): Seat(Place.FRONT, 1, Patch.JOINED)}
    ofports = {port.ofport for port in view.bridge(seats, {}, [source], None).ports}
    assert len(ofports) == 4095 and max(ofports) < 0xFF00
