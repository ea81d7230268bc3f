"""A denial between h2's client and server ends its own stream, where that is safe."""

import random

import h2.config
import h2.connection
import pytest
from h2 import events
from h2.settings import SettingCodes

from flowtap.monitor.gate.protocols.http2 import floods
from tests.harness.court import RENT, Court, document, integrity, request
from tests.harness.http2 import JSON, SETTINGS, data, head, headers

ITEMS = request("http", "*", "/items/{id}")
BILL = request("http", "POST", "/bill", kind="bill")
RULES = document([RENT, BILL, ITEMS], [integrity("bill", "json:user")])


class Ends:
    def __init__(self, table=4096):
        self.court = Court(RULES)
        self.connection = self.court.connect("out", "http")
        self.client = h2.connection.H2Connection()
        self.server = h2.connection.H2Connection(h2.config.H2Configuration(False))
        self.heard = {self.client: [], self.server: []}
        self.alerts, self.farewell = [], None
        for end in self.heard:
            end.initiate_connection()
            end.update_settings({SettingCodes.HEADER_TABLE_SIZE: table})
        self.settle()

    def ask(self, line, *more, ends=True):
        stream = self.client.get_next_available_stream_id()
        self.client.send_headers(stream, head(line, *more), ends)
        return stream

    def carry(self, sender, piece):
        receiver = self.server if sender is self.client else self.client
        verdict = self.connection.stream(sender is self.client, piece, self.court.now)
        self.alerts += verdict.alerts
        self.farewell = verdict.farewell
        if verdict.allowed:
            self.hear(receiver, verdict.edit.onward if verdict.edit else piece)
            self.hear(self.client, verdict.edit.back if verdict.edit else b"")

    def hear(self, end, piece):
        for event in end.receive_data(piece):
            self.heard[end].append(event)
            if isinstance(event, events.DataReceived):
                end.acknowledge_received_data(len(event.data), event.stream_id)

    def settle(self):
        for end in (self.client, self.server) * 3:
            if piece := end.data_to_send():
                self.carry(end, piece)

    def of(self, end, kind):
        return {e.stream_id: e for e in self.heard[end] if isinstance(e, kind)}

    def statuses(self):
        answers = self.of(self.client, events.ResponseReceived)
        return {n: int(dict(e.headers)[b":status"]) for n, e in answers.items()}


@pytest.mark.parametrize("seed", range(30))
def test_the_server_gets_the_allowed_requests_whole_and_no_other(seed):
    chance = random.Random(seed)
    ends = Ends(chance.choice([0, 100, 4096, 4096]))
    client, server, sent, wanted = ends.client, ends.server, {}, {}
    for _ in range(12):
        for _ in range(chance.randint(1, 4)):
            path = chance.choice(["/items/1", "/items/2", "/admin"])
            more = [(f"x-{chance.randrange(4)}", "v" * chance.choice([1, 900, 17000]))]
            body = chance.randbytes(chance.choice([0, 5, 6000]))
            stream = ends.ask(f"PUT {path}", *more, ends=not body)
            if body:
                client.send_data(stream, body, True, chance.choice([None, 7]))
            wanted[stream] = 403 if path == "/admin" else 200
            if path != "/admin":
                sent[stream] = head(f"PUT {path}", *more), body
        waiting = {end: end.data_to_send() for end in (client, server)}
        while senders := [end for end, rest in waiting.items() if rest]:
            end = chance.choice(senders)
            # Headers can be cut out only if they come whole, or after a first denial.
            size = chance.choice([1, 10, 3000]) if ends.alerts else 1 << 20
            ends.carry(end, waiting[end][:size])
            waiting[end] = waiting[end][size:]
        for stream in ends.of(server, events.StreamEnded):
            if stream in server.streams and not server.streams[stream].closed:
                server.send_headers(stream, [(":status", "200"), ("x-a", "b")])
                server.send_data(stream, b"done", True)
    ends.settle()
    assert ends.statuses() == wanted
    assert len(ends.alerts) == len(wanted) - len(sent)
    got = {
        stream: (
            [(name.decode(), value.decode()) for name, value in event.headers],
            b"".join(
                e.data
                for e in ends.heard[server]
                if isinstance(e, events.DataReceived) and e.stream_id == stream
            ),
        )
        for stream, event in ends.of(server, events.RequestReceived).items()
    }
    assert got == sent


def test_a_denied_upload_is_stopped_and_its_window_given_back():
    ends = Ends()
    before = ends.client.outbound_flow_control_window
    stream = ends.ask("PUT /admin", ends=False)
    ends.carry(ends.client, ends.client.data_to_send() + data(stream, bytes(99), False))
    ends.settle()
    told = dict(ends.of(ends.client, events.ResponseReceived)[stream].headers)
    assert b"no rule allows PUT /admin" in told[b"flowtap-alert"]
    assert ends.of(ends.client, events.StreamReset)[stream].error_code == 0
    assert ends.client.outbound_flow_control_window == before + 99


def test_a_body_that_comes_with_its_headers_is_cut_out_too():
    ends = Ends()
    bill, item = ends.ask("POST /bill", *JSON, ends=False), ends.ask("GET /items/1")
    ends.client.send_data(bill, b'{"user": "mallory"}', True)
    ends.settle()
    assert ends.statuses() == {bill: 403}
    assert list(ends.of(ends.server, events.RequestReceived)) == [item]


def test_answers_under_way_outlast_a_denial_that_comes_too_late_for_that():
    ends = Ends()
    item, bill = ends.ask("GET /items/1"), ends.ask("POST /bill", *JSON, ends=False)
    ends.settle()
    answer = headers(item, b"\x88", ends=False) + data(item, b"one", ends=False)
    ends.carry(ends.server, answer[:-1])
    ends.carry(ends.client, data(bill, {"user": "mallory"}))
    farewell = ends.farewell
    assert farewell.feed(b"") == b""  # It would land within a frame.
    ends.hear(ends.client, farewell.feed(answer[-1:]))
    assert ends.statuses() == {item: 200, bill: 403}
    assert ends.heard[ends.client][-1].last_stream_id == bill
    assert not farewell.is_over()
    assert farewell.feed(data(item, b"two")) == data(item, b"two")
    assert farewell.is_over()


def test_a_flood_of_denied_requests_ends_the_connection():
    ends = Ends()
    while not ends.farewell:
        ends.ask("GET /admin")
        ends.settle()
    assert len(ends.alerts) == floods.RESETS + 1


def test_a_connection_with_a_cut_is_never_left_unread():
    ends = Ends()
    ends.ask("GET /admin")
    ends.settle()
    ends.court.load({**RULES, "speaks": [], "requests": [], "integrity": []})
    assert not ends.connection.stream(True, SETTINGS, ends.court.now).allowed
