"""``ftc suggest`` reads what real Zeek and Suricata write about one capture."""

import json
import re
import shutil
import subprocess

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import wrpcap

from ftc.cli import main
from tests.unit.ftc import store, traffic
from tests.unit.ftc.test_suggest import SERVICES, permissions
from tests.unit.ftc.test_suggest_judged import OBSERVE, lets_pass, observations

ENGINES = {
    "zeek": [
        "zeek",
        "-b",
        "-r",
        "c.pcap",
        "base/protocols/conn",
        "base/protocols/http",
    ],
    "suricata": ["suricata", "-c", "s.yaml", "-r", "c.pcap", "-l", ".", "-S", "none"],
}
ENGINES["zeek-json"] = [*ENGINES["zeek"], "LogAscii::use_json=T"]
SURICATA = """%YAML 1.1
---
outputs:
- eve-log: {enabled: yes, filename: eve.json, types: [flow, http: {extended: yes}]}
"""


def between(client, server):
    ether = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    source, target = (store.ADDRESSES.get(end, end) for end in (client, server))
    return ether / IP(src=source, dst=target)


def conversation(client, server, sport, dport, turns):
    ends = (between(client, server), between(server, client))
    numbers = [100, 900]
    steps = [(0, "S", b""), (1, "SA", b""), (0, "A", b"")]
    steps += [(int(not from_client), "PA", data) for from_client, data in turns]
    for who, flags, data in [*steps, (0, "FA", b""), (1, "FA", b""), (0, "A", b"")]:
        ports = (dport, sport) if who else (sport, dport)
        ack = 0 if flags == "S" else numbers[1 - who]
        tcp = TCP(
            sport=ports[0], dport=ports[1], flags=flags, seq=numbers[who], ack=ack
        )
        yield ends[who] / tcp / data
        numbers[who] += len(data) + ("S" in flags or "F" in flags)


def capture():
    turns = []
    for line in (b"GET /parcels/17?full=1", b"POST /caf%C3%A9", b"GET /%2A%2A"):
        turns += [(True, line + b" HTTP/1.1\r\nHost: x\r\n\r\n"), (False, traffic.OK)]
    yield from conversation("dvd-update", "shipping", 40000, 80, turns)
    turns = [(True, b"a"), (False, b"b")]
    yield from conversation("user-update", "database", 40001, 3306, turns)
    yield between("shipping", "database") / TCP(sport=40002, dport=22, flags="S")
    yield between("shipping", "queue") / UDP(sport=40003, dport=8125) / b"x"
    yield between("shipping", "queue") / UDP(sport=68, dport=67) / b"x"
    yield between("queue", "shipping") / ICMP()


@pytest.fixture(params=ENGINES)
def engine(request):
    if not shutil.which(ENGINES[request.param][0]):
        pytest.skip(f"{request.param} is not installed")
    return request.param


@pytest.fixture
def suggest(engine, tmp_path, monkeypatch, capsys):
    """The policy for what the engine logs about some packets."""
    monkeypatch.chdir(tmp_path)

    def run(packets, services, observed=""):
        wrpcap("c.pcap", list(packets))
        files = {"s.yaml": SURICATA, "none": "", "p.dl": services}
        files |= {"f.json": json.dumps(store.cloud()), "flowtap_requests.log": observed}
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        subprocess.run(ENGINES[engine], check=True, timeout=120, capture_output=True)
        assert main(["suggest", ".", "--policy", "p.dl", "--facts", "f.json"]) == 0
        return capsys.readouterr().out

    return run


def packets_of(talks):
    for sport, (client, server, port, turns, protocol) in enumerate(talks, 40000):
        if protocol == 6:
            yield from conversation(client, server, sport, port, turns)
        elif protocol == 17:
            yield between(client, server) / UDP(sport=sport, dport=port) / b"x"
        else:
            yield between(client, server) / ICMP()


def is_logged(talk, engine):
    """Whether the engine's logs hold all that a rule for it must say."""
    if talk.port != 80:
        return talk.ip_protocol in (1, 6, 17)
    request = talk.turns[0][1].decode("latin-1")
    # Zeek's log has these decoded, so that they look like the path's structure.
    is_decoded = engine != "suricata" and re.search(
        "%(2F|3B|3F)", request.partition("?")[0]
    )
    return not (is_decoded or request.endswith(tuple(traffic.OVERRIDES)))


@pytest.mark.parametrize("seed", range(4))
def test_a_suggested_policy_never_blocks_its_traffic(engine, suggest, seed):
    talks = [talk for talk in traffic.talks(seed) if is_logged(talk, engine)]
    text = suggest(packets_of(talks), OBSERVE, observations(talks) if seed % 2 else "")
    assert lets_pass(text, talks) > 5


def test_spaces_and_backslashes_are_read_as_they_were_sent(suggest):
    get = b"GET /a%5Cb%20 HTTP/1.1\r\nHost: x\r\n\r\n"
    talk = traffic.Talk(
        "dvd-update", "shipping", 80, [(True, get), (False, traffic.OK)]
    )
    assert "as GET /a\\b  with encoded_slash" in suggest(packets_of([talk]), SERVICES)


@pytest.mark.parametrize(
    "turns",
    [
        [(True, traffic.TLS), (False, traffic.TLS)],
        [(True, b"STATS\0\1\2\3" * 9), (False, b"\0\1" * 40)],
        [(True, traffic.OFFER), (False, traffic.SWITCH)],
    ],
)
def test_a_port_that_speaks_more_than_http_goes_unread(suggest, turns):
    get = [(True, b"GET /a HTTP/1.1\r\nHost: x\r\n\r\n"), (False, traffic.OK)]
    ends = "dvd-update", "shipping"
    # A connection without data, such as a health check, proves nothing.
    places = (80, get), (80, turns), (8080, get), (8080, [])
    talks = [traffic.Talk(*ends, *place) for place in places]
    assert permissions(suggest(packets_of(talks), SERVICES)) == {
        (*ends, "tcp", 80),
        (*ends, "http", 8080),
        (*ends, "GET /a"),
    }


def test_each_engines_logs_give_the_same_policy(suggest):
    text = suggest(capture(), SERVICES)
    assert permissions(text) == {
        ("dvd-update", "shipping", "http", 80),
        ("dvd-update", "shipping", "GET /parcels/{id}"),
        ("dvd-update", "shipping", "POST /caf\xe9"),
        ("dvd-update", "shipping", "GET /{id}"),
        ("user-update", "database", "tcp", 3306),
        ("shipping", "queue", "udp", 8125),
        ("queue", "shipping", "icmp", "*"),
    }
    assert "seen once, as GET /**\n" in text
    assert '#   "shipping" to "database": tcp/22\n' in text
