"""What filters mean, how they are written back, and how they are refused."""

import pickle
import re
from pathlib import Path

import pytest

from flowtap.model.filter import fields
from flowtap.model.flow import FlowError, parse
from flowtap.model.matching.match import expand

PAPER = "nw_src = 0.0.0.0/0; nw_proto = TCP; tp_dst = 80"
FIGURE_2 = """in_port, dl_vlan, dl_vlan_pcp, dl_src, dl_dst, dl_type, nw_src, nw_dst,
    nw_proto, nw_tos, nw_ecn, nw_ttl, tp_src, tp_dst, icmp_type, icmp_code, table,
    metadata, vlan_tci, ip_frag, arp_sha, arp_tha, ipv6_src, ipv6_dst, ipv6_label,
    nd_target, nd_sll, nd_tll, tun_id, tun_src, tun_dst, reg"""
DOCS = (Path(__file__).parents[3] / "docs/reference/flow-syntax.rst").read_text()


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        (PAPER, PAPER),
        ("\ufeffTP_DST=0x50\r\n\ttcp ,\r\nnw_src=1.2.3.4/0;\r\n", PAPER),
        (" ;\n, ", ""),
        ("ip,tcp_dst=080,nw_src=0.0.0.0/0", PAPER),
        ("tp_dst={443,\n80,81,82,443,}", "tp_dst = {80-82, 443}"),
        ("tp_dst=0x100/0xff00", "tp_dst = 256-511"),
        ("tp_dst=1-100;tp_dst=50-200", "tp_dst = 50-100"),
        ("nw_proto={tcp,udp,sctp},tp_dst=53", "tp_dst = 53"),
        ("nw_src=10.0.0.1/0.0.0.255", "nw_src = 0.0.0.1/0.0.0.255"),
        ("nw_src=0.0.0.0/0.0.0.255", "nw_src = 0.0.0.0/0.0.0.255"),
        ("tcp6", "dl_type = IPv6; nw_proto = TCP"),
        ("nw_src=FD00:0::1", "ipv6_src = fd00::1"),
        ("nw_src=::ffff:a00:1", "ipv6_src = ::ffff:10.0.0.1"),
        ("nw_dst={10.0.1.0/24,10.0.0.0/24}", "nw_dst = 10.0.0.0/23"),
        ("arp,nw_proto=1", "dl_type = ARP; arp_op = request"),
        ("arp_tpa=10.0.0.1", "dl_type = ARP; nw_dst = 10.0.0.1"),
        ("arp_op=3,dl_type=32821", "dl_type = RARP; arp_op = 3"),
        ("ip_dscp=46", "nw_tos = 184"),
        ("dl_vlan=0xffff", "dl_vlan = none"),
        ("ip_frag={first,later}", "ip_frag = yes"),
        ("tcp_flags=-ack+syn", "nw_proto = TCP; tcp_flags = +syn-ack"),
        ("tcp_flags=0x12", "nw_proto = TCP; tcp_flags = syn|ack"),
        ("icmpv6_type=128", "nw_proto = ICMPv6; icmp_type = 128"),
    ],
)
def test_canonical_text(text, canonical):
    assert str(parse(text)) == canonical
    assert parse(canonical) == parse(text)
    assert bool(parse(text)) == bool(canonical)


@pytest.mark.parametrize(
    ("text", "mirror"),
    [
        (PAPER, "nw_dst = 0.0.0.0/0; nw_proto = TCP; tp_src = 80"),
        ("icmp_type={8,128,3}", "icmp_type = {0, 3, 129}"),
        ("tcp_flags=+syn", "nw_proto = TCP"),
        ("ipv6_label=5", "dl_type = IPv6"),
        ("nw_ttl=1", "dl_type = {IPv4, IPv6}"),
        ("dl_vlan_pcp=5", "dl_vlan = 0-4095"),
        ("nd_sll=0:0:0:0:0:1", "nw_proto = ICMPv6; icmp_type = 136"),
        ("", ""),
    ],
)
def test_mirror_image(text, mirror):
    assert str(parse(text).mirrored()) == mirror


