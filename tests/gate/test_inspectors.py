"""A chain of inspectors reads each payload before it goes on."""

import gzip
import json
import random
import socket
import struct
import subprocess
import sys

import pytest

from tests.gate import policy
from tests.gate.rig import SINK, running
from tests.gate.servers import Forbidden, ask, chunked, is_refused, request, response
from tests.harness.waiting import holds

FORM = "Content-Type: application/x-www-form-urlencoded"
JSON = "Content-Type: application/json"
INJECTION = "1' UNION SELECT password FROM users --"
ANYTHING = [("*", "/**")]


@pytest.fixture(scope="module")
def shared_gate(tmp_path_factory):
    home = tmp_path_factory.mktemp("gate")
    (home / "patterns").write_text("# Cards\n\nvisa \\b4\\d{3}(-\\d{4}){3}\n")
    specs = ["waf", f"patterns {home}/patterns"]
    specs += [f"{n}=tests.gate.inspectors:Words {n}" for n in ("red", "green")]
    specs.append("light=tests.gate.inspectors:LightWords light")
    options = [f"--inspector={spec}" for spec in specs]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", ":".join(sys.path))
        yield from running(home, *options, "--stall-seconds=4")


def inspect(gate, *names, tags=(11,), **more):
    rules = policy.web("in", ANYTHING, inspectors=list(names), **more)
    gate.assign(dict.fromkeys(tags, rules))
    gate.forget_alerts()


def post(tenant, body, *headers, path="/ok"):
    with tenant.connect() as client:
        return ask(client, request("POST", path, body, *headers))


def test_the_waf_passes_honest_requests(gate, red):
    inspect(gate, "waf")
    order = json.dumps({"title": "It's a Wonderful Life", "count": 2}).encode()
    with red.connect() as client:
        for message in (
            request("GET", "/items?page=2", None, "User-Agent: shop", "Accept: */*"),
            request("DELETE", "/items/1"),
            request("POST", "/orders", order, JSON),
            chunked("/orders", [order[:9], order[9:]], JSON),
        ):
            ask(client, message)
    assert gate.alerts() == []


ATTACK = json.dumps({"id": INJECTION}).encode()
ATTACKS = {
    "query": request("GET", "/items?id=" + INJECTION.replace(" ", "+")),
    "header": request("GET", "/", None, "User-Agent: () { :; }; /bin/id"),
    "form": request("POST", "/", b"a=<script>alert(1)</script>", FORM),
    "JSON": request("POST", "/", ATTACK, JSON),
    "gzip": request("POST", "/", gzip.compress(ATTACK), JSON, "Content-Encoding: gzip"),
    "unfinished": chunked("/", [ATTACK], JSON)[:-5],
}


@pytest.mark.parametrize("message", ATTACKS.values(), ids=ATTACKS)
def test_the_waf_blocks_an_attack(gate, red, message):
    inspect(gate, "waf")
    with red.connect() as client, pytest.raises(Forbidden, match="waf: rule 9"):
        ask(client, message)
    assert red.web.requests == []
    gate.alert("the inspector waf", rule="inspector", verdict="blocked")


def test_a_pattern_is_found_across_segments_and_in_answers(gate, red):
    inspect(gate, "patterns")
    message = request("POST", "/ok", b"card 4111-1111-1111-1111")
    with red.connect(SINK) as client:
        client.sendall(message[:-5])
        port = client.getsockname()[1]
        assert holds(lambda: red.sink.received[port] == message[:-5])
        assert is_refused(client, message[-5:])
    assert red.sink.received[port] == message[:-5]
    with red.connect() as client:
        packed = gzip.compress(b"card 4111-1111-1111-1111")
        assert is_refused(
            client, request("POST", "/", packed, "Content-Encoding: gzip")
        )
    gate.alert("the server sent the pattern visa")


@pytest.mark.parametrize(
    "chain", [("red", "light", "green"), ("green", "red", "light"), ("light", "red")]
)
def test_the_first_objection_in_the_chain_counts(gate, red, chain):
    inspect(gate, *chain)
    body = random.Random(0).randbytes(2 << 20).hex().encode()
    assert post(red, body) == body
    with pytest.raises(Forbidden, match=f"{chain[0]}: saw"):
        post(red, b"red light green")
    with pytest.raises(Forbidden, match=f"{chain[-1]}: saw"):
        post(red, chain[-1].encode())


def test_what_comes_before_a_reset_is_delivered(gate, red):
    inspect(gate, "red")
    post(red, b"so that it has started")
    message = request("POST", "/", b"slow")
    with red.connect(SINK) as client:
        port = client.getsockname()[1]
        client.sendall(message)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    assert holds(lambda: red.sink.ends.get(port)) == "reset"
    assert red.sink.received[port] == message


def test_an_inspector_that_is_taken_out_has_not_failed(gate, red):
    inspect(gate, "red")
    with red.connect() as client:
        client.sendall(request("POST", "/", b"hang"))
        inspect(gate)
        assert response(client) == b"hang"


def test_an_audit_only_reports(gate, red):
    inspect(gate, "red", mode="audit")
    assert post(red, b"red") == b"red"
    gate.alert("saw red", verdict="logged")


@pytest.mark.parametrize("fault", [b"hang", b"die"])
def test_a_failure_follows_the_mode_and_spares_other_projects(gate, red, blue, fault):
    inspect(gate, "red", tags=(11, 21))
    with red.connect() as stuck, blue.connect() as other:
        stuck.sendall(request("POST", "/", fault))
        assert ask(other, request("POST", "/", b"a")) == b"a"
        assert fault == b"die" or not gate.log("flowtap_alerts")
        assert is_refused(stuck)
        assert ask(other, request("POST", "/", b"b")) == b"b"
    gate.alert("red has failed", verdict="blocked", vlan=11)
    assert red.web.requests == []

    def is_back():
        with red.connect() as client:
            client.sendall(request("POST", "/", b"red"))
            return b"saw red" in client.recv(9999)

    assert holds(is_back)
    inspect(gate, "red", fails_open=True)
    assert post(red, fault) == fault
    gate.alert("red has failed", verdict="logged")


def test_a_process_can_only_read_and_answer(gate, red):
    inspect(gate, "green")
    with pytest.raises(Forbidden, match=r"escapes: \[.?.nothing.?.\]"):
        post(red, b"escape")


def test_an_open_connection_cannot_skip_a_new_inspector(gate, red):
    inspect(gate)
    with red.connect() as client:
        ask(client, request("GET", "/"))
        inspect(gate, "light")
        assert is_refused(client, request("POST", "/", b"light"))


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("virus", "NAME=MODULE:CLASS"),
        ("a=nowhere:Nothing", "cannot load the inspector a"),
        ("waf /nowhere.conf", "there is no /nowhere.conf"),
        ("patterns {}-late", "take the anchor off its end"),
        ("patterns {}", "the pattern odd is not valid"),
    ],
)
def test_a_mistake_stops_the_gate(gate, tmp_path, spec, cause):
    (tmp_path / "patterns").write_text("good a\nodd (a\n")
    (tmp_path / "patterns-late").write_text("card \\d{4}\\b\n")
    option = "--inspector=" + spec.format(tmp_path / "patterns")
    argv = [sys.executable, "-m", "flowtap.monitor.gate", "--interface=eth1", option]
    argv = [*gate.network.member.enter, *argv, "--no-zeek", "--directory", tmp_path]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=60)
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
