"""Placement, admission, rotation and totals."""

import itertools

import pytest

from flowtap.model import limits
from flowtap.model.contract import Terms
from flowtap.server import drivers, errors
from flowtap.server.contracts.totals import Amount, growth
from flowtap.server.core import admission
from flowtap.server.core.rotation import free_numbers
from flowtap.server.core.watch import Contract
from flowtap.server.core.world import Binding, place


@pytest.mark.parametrize(
    ("bindings", "host", "standby"),
    [
        ([], None, ()),
        ([Binding("", vif_type="unbound")], None, ()),
        ([Binding("a", vif_type="vhostuser")], "a", ()),
        ([Binding("a", vif_type="unbound", migrating_to="b")], "a", ("b",)),
        ([Binding("a", vif_type="binding_failed")], None, ("a",)),
        ([Binding("b", active=False), Binding("a", migrating_to="b")], "a", ("b",)),
        ([Binding("b", active=False)], None, ("b",)),
    ],
)
def test_where_a_port_is(bindings, host, standby):
    assert place("network:router_interface", bindings, drivers.obstacle) == (
        host,
        standby,
        "",
    )


@pytest.mark.parametrize(
    ("owner", "binding", "words"),
    [
        ("", Binding("", vnic_type="macvtap"), "macvtap"),
        ("network:router_gateway", Binding("a", mechanism="ovn"), "OVN"),
        ("", Binding("a", vif_type="tap"), "VIF type tap"),
        ("network:router_interface_distributed", Binding(""), "distributed"),
        ("network:ha_router_replicated_interface", Binding("a"), "highly available"),
    ],
)
def test_a_port_that_cannot_be_served_is_nowhere(owner, binding, words):
    host, standby, obstacle = place(owner, [binding], drivers.obstacle)
    assert (host, standby) == (None, ())
    assert words in obstacle


@pytest.mark.parametrize(
    ("into", "out_of"), list(itertools.product([False, True], repeat=2))
)
def test_only_a_projects_destination_may_be_watched_by_the_provider(into, out_of):
    """Whichever of the contracts into and out of the port comes second."""
    first = Contract("1", 1, "port", Terms(provider=into))
    second = Contract("2", 2, "b", Terms(provider=out_of))
    for arguments in [
        ("port", second, set(), {("port", into)}),
        ("a", first, {("port", out_of)}, set()),
    ]:
        if (into, out_of) == (False, True):
            admission.check_roles(*arguments)
        else:
            with pytest.raises(errors.FlowTapConflict, match="Port port is"):
                admission.check_roles(*arguments)


@pytest.mark.parametrize(
    ("matches", "most", "words"),
    [(1, limits.SOURCE_CONTRACTS, "1000 contracts"), (1024, 16, "16384 matches")],
)
def test_a_limit_can_be_reached_but_not_passed(matches, most, words):
    contract = Contract("1", 1, "dst", Terms(), matches=matches)
    admission.check_siblings("src", [contract] * most)
    with pytest.raises(errors.FlowTapLimitExceeded, match=words):
        admission.check_siblings("src", [contract] * (most + 1))


def test_a_freed_number_comes_back_last():
    pool, busy, last, given = range(1, 6), {2}, 0, []
    for _ in range(9):
        last = next(free_numbers(pool, last, lambda window: busy))
        given.append(last)
    assert given == [1, 3, 4, 5, 1, 3, 4, 5, 1]


def test_a_lap_covers_the_pool_once():
    pool = range(1, 4095)
    lap = free_numbers(pool, 3000, lambda window: {n for n in window if n % 2})
    assert list(lap) == [*range(3002, 4095, 2), *range(2, 3001, 2)]


def test_either_count_falling_means_a_new_counter():
    assert growth(Amount(5, 500), Amount(7, 600)) == (2, 100)
    assert growth(Amount(5, 500), Amount(7, 420)) == (7, 420)
    assert growth(Amount(5, 500), Amount(1, 1500)) == (1, 1500)
