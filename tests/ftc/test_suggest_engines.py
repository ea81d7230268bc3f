"""``ftc suggest`` reads what real Zeek and Suricata write about one capture."""

import json
import shutil
import subprocess

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import wrpcap

from ftc.cli import main
from tests.unit.ftc import store
from tests.unit.ftc.test_suggest import SERVICES, permissions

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
    return ether / IP(src=store.ADDRESSES[client], dst=store.ADDRESSES[server])


def conversation(client, server, sport, dport, turns):
    ends = (between(client, server), between(server, client))
    numbers = [100, 900]
    steps = [(0, "S", b""), (1, "SA", b""), (0, "A", b"")]
    steps += [(n % 2, "PA", data) for n, data in enumerate(turns)]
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
        turns += [line + b" HTTP/1.1\r\nHost: x\r\n\r\n"]
        turns += [b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"]
    yield from conversation("dvd-update", "shipping", 40000, 80, turns)
    yield from conversation("user-update", "database", 40001, 3306, [b"a", b"b"])
    yield between("shipping", "database") / TCP(sport=40002, dport=22, flags="S")
    yield between("shipping", "queue") / UDP(sport=40003, dport=8125) / b"x"
    yield between("shipping", "queue") / UDP(sport=68, dport=67) / b"x"
    yield between("queue", "shipping") / ICMP()


@pytest.mark.parametrize("engine", ENGINES)
def test_each_engines_logs_give_the_same_policy(engine, tmp_path, monkeypatch, capsys):
    if not shutil.which(ENGINES[engine][0]):
        pytest.skip(f"{engine} is not installed")
    monkeypatch.chdir(tmp_path)
    wrpcap("c.pcap", list(capture()))
    files = {"s.yaml": SURICATA, "none": "", "p.dl": SERVICES}
    for name, text in {**files, "f.json": json.dumps(store.cloud())}.items():
        (tmp_path / name).write_text(text)
    subprocess.run(ENGINES[engine], check=True, timeout=120, capture_output=True)

    assert main(["suggest", ".", "--policy", "p.dl", "--facts", "f.json"]) == 0
    text = capsys.readouterr().out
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
