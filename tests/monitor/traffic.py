"""Frames as a member gets them. Every project's have the same addresses and ports."""

import itertools
from pathlib import Path

from scapy.layers.dhcp import BOOTP, DHCP
from scapy.layers.dns import DNS, DNSQR
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Dot1Q, Ether

from flowtap.model.monitor import PROBE_SOURCE, PROBE_TYPE
from tests.harness.court import request
from tests.harness.daemon import assignment, mac_of

CLIENT, SERVER, PEER_MAC = "10.0.0.1", "10.0.0.2", "fa:16:3e:00:00:02"
TAGS = {"red": 5, "blue": 6}
BOTH = [assignment(tag, project) for project, tag in TAGS.items()]
# It makes Zeek work long on a frame, so that a modest rate overloads it.
# By the clock, so that it is as slow in an optimised Zeek.
SLOW_SCRIPT = """
event new_packet(c: connection, p: pkt_hdr)
    { local until = current_time() + 300usec; while ( current_time() < until ) { } }
"""
NOTHING_ALLOWED = {"version": 1, "service": "shop"}
IPS_RULES = Path(__file__).with_name("ips.rules")
SQLMAP, NIKTO = "signature 1000002: sqlmap UA", "signature 1000003: nikto UA"


def only_pages(*directions, port=80):
    """Rules that allow GET and POST, and no other method."""
    ways = [{"direction": direction, "port": port} for direction in directions]
    return NOTHING_ALLOWED | {
        "connections": [way | {"protocol": "tcp"} for way in ways],
        "speaks": [way | {"protocol": "http"} for way in ways],
        "requests": [
            request("http", method, "/**", direction)
            for method in ("GET", "POST")
            for direction in directions
        ],
    }


def head(project, outward=True, tag=None):
    macs = (mac_of(project), PEER_MAC)[:: 1 if outward else -1]
    vlan = Dot1Q(vlan=tag or TAGS[project], prio=0 if outward else 1)
    return Ether(src=macs[0], dst=macs[1]) / vlan


def segments(turns, sport=40000, dport=80, close=True):
    """(outward, packet) for a TCP connection; a turn is (outward, data)."""
    steps = [(True, "S", b""), (False, "SA", b""), (True, "A", b"")]
    for outward, data in turns:
        steps += [
            (outward, "PA", data[i : i + 1400]) for i in range(0, len(data), 1400)
        ]
        steps.append((not outward, "A", b""))
    if close:
        steps += [(True, "FA", b""), (False, "FA", b""), (True, "A", b"")]
    seq = {True: 1000, False: 5000}
    for outward, flags, data in steps:
        (src, sp), (dst, dp) = ((CLIENT, sport), (SERVER, dport))[
            :: 1 if outward else -1
        ]
        ack = seq[not outward] if "A" in flags else 0
        tcp = TCP(sport=sp, dport=dp, flags=flags, seq=seq[outward], ack=ack)
        yield outward, IP(src=src, dst=dst) / tcp / data
        seq[outward] += len(data) + (flags in ("S", "SA", "FA"))


def tcp(project, turns, tag=None, **options):
    return [
        bytes(head(project, outward, tag) / packet)
        for outward, packet in segments(turns, **options)
    ]


def get(path, body=b"ok", status="200 OK", asked="", answered=""):
    question = f"GET {path} HTTP/1.1\r\nHost: shop\r\n{asked}\r\n"
    response = f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n{answered}\r\n"
    return [(True, question.encode()), (False, response.encode() + body)]


def http(project, path=None, **options):
    return tcp(project, get(path or f"/{project}"), **options)


def query(name, sport=40000, ip=None):
    question = DNS(id=7, qd=DNSQR(qname=name))
    return (ip or IP(src=CLIENT, dst=SERVER)) / UDP(sport=sport, dport=53) / question


def dhcp(project):
    options = [("message-type", "request"), ("hostname", project), "end"]
    udp = IP(src="0.0.0.0", dst="255.255.255.255") / UDP(sport=68, dport=67)
    return [head(project) / udp / BOOTP(xid=42) / DHCP(options=options)]


def probe(tag=4000):
    tagged = Dot1Q(vlan=tag, prio=1, type=PROBE_TYPE)
    return bytes(Ether(src=PROBE_SOURCE, dst=PEER_MAC) / tagged / (b"probe" * 10))


def interleaved(make):
    """Each project's frames in turn, so that the engine has both open at once."""
    columns = itertools.zip_longest(*(make(project) for project in TAGS))
    return [frame for row in columns for frame in row if frame is not None]
