"""What is read from the engines' records, and what is kept when there is too much."""

import random

import pytest

from flowtap.model.link import Ends, Tally, expendable
from flowtap.monitor.daemon import links
from flowtap.monitor.daemon.registrar import Rejected
from flowtap.monitor.engines import connections

WEB, DB = "10.0.0.1", "10.0.0.2"
SOURCE, OTHER = (5, "port", "red"), (6, "other-port", "blue")
# All older than the noise, and seen only once.
REAL = {
    Ends(WEB, DB, "tcp", 3306): Tally(1, 0, 0, True),
    Ends(WEB, "10.0.0.3", "tcp", 80): Tally(1, 0, 0, True),
    Ends("10.0.0.4", WEB, "tcp", 22): Tally(1, 0, 0, True),
    Ends(WEB, "10.0.0.5", "udp", 514): Tally(1, 0, 0, False),
}


def address(number):
    return f"172.16.{number // 256}.{number % 256}"


def forged(number):
    chance = random.Random(number)
    return Ends(address(chance.randrange(2**16)), WEB, "tcp", chance.randrange(2**16))


NOISE = {
    "scan": lambda n: (Ends(WEB, DB, "tcp", 4000 + n), False),
    "scan of a host that takes all": lambda n: (Ends(WEB, "10.9.9.9", "tcp", n), True),
    "sweep": lambda n: (Ends(WEB, address(n), "tcp", 80), False),
    "answered sweep": lambda n: (Ends(WEB, address(n), "tcp", 443), True),
    "the public": lambda n: (Ends(address(n), WEB, "tcp", 443), True),
    "forged": lambda n: (forged(n), False),
}


def noise(kind, count):
    for number in range(count):
        ends, answered = NOISE[kind](number)
        yield ends, Tally(1, 10 + number, 10 + number, answered)


def at(source, some):
    return [(source, ends, *tally) for ends, tally in some]


def sent(held, assigned=(SOURCE, OTHER)):
    posts = []
    held.send(posts.extend, assigned)
    return posts


@pytest.mark.parametrize("kind", NOISE)
def test_noise_pushes_out_only_its_own_oldest(kind):
    loud = dict(noise(kind, 300))
    assert expendable(REAL | loud, 20) == list(loud)[:-16]


def test_within_a_crowd_the_repeated_and_the_open_stay():
    loud = dict(noise("the public", 50))
    regular, pooled = list(loud)[:2]
    loud |= {regular: Tally(2, 0, 1, True), pooled: Tally(0, 0, 1, True)}
    assert loud.keys() - expendable(loud, 2) == {regular, pooled}
    assert not expendable(loud, 50)


def test_a_scan_grows_neither_the_memory_nor_the_report(monkeypatch):
    monkeypatch.setattr(links, "MOST", 1000)
    held = links.Links()
    held.add(each for source in (SOURCE, OTHER) for each in at(source, REAL.items()))
    for link in noise("scan", 10_000):
        held.add(at(SOURCE, [link]))
        assert len(held) < 2000
    posts = sent(held)
    assert len(posts) == links.MOST_FOR_A_PORT + len(REAL)
    found = {(p["port_id"], Ends(*map(p.get, Ends._fields))) for p in posts}
    assert found >= {(port, ends) for port in ("port", "other-port") for ends in REAL}
    assert not sent(held)


def test_links_wait_out_an_outage_and_go_on_folding():
    held, ends = links.Links(), Ends(WEB, DB, "tcp", 80)

    def away(_):
        raise OSError

    held.add([(SOURCE, ends, 1, 5, 6, True)])
    with pytest.raises(OSError):
        held.send(away, [SOURCE])
    held.add([(SOURCE, ends, 2, 7, 9, False)])
    tally = {"count": 3, "first_seen": 5, "last_seen": 9, "answered": True}
    assert sent(held) == [{"vlan_id": 5, "port_id": "port", **ends._asdict(), **tally}]


def test_a_refused_batch_is_not_sent_for_ever():
    def refuse(_):
        raise Rejected

    held = links.Links()
    held.add(at(SOURCE, REAL.items()))
    held.send(refuse, [SOURCE])
    assert not sent(held)


def test_a_tags_next_holder_gets_nothing_of_the_last():
    held = links.Links()
    held.add(at((5, "port", "provider"), REAL.items()))
    assert not sent(held, [SOURCE])


@pytest.mark.parametrize(
    ("history", "ports", "expected"),
    [
        ("ShADadFf", (40000, 80), (WEB, 80, True)),
        ("SADF", (40000, 80), (WEB, 80, True)),  # Only the client's half.
        ("Sr", (40000, 80), (WEB, 80, False)),
        ("Ar", (40000, 80), (WEB, 80, False)),
        ("Sh", (700, 40000), (WEB, 40000, True)),
        ("Da", (5672, 40000), (DB, 5672, True)),  # Taken over, and the server spoke.
    ],
)
def test_zeeks_history_tells_the_server_and_its_answer(history, ports, expected):
    record = {"id.orig_h": WEB, "id.resp_h": DB, "proto": "tcp", "history": history}
    record["id.orig_p"], record["id.resp_p"] = ports
    ends, answered, _ = connections.of_zeek("conn", record)
    assert (ends[0], ends[3], answered) == expected
    assert connections.of_zeek("http", record) is None
