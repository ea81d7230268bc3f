"""Notices and signatures are alerts of their project, and alike at both ends."""

import struct

import pytest
from scapy.layers.inet import ICMP, IP
from scapy.layers.l2 import Dot1Q, Ether

from tests.harness.daemon import assignment
from tests.harness.waiting import holds
from tests.monitor import traffic
from tests.monitor.test_inline import assert_returned
from tests.monitor.traffic import BOTH, CLIENT, IPS_RULES, PEER_MAC, SERVER, SQLMAP

MODES = ["passive", "inline"]
SERVERS_TAG = 7
# Red's server is watched too, so red's connections come under two tags.
ASSIGNED = [
    *BOTH,
    assignment(SERVERS_TAG, "red")
    | {"port_id": "server-of-red", "mac_address": PEER_MAC, "ip_addresses": [SERVER]},
]
SCRIPT = """
@load protocols/ssh/detect-bruteforcing
redef SSH::password_guesses_limit = 3;
redef enum Notice::Type += { Leak, Ping, Started };
redef Notice::alarmed_types += { Leak };
event zeek_init() &priority=-2000
    { NOTICE([$note=Started, $src=10.0.0.1]); }
event http_reply(c: connection, version: string, code: count, reason: string)
    { NOTICE([$note=Leak, $conn=c, $src=c$id$resp_h, $msg=reason, $sub=c$uid,
              $identifier=cat(c$id$resp_h)]); }
event icmp_echo_request(c: connection, i: icmp_info, id: count, seq: count, p: string)
    { NOTICE([$note=Ping, $conn=c]); }
"""
LEAK = 'alert http any any -> any any (http.stat_msg; content:"red"; sid:9;)'
# What the server folds the reports of two ends by.
FOLDED = ("rule", "verdict", "protocol", "src_ip", "dst_ip", "dst_port", "request")


def at_both_ends(frames):
    for frame in map(Ether, map(bytes, frames)):
        yield bytes(frame)
        frame[Dot1Q].vlan = SERVERS_TAG
        frame[Dot1Q].prio ^= 1
        yield bytes(frame)


def page(project, **options):
    turns = traffic.get("/a?b", status=f"200 {project}", **options)
    return traffic.tcp(project, turns)


def failed_login(project, sport):
    """Zeek tells a failure by the sizes of the encrypted packets."""

    def packet(number, body=b""):
        return struct.pack("!IBB", len(body) + 6, 4, number) + body + bytes(4)

    def text(data):
        return struct.pack("!I", len(data)) + data

    names = [b"curve25519-sha256", b"ssh-ed25519", *[b"none"] * 8]
    offer = packet(20, bytes(16) + b"".join(map(text, names)) + bytes(5))
    key = text(text(b"ssh-ed25519") + text(bytes(32)))
    exchanges = [
        [b"SSH-2.0-OpenSSH_9.2\r\n"] * 2,
        [offer] * 2,
        [packet(30, text(bytes(32))), packet(31, key + text(bytes(32)) + key)],
        [packet(21)] * 2,
        *([b"x" * size] * 2 for size in (44, 52, 52)),
    ]
    turns = [
        turn for pair in exchanges for turn in zip((True, False), pair, strict=True)
    ]
    return traffic.tcp(project, turns, sport=sport, dport=22)


def run(bench, engine, mode, frames, count, **options):
    """All alerts, as each port's values by which the server folds."""
    daemon = bench.start(engine, mode, ASSIGNED, **options)
    if mode == "inline":
        assert_returned(bench.wire, frames)
    else:
        bench.wire.send(frames)
    alerts = bench.neutron.alerts
    assert holds(lambda: len(alerts) >= count, 60), alerts
    daemon.stop()
    by_port = {}
    for alert in alerts:
        by_port.setdefault(alert["port_id"], set()).add(tuple(map(alert.get, FOLDED)))
    return daemon, by_port


@pytest.mark.zeek
@pytest.mark.parametrize("mode", MODES)
def test_notices(bench, tmp_path, mode):
    (script := tmp_path / "own.zeek").write_text(SCRIPT)
    ping = traffic.head("red") / IP(src=CLIENT, dst=SERVER) / ICMP()
    # Together the projects pass the limit twice, but red alone stays below it.
    logins = [("red", 1), ("blue", 1), ("red", 2), ("blue", 2), ("blue", 3)]
    frames = [
        *at_both_ends([*page("red"), ping]),
        *page("blue"),
        *(frame for name, n in logins for frame in failed_login(name, 41000 + n)),
    ]
    daemon, by_port = run(bench, "zeek", mode, frames, 6, zeek_scripts=[script])

    leak = ("notice Leak", "logged", "tcp", CLIENT, SERVER, 80, None)
    pinged = ("notice Ping", "logged", "icmp", CLIENT, SERVER, None, None)
    guessing = ("notice SSH::Password_Guessing", "logged", None, CLIENT, *[None] * 3)
    assert by_port == {
        "port-of-red": {leak, pinged},
        "server-of-red": {leak, pinged},
        "port-of-blue": {leak, guessing},
    }
    for alert in bench.neutron.alerts:
        is_leak = alert["rule"] == leak[0]
        assert alert["severity"] == ("high" if is_leak else "medium")
        if is_leak:
            project = alert["port_id"].rpartition("-")[2]
            assert alert["detail"].startswith(f"{project} C")
            (logged,) = {r["community_id"] for r in daemon.records(project, "http")}
            assert (alert["src_port"], alert["community_id"]) == (40000, logged)
    rules = [record["rule"] for record in daemon.records("blue", "flowtap_alerts")]
    assert rules == [leak[0], guessing[0]]
    assert [record["note"] for record in daemon.records(None, "notice")] == ["Started"]


@pytest.mark.zeek
def test_a_notice_without_tags_finds_its_port(bench, tmp_path):
    (script := tmp_path / "own.zeek").write_text(SCRIPT)
    untagged = [each | {"vlan_id": None} for each in (ASSIGNED[0], ASSIGNED[2])]
    bench.start("zeek", "passive", untagged, "plain", zeek_scripts=[script])
    for sport in (41001, 41002, 41003):
        bench.wire.send(f[:12] + f[16:] for f in failed_login("red", sport))
    (alert,) = holds(lambda: [a for a in bench.neutron.alerts if "SSH" in a["rule"]])
    assert (alert["port_id"], alert["src_ip"]) == ("port-of-red", CLIENT)


@pytest.mark.parametrize(
    "mode", ["passive", pytest.param("inline", marks=pytest.mark.slow)]
)
def test_signatures(bench, tmp_path, mode):
    (own := tmp_path / "own.rules").write_text(LEAK)
    agent = {"asked": "User-Agent: sqlmap\r\n"}
    frames = [*at_both_ends(page("red", **agent)), *page("blue", **agent)]
    _, by_port = run(
        bench, "suricata", mode, frames, 5, suricata_rules=[IPS_RULES, own]
    )
    asked, answered = (
        (rule, "logged", "tcp", CLIENT, SERVER, 80, "GET /a")
        for rule in (SQLMAP, "signature 9")
    )
    assert by_port == {
        "port-of-red": {asked, answered},
        "server-of-red": {asked, answered},
        "port-of-blue": {asked},
    }
