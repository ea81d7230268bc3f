"""Whose a record is, as tags change hands between polls."""

import pytest

from flowtap.monitor.logs.tenures import Clue, Owner, Tenures

RED, BLUE = [Owner("red", "red-port")], [Owner("blue", "blue-port")]


def holds(project, vlan=5, port=None):
    return {
        "vlan_id": vlan,
        "port_id": f"{port or project}-port",
        "project_id": project,
        "mac_address": f"{port or project}-mac",
        "ip_addresses": ["10.0.0.1"],
    }


def history(*polls, now):
    """Each is (time, assignments), with an unchanged answer a second before."""
    tenures = Tenures((), 0)
    for at, assignments in polls:
        tenures = tenures.unchanged(at - 1).changed(assignments, at, at + 0.1)
    return tenures.unchanged(now)


def at(first, last=None, mac=None, vlan=5, **more):
    macs = [f"{mac}-mac", "peer"] if mac else []
    return Clue(vlan, first, last or first, macs=macs, addresses=["10.0.0.1"], **more)


HANDED_OVER = history((100, [holds("red")]), (200, [holds("blue")]), now=1000)
RESTED = history((100, [holds("red")]), (200, []), (500, [holds("blue")]), now=1000)


@pytest.mark.parametrize(
    "tenures, clue, owners",
    [
        (HANDED_OVER, at(150), RED),
        (HANDED_OVER, at(198.9), RED),
        (HANDED_OVER, at(201), BLUE),
        (HANDED_OVER, at(201, mac="red"), BLUE),
        (HANDED_OVER, at(199.5), []),
        (HANDED_OVER, at(199.5, mac="red"), RED),
        (HANDED_OVER, at(199.5, mac="blue"), BLUE),
        (HANDED_OVER, at(150, 250, mac="red"), []),
        (HANDED_OVER, at(250, vague=3600), []),
        (HANDED_OVER, at(50), []),
        (HANDED_OVER, at(150, port_id="blue-port"), []),
        (RESTED, at(230), RED),
        (RESTED, at(150, 400), RED),
        (RESTED, at(400), []),
        (RESTED, at(400, vague=3600), RED),
        (RESTED, at(497), BLUE),
    ],
)
def test_a_record_goes_to_the_holder_of_its_time(tenures, clue, owners):
    assert tenures.owners(clue) == owners


def test_a_record_newer_than_the_last_poll_waits_unless_it_names_the_port():
    assert RESTED.owners(at(1001)) is None
    assert RESTED.owners(at(1001, mac="green")) is None
    assert RESTED.owners(at(9999, mac="blue")) == BLUE
    assert RESTED.owners(at(9999, port_id="blue-port")) == BLUE


def test_an_unknown_tag_waits_until_a_later_poll_does_not_know_it_either():
    assert RESTED.owners(at(999, vlan=6)) is None
    assert RESTED.unchanged(1010).owners(at(999, vlan=6)) == []


def test_a_holder_may_have_come_and_gone_during_an_outage():
    tenures = history((100, [holds("red")]), now=200).changed([holds("blue")], 900, 901)
    owners = [
        tenures.owners(at(500, mac=mac)) for mac in ("red", "green", "blue", None)
    ]
    assert owners == [RED, [], BLUE, []]


def test_a_providers_inspection_does_not_reach_a_project_whose_contract_has_ended():
    own, provider = holds("red"), holds("cloud", port="red")
    tenures = history((100, [own]), (200, [provider]), now=1000)
    assert tenures.owners(at(210, mac="red")) == [Owner("cloud", "red-port")]


def test_a_record_without_a_tag_has_the_port_of_its_sender():
    second = {**holds("red", None, "second"), "ip_addresses": ["fd00:0::2"]}
    tenures = history((100, [holds("red", None), second]), now=200)
    clue = Clue(None, 150, 150, addresses=["fd00::2", "10.0.0.1"])
    assert tenures.owners(clue) == [Owner("red", "second-port")]
