"""Projects with the same addresses share an engine, and none of their records."""

import base64
import datetime
import hashlib
import json
import re
import socket
import ssl
import struct

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from scapy.layers.inet import IP, TCP, UDP, fragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrFragment, fragment6
from scapy.layers.l2 import GRE
from scapy.layers.vxlan import VXLAN

from tests.harness.daemon import assignment
from tests.harness.waiting import eventually, holds
from tests.monitor import traffic
from tests.monitor.traffic import BOTH, CLIENT, SERVER, TAGS, head, tcp

OTHER = {"red": "blue", "blue": "red"}
SCRIPTS = [
    *("protocols/conn/known-hosts", "protocols/conn/known-services"),
    *("protocols/ssl/known-certs", "protocols/http/software"),
    *("frameworks/software/version-changes", "frameworks/files/hash-all-files"),
]
NOTICES = """
redef enum Notice::Type += { Seen };
redef Software::interesting_version_changes += { "agent" };
event http_request(c: connection, m: string, uri: string, u: string, v: string)
    { NOTICE([$note=Seen, $conn=c, $msg=uri, $identifier=cat(c$id$orig_h)]); }
"""
COUNTS = """
@load protocols/http/detect-sql-injection
@load-sigs ./own.sig
redef HTTP::sqli_requests_threshold = 3;
redef Signatures::actions += { ["union"] = Signatures::SIG_COUNT_PER_RESP };
redef Signatures::count_thresholds = { 3 };
event Input::end_of_data(name: string, source: string)
    { if ( file_size(source) > 50 ) mkdir(@DIR + "/has-holders"); }
"""
SIGNATURE = 'signature union {\n ip-proto == tcp\n payload /.*union/\n event "Union"\n}'
RULE = 'alert http any any -> any any (msg:"Seen"; http.method; content:"GET"; sid:1;)'
projects = pytest.mark.parametrize("project", TAGS)


def community_id(sport, dport):
    ends = socket.inet_aton(CLIENT) + socket.inet_aton(SERVER)
    flow = b"\0\0" + ends + struct.pack("!BxHH", 6, sport, dport)
    return "1:" + base64.b64encode(hashlib.sha1(flow).digest()).decode()


