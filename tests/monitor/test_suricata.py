"""Real Suricata beside the gate: in front of it, or reading a copy."""

import pytest
from scapy.layers.inet import TCP
from scapy.layers.l2 import Ether

from tests.harness.waiting import holds, quiet
from tests.monitor import stacks, traffic
from tests.monitor.stacks import OK, OWN, PEER, RED, ask, message
from tests.monitor.test_inline import assert_returned
from tests.monitor.traffic import BOTH, IPS_RULES, NIKTO, SQLMAP

REJECT = 'reject http any any -> any any (http.uri; content:"worm"; priority:1; sid:7;)'
# Too little for any stream, and the harshest answer to each exception.
HARSH = """%YAML 1.1
---
include: /etc/suricata/suricata.yaml
exception-policy: drop-flow
app-layer.error-policy: drop-flow
stream.midstream-policy: drop-flow
stream.drop-invalid: yes
stream.reassembly.memcap: 256kb
stream.reassembly.segment-prealloc: 16
stream.reassembly.memcap-policy: drop-flow
"""


def by(agent, path="/public"):
    return message(f"GET {path}", f"User-Agent: {agent}")


def is_dropped(cloud, link, data):
    link.sendall(data)
    link.settimeout(1)
    with pytest.raises(TimeoutError):
        link.recv(1)
    return data not in cloud.peers["red"].received


@pytest.fixture
def cloud(running):
    return running.afresh()


class TestInFront:
    @pytest.fixture(scope="class")
    def running(self, tmp_path_factory):
        own = tmp_path_factory.mktemp("operator") / "own.rules"
        own.write_text(REJECT)
        with stacks.running("suricata", suricata_rules=[IPS_RULES, own]) as made:
            yield made

    @pytest.mark.parametrize("rules", [[RED], []], ids=["read", "unread"])
    def test_hits_are_alerts_and_a_drop_stops_its_request(self, cloud, rules):
        cloud.assign(red=rules)
        link = cloud.vms["red"].connect(PEER, 80)
        assert ask(link, by("curl")) and ask(link, by("sqlmap", "/public?id=1"))
        assert is_dropped(cloud, link, by("nikto"))
        client = {"src_ip": OWN, "src_port": link.getsockname()[1]}
        ends = {**client, "dst_ip": PEER, "dst_port": 80, "protocol": "tcp"}
        cloud.alert("red", rule=SQLMAP, verdict="logged", request="GET /public", **ends)
        alert = cloud.alert("red", rule=NIKTO, verdict="blocked", **ends)
        logged = cloud.daemon.records("red", "eve")
        assert alert["community_id"] in {
            r["community_id"] for r in logged if "alert" in r
        }
        assert {one["port_id"] for one in cloud.bench.neutron.alerts} == {"port-of-red"}

    @pytest.mark.parametrize("inward", [False, True])
    def test_a_reject_resets_whichever_end_asked(self, cloud, inward):
        cloud.assign(red=[RED | {"mode": "audit"}])
        client, server = (cloud.vms["red"], cloud.peers["red"])[:: -1 if inward else 1]
        link = client.connect(OWN if inward else PEER, 80)
        link.sendall(message("GET /public/worm"))
        with pytest.raises(ConnectionResetError):
            link.recv(1)
        assert server.received == b""
        cloud.alert("red", rule="signature 7", verdict="blocked", severity="high")

    def test_a_drop_holds_after_a_long_upload(self, cloud):
        link, body = cloud.vms["red"].connect(PEER, 80), b"x" * 3_000_000
        assert ask(link, message("POST /bill", f"Content-Length: {len(body)}") + body)
        assert ask(link, by("curl"))
        assert is_dropped(cloud, link, by("nikto"))

    @pytest.mark.parametrize("earlier", [0, 2])
    def test_a_drop_holds_on_the_port_of_a_denied_connection(self, cloud, earlier):
        source = OWN, 20000 + earlier
        with cloud.vms["red"].connect(PEER, 80, source) as link:
            for _ in range(earlier):
                assert ask(link, by("curl"))
            assert not ask(link, message("GET /admin"))
            quiet()
        link = cloud.vms["red"].connect(PEER, 80, source)
        assert ask(link, by("curl"))
        assert is_dropped(cloud, link, by("nikto"))

    @pytest.mark.slow
    def test_a_connection_outlives_its_restart(self, cloud):
        link, daemon = cloud.vms["red"].connect(PEER, 80), cloud.daemon
        assert ask(link, by("curl"))
        starts = daemon.status["engine_starts"]
        daemon.kill_engine()
        assert ask(link, by("curl"))
        assert daemon.status["engine_starts"] == starts + 1
        assert daemon.status["gate_starts"] == 1
        assert is_dropped(cloud, link, by("nikto"))