@pytest.mark.parametrize(
    ("text", "column", "words"),
    [
        ("tcp; tp_dts = 80", 6, "did you mean 'tp_dst'?"),
        ("nw_proto = tpc", 1, "did you mean 'TCP'?"),
        ("tcp_flags=+sin", 1, "did you mean 'syn'?"),
        ("src_ip=10.0.0.1", 1, "did you mean 'nw_src'?"),
        ("ipv4_dst=10.0.0.1", 1, "did you mean 'nw_dst'?"),
        ("tcp,dport=80", 5, "did you mean 'tp_dst'?"),
        ("priority=100,tcp", 1, "leave it out"),
        ("ct_state=+new", 1, "switch state"),
        ("tcp port 80", 1, "tcpdump"),
        ("tcp or udp", 1, "nw_proto = {TCP, UDP}"),
        ("nw_proto=tcp,udp", 14, "nw_proto = {TCP, UDP}"),
        ("not arp", 1, "exclude"),
        ("nw_src=*", 1, "leave the term out"),
        ("nw_src=fd00::1,fd00::2", 16, "as a set"),
        ("tp_dst=8000:8099", 1, "with a dash"),
        ("tp_dst=80|443", 1, "as a set"),
        ("tcp_flags=syn+ack", 1, "every flag a sign"),
        ("nw_src=10.1.0.0/0.0.255.255", 1, "did you mean 10.1.0.0/16?"),
        ("zzz=1", 1, "the fields are dl_vlan,"),
        ("tcp tp_dst=80", 1, "expected ';' or ',' after tcp"),
        ("tp_dst=80,443", 11, "as a set"),
        ("tp_dst", 1, "a value is missing"),
        ("tp_dst==80", 1, "one '='"),
        ("tp_dst!=80", 1, "exclude"),
        ("tp_dst={80,443; tcp", 1, "one pair of braces"),
        ("tp_dst={80,http}", 1, "in 'http', expected a number"),
        ("tp_dst={}", 1, "empty set"),
        ("tp_dst=65536", 1, "from 0 to 65535"),
        ("tp_dst=-1", 1, "from 0 to 65535"),
        ("tp_dst=90-80", 1, "backwards"),
        ("tp_dst=٨٠", 1, "U+0668 (arabic-indic digit eight)"),
        ("tcp,\u201ctp_dst=80\u201d", 5, "left double quotation mark"),
        ("tp_dst\u200b= 80", 1, "zero width space"),
        ("tp_dst=1\u20139", 1, "en dash"),
        ("tcp\0", 1, "U+0000"),
        ("nw_ttl=1/1", 1, "takes no mask"),
        ("nw_tos=46", 1, "multiple of 4"),
        ("nw_src=10.0.0.256", 1, "expected an IP address"),
        ("nw_src=10.0.0.0/33", 1, "from 0 to 32"),
        ("ipv6_src=10.0.0.1", 1, "expected an IPv6 address"),
        ("dl_src=fa:16:3e", 1, "expected a MAC address"),
        ("tp_dst=80;tp_dst=443", 11, "write a set"),
        ("tcp,udp", 5, "never match together with 'tcp'"),
        ("arp,tcp", 5, "never match together with 'arp'"),
        ("arp,nw_proto=tcp", 5, "never match together with 'arp'"),
        ("icmp,nw_ttl=1,tp_dst=80", 15, "never match together with 'icmp'"),
        ("nw_src=10.0.0.1,nw_dst=::1", 17, "together with 'nw_src=10.0.0.1'"),
        ("ipv6,nw_proto=icmp", 6, "ICMPv6"),
        ("ipv6,nw_proto=AH", 6, "extension headers"),
        ("ip_frag=later,tp_dst=80", 15, "no transport header"),
        ("dl_vlan=none,dl_vlan_pcp=1", 14, "never match"),
        ("vlan_tci=5", 1, "0x1000"),
        ("tcp_flags=+syn-syn", 1, "both set and clear"),
        ("dl_type={arp,ip},nw_proto=1", 18, "opcode"),
        ("tcp,reg3=1", 5, "switch state"),
        ("NXM_NX_REG0[]=1", 1, "switch state"),
    ],
)
def test_refusal(text, column, words):
    with pytest.raises(FlowError, match=re.escape(words)) as caught:
        parse(text)
    assert caught.value.column == column
    assert text[column - 1 :].startswith(caught.value.term)
    assert f" at column {column}: " in str(caught.value)


