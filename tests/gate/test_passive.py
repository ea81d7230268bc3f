"""The Zeek package alone, on capture files."""

import json
import shutil
import struct
import subprocess

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Dot1Q, Ether
from scapy.utils import wrpcap

from flowtap.model.rules.connections import DHCP_PORTS
from flowtap.monitor.zeek import SCRIPTS
from tests.gate.servers import request

pytestmark = pytest.mark.zeek

LINK = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / Dot1Q(vlan=7)
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
RULES = """\
# The shop's own.
rule\tclient\tserver\tservice\tmethod\tpath
watch\t-\t10.0.0.0/24\t-\t-\t-
connect\t10.0.0.1\t10.0.0.3\t3306/tcp\t-\t-
connect\t10.0.0.0/30\t-\t5672/tcp\t-\t-
http\t10.0.0.1\t10.0.0.2\t5000/tcp\tGET\t/users/{user}
http\t10.0.0.1\t10.0.0.2\t5000/tcp\t-\t/static/**
"""


def conversation(server, port, *turns, client="10.0.0.1", cut=1400):
    """The turns are the client's and the server's, alternately."""
    ends, seqs = [(client, 40_000), (server, port)], [100, 900]

    def frame(side, flags, data=b""):
        (src, sport), (dst, dport) = ends[side], ends[1 - side]
        numbers = {"seq": seqs[side], "ack": seqs[1 - side]}
        seqs[side] += len(data) + ("S" in flags)
        tcp = TCP(sport=sport, dport=dport, flags=flags, **numbers)
        return LINK / IP(src=src, dst=dst) / tcp / data

    frames = [frame(0, "S"), frame(1, "SA"), frame(0, "A")]
    for number, turn in enumerate(turns):
        size = 1400 if number % 2 else cut
        for at in range(0, len(turn), size):
            frames.append(frame(number % 2, "A", turn[at : at + size]))
    return frames


def sql(number, payload):
    return len(payload).to_bytes(3, "little") + bytes([number]) + payload


def amqp(kind, payload):
    return struct.pack("!BHI", kind, 1, len(payload)) + payload + b"\xce"


def method(class_id, method_id, *names):
    strings = b"".join(bytes([len(name)]) + name for name in names)
    return amqp(1, struct.pack("!HHH", class_id, method_id, 0) + strings + b"\0")


def traffic():
    client, server = DHCP_PORTS[4]
    paths = ["/users/bob?x=1", "/static/a/b", "/users/bob/cards", "/static/%2e%2e/x"]
    asked = [*(request("GET", path) for path in paths), request("DELETE", "/users/bob")]
    return [
        *conversation("10.0.0.2", 5000, *(m for one in asked for m in (one, OK))),
        *conversation(
            *("10.0.0.3", 3306, b"", sql(0, b"\x0a10.11\0" + bytes(50))),
            *(sql(1, b"\x00\x02" + bytes(40)), sql(2, bytes(7))),
            *(sql(0, b"\x03SELECT 1"), sql(1, bytes(7))),
            *(sql(0, b"\x16DELETE FROM t WHERE id = ?"), sql(1, b"\0\x09" + bytes(10))),
            sql(0, b"\x17\x09\0\0\0" + bytes(6)),
            cut=5,
        ),
        *conversation(
            "10.0.0.4",
            5672,
            b"AMQP\0\0\x09\x01"
            + method(60, 40, b"", b"returns")
            + amqp(3, method(50, 40, b"decoy") * 900)
            + method(60, 40, b"events", b"dvd.rented")
            + method(60, 20, b"returns", b"tag"),
        ),
        *conversation("10.0.0.3", 3306, client="10.0.0.66"),
        *conversation("10.9.9.9", 22),
        LINK / IP(src="10.0.0.66", dst="10.0.0.3") / UDP(sport=5, dport=99),
        LINK / IP(src="10.0.0.1", dst="10.0.0.254") / UDP(sport=client, dport=server),
        LINK / IP(src="10.0.0.66", dst="10.0.0.3") / UDP(sport=5, dport=server),
    ]


