"""Matches are what os-ken can send and Open vSwitch accepts."""

import ipaddress
import shutil
import subprocess

import pytest
from os_ken.ofproto import ofproto_protocol, ofproto_v1_3, ofproto_v1_3_parser

from flowtap.model.contract import Direction, Terms
from flowtap.model.flow import FlowError, parse
from flowtap.model.matching.match import WIDTHS, expand
from flowtap.model.matching.selection import select
from tests.unit.model.reference import ITEMS

HASHES = {"addr_hash", "conn_hash"}


@pytest.fixture(scope="module")
def all_matches():
    found = set()
    for prefix in ("", "arp,", "ip_frag=yes,", "ip_frag=not_later,"):
        for name, items in ITEMS.items():
            for item, _ in items[-4:]:
                try:
                    text = str(parse(f"{prefix}{name}={item}"))
                except FlowError:
                    continue
                selection = select(Terms(text, (text,)), Direction.EGRESS)
                found |= selection.take | selection.leave
    return sorted(found)


def flow_mod(match):
    def spelled(name, number):
        if WIDTHS[name] == 48:
            return number.to_bytes(6).hex(":")
        family = {32: ipaddress.IPv4Address, 128: ipaddress.IPv6Address}
        return str(family[WIDTHS[name]](number)) if WIDTHS[name] in family else number

    fields = {
        name: spelled(name, value)
        if mask == 2 ** WIDTHS[name] - 1
        else (spelled(name, value), spelled(name, mask))
        for name, value, mask in match
        if name not in HASHES
    }
    # OVS wants prerequisites first, but os-ken would put NXM's fields before them.
    order = {"eth_type": 0, "ip_proto": 1, "icmpv6_type": 2}
    ordered = sorted(fields.items(), key=lambda field: order.get(field[0], 3))
    assert dict(ofproto_v1_3_parser.OFPMatch(**fields).items()) == fields
    message = ofproto_v1_3_parser.OFPFlowMod(
        ofproto_protocol.ProtocolDesc(ofproto_v1_3.OFP_VERSION),
        match=ofproto_v1_3_parser.OFPMatch(_ordered_fields=ordered),
    )
    message.serialize()
    return bytes(message.buf), fields


def test_the_empty_filter_is_one_empty_match():
    assert expand(parse("")) == ((),)


def test_prerequisites_are_included():
    assert expand(parse("nw_src=10.0.0.0/8,tcp,tp_dst=80")) == (
        (
            ("eth_type", 0x0800, 0xFFFF),
            ("ip_proto", 6, 0xFF),
            ("ipv4_src", 0x0A000000, 0xFF000000),
            ("tcp_dst", 80, 0xFFFF),
        ),
    )


def test_every_match_survives_os_ken(all_matches):
    assert {name for match in all_matches for name, _, _ in match} == WIDTHS.keys()
    for match in all_matches:
        assert list(match) == sorted(match)
        assert all(v & m == v and 0 < m < 2 ** WIDTHS[n] for n, v, m in match)
        wire, fields = flow_mod(match)
        offset = ofproto_v1_3.OFP_FLOW_MOD_SIZE - ofproto_v1_3.OFP_MATCH_SIZE
        assert dict(ofproto_v1_3_parser.OFPMatch.parser(wire, offset).items()) == fields


@pytest.mark.skipif(not shutil.which("ovs-ofctl"), reason="needs ovs-ofctl")
def test_open_vswitch_decodes_every_match(all_matches, tmp_path):
    without_prerequisite = (("tcp_dst", 80, 0xFFFF),)
    messages = tmp_path / "messages"
    messages.write_bytes(
        b"".join(flow_mod(m)[0] for m in [*all_matches, without_prerequisite])
    )
    printed = subprocess.run(
        ["ovs-ofctl", "ofp-parse", messages], capture_output=True, text=True, check=True
    ).stdout
    errors = [line for line in printed.splitlines() if "error" in line]
    assert len(errors) == 1 and "BAD_PREREQ" in errors[0]
    assert printed.count(" ADD ") == len(all_matches)