def handshake(directory):
    """The turns of a real TLS 1.2 handshake, which shows its certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=shop")
    times = [datetime.datetime(year, 1, 1) for year in (2020, 2040)]
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *times)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (directory / "pem").write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(directory / "pem")
    server.maximum_version = ssl.TLSVersion.TLSv1_2
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.check_hostname, client.verify_mode = False, ssl.CERT_NONE
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = [
        (True, client.wrap_bio(down, up), up),
        (False, server.wrap_bio(up, down, server_side=True), down),
    ]
    turns = []
    for outward, end, sent in ends * 2:
        try:
            end.do_handshake()
        except ssl.SSLWantReadError:
            assert sent.pending
        turns.append((outward, data := sent.read()))
        sent.write(data)
    return turns


def day_of(project, tls):
    version = {"red": 1, "blue": 2}[project]
    agent = f"User-Agent: agent/{version}.0\r\n"
    page = traffic.get(f"/{project}", f"page of {project}".encode(), asked=agent)
    part = traffic.get(
        "/large",
        project[0].encode() * 10,
        "206 Partial Content",
        answered=f"Content-Range: bytes {version * 10 - 10}-{version * 10 - 1}/20\r\n",
    )
    ftp = [
        (False, b"220 hello\r\n"),
        (True, f"USER {project}\r\n".encode()),
        (False, b"230 ok\r\n"),
        (True, b"PASV\r\n"),
        (False, b"227 Entering Passive Mode (10,0,0,2,156,64)\r\n"),
        (True, f"RETR {project}.txt\r\n".encode()),
        (False, b"150 ok\r\n"),
    ]
    name = f"{project[0] * 40}.{project[0] * 40}.example"
    v6 = IPv6(src="fd00::1", dst="fd00::2") / IPv6ExtHdrFragment(id=9)
    pieces = [
        *fragment(traffic.query(f"four.{name}", 40001), 48),
        *fragment6(traffic.query(f"six.{name}", 40002, v6), 100),
    ]
    # A frame that bears the other project's tag, inside two kinds of tunnel.
    inner = head(OTHER[project]) / traffic.query(f"forged.by.{project}", 40003)
    outer = IP(src=CLIENT, dst=SERVER)
    tunnels = [outer / GRE(proto=0x6558), outer / UDP(dport=4789) / VXLAN(flags=8)]
    return [
        *tcp(project, page),
        *tcp(project, page, sport=40004),
        *tcp(project, part, sport=40005),
        *tcp(project, tls, sport=40006, dport=443),
        *tcp(project, ftp, sport=40007, dport=21, close=False),
        *tcp(project, [(False, project.encode() * 400)], sport=40008, dport=40000),
        head(project) / outer / TCP(sport=40009, flags="SFU"),
        *traffic.dhcp(project),
        *(head(project) / piece for piece in pieces),
        *(head(project) / tunnel / inner for tunnel in tunnels),
        *tcp(project, traffic.get("/last"), sport=40010, close=False),
    ]


def run_day(bench, directory, engine, log, **options):
    daemon = bench.start(engine, "passive", BOTH, **options)
    tls = handshake(directory)
    bench.wire.send(traffic.http("red", "/unassigned", tag=77))
    bench.wire.send(traffic.interleaved(lambda project: day_of(project, tls)))
    bench.wire.send([traffic.probe(TAGS["red"])])

    def arrived():
        assert all("/last" in str(daemon.records(project, log)) for project in TAGS)

    eventually(arrived)
    eventually(lambda: _assert_in("/unassigned", daemon.records(None, log)))
    daemon.stop()
    return daemon


def _assert_in(text, records):
    assert text in json.dumps(records)


def everything(daemon, project):
    files = (daemon.log_directory / "projects" / project).iterdir()
    return {path.stem: daemon.records(project, path.stem) for path in files}


def assert_only_its_own(daemon, project):
    logs = everything(daemon, project)
    for foreign in (OTHER[project], OTHER[project][0] * 10, "unassigned", "forged"):
        assert not re.findall(rf".{{0,80}}\b{foreign}.{{0,80}}", json.dumps(logs))
    for record in (record for records in logs.values() for record in records):
        assert record["port_id"] == f"port-of-{project}"
        assert record["vlan"] in (TAGS[project], [TAGS[project]])
        # Zeek gives none to a protocol without ports.
        if record.get("proto") != "unknown_transport":
            assert record["community_id"].startswith("1:"), record


@pytest.mark.zeek
class TestZeek:
    @pytest.fixture(scope="class")
    @classmethod
    def daemon(cls, bench, tmp_path_factory):
        directory = tmp_path_factory.mktemp("zeek")
        (directory / "own.zeek").write_text(NOTICES)
        scripts = [*SCRIPTS, directory / "own.zeek"]
        return run_day(bench, directory, "zeek", "http", zeek_scripts=scripts)

    @projects
    def test_a_project_gets_nothing_of_the_other(self, daemon, project):
        assert_only_its_own(daemon, project)

    @projects
    def test_every_connection_is_logged_even_those_open_at_the_end(
        self, daemon, project
    ):
        ports = {r["id.orig_p"] for r in daemon.records(project, "conn")}
        assert ports >= {68, 40000, 40001, 40002, *range(40004, 40011)}
        (first,) = (
            r for r in daemon.records(project, "http") if r["id.orig_p"] == 40000
        )
        assert first["uri"] == f"/{project}"
        assert first["community_id"] == community_id(40000, 80)

    @projects
    def test_what_zeek_logs_once_is_logged_once_for_each(self, daemon, project):
        logs = everything(daemon, project)
        assert sorted(r["host"] for r in logs["known_hosts"]) == [CLIENT, SERVER]
        assert [r["port_num"] for r in logs["known_services"]].count(80) == 1
        assert [r["subject"] for r in logs["known_certs"]] == ["CN=shop"]
        assert [r["community_id"] for r in logs["x509"]] == [community_id(40006, 443)]
        assert [r["name"] for r in logs["software"]] == ["agent"]
        assert [r["msg"] for r in logs["notice"]] == [f"/{project}"]
        assert 40009 in {r["id.orig_p"] for r in logs["weird"]}

    @projects
    def test_what_zeek_joins_is_joined_within_a_project(self, daemon, project):
        logs = everything(daemon, project)
        assert [(r["host_name"], len(r["uids"])) for r in logs["dhcp"]] == [
            (project, 1)
        ]
        name = f"{project[0] * 40}.{project[0] * 40}.example"
        assert sorted(r["query"] for r in logs["dns"]) == [
            f"four.{name}",
            f"six.{name}",
        ]
        files = {r["id.orig_p"]: r for r in logs["files"]}
        assert (
            files[40000]["md5"]
            == hashlib.md5(f"page of {project}".encode()).hexdigest()
        )
        assert files[40005]["seen_bytes"] <= 10
        assert files[40005]["fuid"] not in str(daemon.records(OTHER[project], "files"))
        (fetched,) = (r for r in logs["ftp"] if r["command"] == "RETR")
        assert fetched["fuid"] == files[40008]["fuid"]

    def test_the_operator_gets_only_what_is_nobodys(self, daemon):
        assert [r["uri"] for r in daemon.records(None, "http")] == ["/unassigned"]
        for log in ("conn", "files", "software", "x509", "dhcp", "known_hosts"):
            assert {r.get("vlan") for r in daemon.records(None, log)} <= {77}, log


@pytest.mark.zeek
def test_zeek_counts_for_each_project_across_its_ports(bench, tmp_path):
    (tmp_path / "own.sig").write_text(SIGNATURE)
    (tmp_path / "own.zeek").write_text(COUNTS)
    second = assignment(7, "red") | {"port_id": "second-port-of-red"}
    scripts = [tmp_path / "own.zeek"]
    daemon = bench.start("zeek", "passive", [*BOTH, second], zeek_scripts=scripts)
    assert holds((tmp_path / "has-holders").exists)
    tries = [("red", 5), ("blue", 6), ("blue", 6), ("red", 7), ("red", 5)]
    for number, (project, tag) in enumerate(tries):
        path = "/?id=1'+union+select+2"
        bench.wire.send(traffic.http(project, path, tag=tag, sport=40000 + number))
    eventually(lambda: _assert_in("40004", daemon.records("red", "http")))
    daemon.stop()
    notes = {
        project: sorted(r["note"] for r in daemon.records(project, "notice"))
        for project in ("red", "blue", None)
    }
    assert notes == {
        "red": [
            *("HTTP::SQL_Injection_Attacker", "HTTP::SQL_Injection_Victim"),
            "Signatures::Count_Signature",
        ],
        "blue": [],
        None: [],
    }
    assert {r["community_id"] for r in daemon.records("red", "notice")} <= {
        community_id(40000 + number, 80) for number in (0, 3, 4)
    }


class TestSuricata:
    @pytest.fixture(scope="class")
    @classmethod
    def daemon(cls, bench, tmp_path_factory):
        directory = tmp_path_factory.mktemp("suricata")
        (directory / "own.rules").write_text(RULE)
        rules = [directory / "own.rules"]
        return run_day(bench, directory, "suricata", "eve", suricata_rules=rules)

    @projects
    def test_a_project_gets_nothing_of_the_other(self, daemon, project):
        assert_only_its_own(daemon, project)

    @projects
    def test_a_project_gets_all_its_own(self, daemon, project):
        records = daemon.records(project, "eve")
        kinds = {"alert", "http", "fileinfo", "tls", "dns", "dhcp", "ftp", "flow"}
        assert {record["event_type"] for record in records} >= kinds
        flows = {r.get("src_port"): r for r in records if r["event_type"] == "flow"}
        assert set(flows) >= {68, 40000, 40001, 40002, *range(40004, 40011)}
        assert flows[40000]["community_id"] == community_id(40000, 80)

    def test_what_a_tunnel_says_of_its_tag_is_not_believed(self, daemon):
        _assert_in("forged.by.red", daemon.records(None, "eve"))