def run_zeek(directory, rules, *scripts, frames=()):
    if rules is not None:
        (directory / "rules.tsv").write_bytes(rules.encode())
    wrpcap(str(directory / "in.pcap"), [Ether(bytes(f)) for f in frames], linktype=1)
    settings = ["LogAscii::use_json=T", "FlowTap::rules_file=rules.tsv"]
    argv = ["zeek", "-b", "-r", "in.pcap", *scripts, *settings]
    return subprocess.run(
        argv, cwd=directory, capture_output=True, text=True, timeout=60
    )


def read(directory, name):
    lines = (directory / f"{name}.log").read_text().splitlines()
    return [json.loads(line) for line in lines]


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("passive")
    (directory / "own.zeek").write_text("""
        event connection_established(c: connection)
            { if ( c$id$resp_p == 22/tcp ) FlowTap::drop(c, "no SSH"); }""")
    # As an editor on Windows saves it.
    rules = RULES.replace("\n", "\r\n")
    ran = run_zeek(directory, rules, SCRIPTS, "own.zeek", frames=traffic())
    assert (ran.returncode, "error" in ran.stderr) == (0, False), ran.stderr
    return directory


def test_requests_of_all_three_protocols_are_logged(logs):
    seen = [
        (record["protocol"], record["action"], record["target"])
        for record in read(logs, "flowtap_operations")
    ]
    assert seen[0] == ("http", "GET", "/users/bob")
    assert seen[5:] == [
        ("mysql", "query", "SELECT 1"),
        ("mysql", "prepare", "DELETE FROM t WHERE id = ?"),
        ("mysql", "execute", "DELETE FROM t WHERE id = ?"),
        ("amqp", "publish", "returns"),
        ("amqp", "publish", "events"),
        ("amqp", "consume", "returns"),
    ]


def test_what_the_rules_forbid_raises_a_notice(logs):
    notices = [(n["note"].split("::")[1], n["msg"]) for n in read(logs, "notice")]
    connect = "no rule allows 10.0.0.66 to connect to 10.0.0.3, "
    assert notices == [
        ("Forbidden_Request", "no rule allows GET /users/bob/cards"),
        ("Forbidden_Request", "no rule allows GET /static/%2e%2e/x"),
        ("Forbidden_Request", "no rule allows DELETE /users/bob"),
        ("Forbidden_Connection", connect + "3306/tcp"),
        ("Would_Drop", "no SSH"),
        ("Forbidden_Connection", connect + "99/udp"),
        ("Forbidden_Connection", connect + "67/udp"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (None, "rules.tsv"),
        ("", "rules.tsv"),
        (RULES.replace("watch", "wach"), "wach is none of"),
        (RULES.replace("10.0.0.3", "db"), "db is not an address"),
        (RULES.replace("3306/tcp", "3306"), "3306 is not like"),
        (RULES.replace("\t", " "), "rules.tsv"),
    ],
)
def test_a_bad_file_of_rules_stops_zeek_with_the_cause(tmp_path, rules, message):
    ran = run_zeek(tmp_path, rules, SCRIPTS)
    assert ran.returncode != 0
    assert message in ran.stderr


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("zkg"), reason="zkg is not on PATH")
def test_zkg_installs_it(tmp_path):
    source = shutil.copytree(SCRIPTS.parent, tmp_path / "flowtap")
    config = tmp_path / "config"
    config.write_text(
        "[sources]\n[paths]\n"
        + "".join(f"{n}_dir = {tmp_path / n}\n" for n in ("state", "script", "plugin"))
    )
    git = "git -c user.name=test -c user.email=test@example.org"
    install = f"git init -q && git add . && {git} commit -qm package"
    install += f" && zkg --configfile {config} install --force {source}"
    subprocess.run(install, shell=True, cwd=source, check=True)
    ran = run_zeek(tmp_path, RULES, tmp_path / "script/packages", frames=traffic())
    assert ran.returncode == 0, ran.stderr
    assert len(read(tmp_path, "notice")) == 5