def test_an_error_keeps_its_place_in_a_saved_file():
    with pytest.raises(FlowError) as caught:
        parse("\ufefftcp\r\n  tp_dts = 80\r\n")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.term, error.line, error.column) == ("tp_dts = 80", 2, 3)
    assert str(error).startswith("'tp_dts = 80' at line 2, column 3: ")


def test_the_fields_are_those_of_the_paper():
    paper = set(re.findall(r"\w+", FIGURE_2))
    assert paper - fields.FIELDS.keys() == fields.SWITCH_STATE.keys()
    assert fields.FIELDS.keys() - paper == {"tcp_flags", "addr_hash", "conn_hash"}
    for name in fields.SWITCH_STATE:
        with pytest.raises(FlowError, match=r"switch state.*instead, "):
            parse(f"{name} = 1")


def test_the_limit_on_matches():
    assert len(expand(parse("ip; nw_ttl = 1-32; ip_dscp = 1-32"))) == 1024
    widest = "::1-ffff:ffff:ffff:ffff:ffff:ffff:ffff:fffe"
    holes = ",".join(f"{n}/0x5555" for n in range(0, 0x5555, 0x55))
    for text in (
        "ip; nw_ttl = 1-25; ip_dscp = 1-41",
        "dl_type = 0x600-0xffff",
        f"ipv6_src={widest};ipv6_dst={widest};tp_src=1-65534;tp_dst=1-65534;nw_ttl=1-254",
        f"tp_dst={{{holes}}};tp_dst=1-65534",
    ):
        with pytest.raises(FlowError, match="limit of 1,024 matches"):
            parse(text)


def test_the_limit_on_characters_holds_for_the_canonical_text_too():
    assert parse("tcp".rjust(4096) + "\r\n") == parse("tcp")
    with pytest.raises(FlowError, match=r"4,097 characters.*limit of 4,096"):
        parse("tcp".rjust(4097))
    terse = "tcp6,tp_dst={" + ",".join(map(str, range(10000, 11300, 2))) + "}"
    assert len(terse) < 4096
    with pytest.raises(FlowError, match=r"canonical form.*limit of 4,096"):
        parse(terse)


def test_the_docs_list_every_field_with_its_mirror_image():
    table = re.search(r"(?s)\nField +Value +In a reply\n=[= ]+\n(.*?)\n==", DOCS)[1]
    rows = [line.split() for line in table.split("\n") if line.startswith("`")]
    documented = {row[0].strip("`"): row[-1].strip("`") for row in rows}
    assert documented == {
        name: {None: "dropped", name: "kept"}.get(field.mirror, field.mirror)
        for name, field in fields.FIELDS.items()
    }
    for name in (*fields.ALIASES, *fields.SHORTHANDS, *fields.SWITCH_STATE):
        assert f"``{name}``" in DOCS


def test_the_docs_examples_have_the_matches_that_they_claim():
    examples = re.findall(r"(?m)^``([^`]+ = [^`]+)``  .+  (\d+)$", DOCS)
    assert len(examples) > 5
    assert [(t, str(len(expand(parse(t))))) for t, _ in examples] == examples


@pytest.mark.parametrize("space", "\xa0\u2009\u202f\u3000")
def test_a_pasted_space_is_a_space(space):
    typed = " tcp; tp_dst = {80, 443}; tcp_flags = +syn -ack "
    assert parse(typed.replace(" ", space)) == parse(typed)