class TestACopy:
    @pytest.fixture(scope="class")
    def running(self, tmp_path_factory):
        own = tmp_path_factory.mktemp("operator") / "own.rules"
        own.write_text(IPS_RULES.read_text().replace("drop ", "# drop "))
        with stacks.running("suricata", suricata_rules=[own], hang_timeout=4) as made:
            yield made

    def test_it_reads_allowed_and_denied_requests(self, cloud):
        link = cloud.vms["red"].connect(PEER, 80)
        assert ask(link, by("sqlmap")) and not ask(link, by("sqlmap", "/admin"))
        for request in ("GET /public", "GET /admin"):
            cloud.alert("red", rule=SQLMAP, verdict="logged", request=request)
        cloud.alert("red", rule="request", verdict="blocked", request="GET /admin")

        def statuses():
            records = cloud.daemon.records("red", "eve")
            found = (r["http"] for r in records if r["event_type"] == "http")
            return {http["url"]: http.get("status") for http in found}

        assert holds(lambda: statuses() == {"/public": 200, "/admin": 403})

    @pytest.mark.slow
    @pytest.mark.parametrize("fault", ["pause_engine", "kill_engine"])
    def test_its_hang_or_death_stops_nothing_and_counts_as_drops(self, cloud, fault):
        daemon, reports = cloud.daemon, cloud.bench.neutron.reports
        link = cloud.vms["red"].connect(PEER, 80)
        starts, first = daemon.status["engine_starts"], len(reports)
        upload = message("POST /bill", "Content-Length: 100000") + b"x" * 100_000

        def has_lost_frames():
            getattr(daemon, fault)()
            assert ask(link, upload)
            return any(report["drops_per_second"] for report in reports[first:])

        assert holds(has_lost_frames)
        assert holds(
            lambda: daemon.status["engine_starts"] > starts and daemon.engine_pid
        )
        assert ask(link, by("curl")) and daemon.status["gate_starts"] == 1
        assert all(len(report["loaded"]) == 3 for report in reports[first + 1 :])

        def reads_again():
            with cloud.vms["red"].connect(PEER, 80) as new:
                assert ask(new, by("sqlmap"))
            return cloud.bench.neutron.alerts

        assert holds(reads_again)
        cloud.alert("red", rule=SQLMAP)


@pytest.mark.slow
def test_its_own_trouble_blocks_nothing(bench, tmp_path):
    (config := tmp_path / "harsh.yaml").write_text(HARSH)
    rules = {"suricata_rules": [IPS_RULES], "suricata_config": config}
    daemon = bench.start("suricata", "inline", BOTH, **rules)
    bad_chunk = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n"
    beyond_the_window = [Ether(f) for f in traffic.http("red", sport=40002)[:4]]
    beyond_the_window[-1][TCP].seq += 10**8
    del beyond_the_window[-1][TCP].chksum
    no_protocol = [(True, b"GET / HTTP/1.1\r\n\r\n"), (False, b"SSH-2.0-x\r\n" * 9)]
    troubles = [
        traffic.http("red", sport=40001)[3:],
        beyond_the_window,
        traffic.tcp(
            "red", [(True, bad_chunk), (False, OK), (True, by("a"))], sport=40003
        ),
        traffic.tcp("red", no_protocol * 2, sport=40004),
        # Nothing is acknowledged, so it must keep all of this.
        *(
            traffic.tcp("red", [(True, bytes(7000))], sport=port, close=False)[:-1]
            for port in range(41000, 41060)
        ),
    ]
    for frames in troubles:
        assert_returned(bench.wire, frames)
    daemon.stop()
    assert not bench.neutron.alerts


@pytest.mark.parametrize(
    "delivery", ["vlan", pytest.param("plain", marks=pytest.mark.slow)]
)
def test_a_passive_members_hits_are_logged_alerts(bench, tmp_path, delivery):
    (own := tmp_path / "own.rules").write_text(REJECT)
    tagged = delivery == "vlan"
    assignments = BOTH if tagged else [BOTH[0] | {"vlan_id": None}]
    rules = [IPS_RULES, own]
    bench.start("suricata", "passive", assignments, delivery, suricata_rules=rules)
    for port, data in enumerate((by("sqlmap"), by("nikto"), by("a", "/worm")), 40000):
        frames = traffic.tcp("red", [(True, data), (False, OK)], sport=port)
        bench.wire.send(frames if tagged else [f[:12] + f[16:] for f in frames])
    alerts = bench.neutron.alerts
    assert holds(lambda: len(alerts) == 3), alerts
    assert {alert["rule"] for alert in alerts} == {SQLMAP, NIKTO, "signature 7"}
    whose = {(one["port_id"], one.get("vlan_id"), one["verdict"]) for one in alerts}
    assert whose == {("port-of-red", assignments[0]["vlan_id"], "logged")}
