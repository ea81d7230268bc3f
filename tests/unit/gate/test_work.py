"""No single call or change of rules makes much work."""

import gzip
import json
import random

import pytest

from flowtap.monitor.gate import assignments
from flowtap.monitor.gate.judge import MAX_BODY
from flowtap.monitor.gate.protocols.budget import Budget, Meter
from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.http.body import Body
from flowtap.monitor.gate.protocols.http.headers import Headers
from tests.harness.court import RENT, Court, document, integrity, message, request, why


@pytest.mark.parametrize("noise", [0, 200_000])
def test_a_bomb_is_given_up_early(noise):
    headers = Headers([b"Content-Encoding", b"gzip"], is_http_1_0=False)
    body = Body(headers, False, Meter(Budget()))
    with pytest.raises(Unreadable, match="bomb"):
        body.add(gzip.compress(random.Random(0).randbytes(noise) + bytes(8 << 20)))
    assert body._inflated < noise + 2 * MAX_BODY


def test_one_call_is_bounded_and_the_number_of_calls_is_not():
    bill = request("http", "POST", "/bill", kind="bill")
    court = Court(document([RENT, bill], [integrity("bill", "json:user")]))
    body = gzip.compress(b'{"user": "a"}' + b" " * 1_000_000)
    data = message("POST /rent", body, [("Content-Encoding", "gzip")])
    assert court.drip(court.connect("in", "http"), data * 10, len(data)).allowed
    cause = why(court.connect("in", "http").stream(True, data * 10, court.now))
    assert cause.startswith("limit: the requests that were sent together")


def test_ports_are_read_a_few_at_a_time_and_keep_their_rules(monkeypatch, tmp_path):
    monkeypatch.setattr(assignments, "ITEMS", 20)
    path = tmp_path / "assignments.json"
    file = assignments.AssignmentsFile(path)

    def turns(digest, *names, **more):
        entries = [
            {"vlan_id": tag, "port_id": name, "project_id": "p", "digest": digest}
            | {"rules": [document(resolvers=["10.0.0.9"] * 15 * (tag == 1), **more)]}
            for tag, name in enumerate(names, 1)
        ]
        path.write_text(json.dumps({"assignments": entries}))
        return [
            {one.port_id: one.digest for one in found.values()}
            for found in iter(file.changed, None)
        ]

    assert turns("1", "a", "b") == [{"b": "1"}, {"a": "1", "b": "1"}]
    assert turns("22", "a", "b") == [{"a": "1", "b": "22"}, {"a": "22", "b": "22"}]
    assert turns("333", "c", "b") == [{"b": "333"}, {"b": "333", "c": "333"}]
    monkeypatch.undo()
    assert turns("4444", "c", "d", mode="wrong") == [{"c": "333"}]
