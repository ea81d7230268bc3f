"""The gate finds ``_method`` wherever real Rack or Laravel obeys it."""

import http.client
import random
import shutil

import pytest

from tests.harness import backends
from tests.harness.overrides import HONEST, OVERRIDING, objection

RACK = """
require "rack"
require "webrick"
app = Rack::MethodOverride.new(->(env) { [200, {}, [env["REQUEST_METHOD"]]] })
Rack::Handler::WEBrick.run(app, Host: "127.0.0.1", Port: ARGV[0], AccessLog: [])
"""
LARAVEL = """<?php
require "Illuminate/Http/autoload.php";
echo Illuminate\\Http\\Request::capture()->method();
"""
NOISE = [
    *(bytes([byte]) for byte in b"\0\r\n \t\\\"';:=[]{},._-*%"),
    *(b"\r\n", b"\r\n\r\n", b"--XyZ", b"--XyZ\r\n", b"--XyZ--", b"\\u005f", b"name="),
]


@pytest.fixture(scope="module")
def obeys(tmp_path_factory):
    """Gives whether either of them takes a POST for a DELETE."""
    for program in ("ruby", "php"):
        if not shutil.which(program):
            pytest.fail(f"{program} is missing; see: tox -e bindep -- clients")
    home = tmp_path_factory.mktemp("frameworks")
    (home / "index.php").write_text(LARAVEL)
    rack, laravel = backends.free_port(), backends.free_port()
    php = ["php", "-S", f"{backends.LOOPBACK}:{laravel}", home / "index.php"]

    def method(port, media, body, coding="identity"):
        link = http.client.HTTPConnection(backends.LOOPBACK, port, timeout=60)
        headers = {"Content-Type": media, "Content-Encoding": coding}
        link.request("POST", "/orders/7", body, headers | {"Connection": "close"})
        with link.getresponse() as response:
            return response.read()

    with (
        backends.serving(["ruby", "-e", RACK, str(rack)], home / "log", rack),
        backends.serving(php, home / "log", laravel),
    ):
        yield lambda *sent: any(method(p, *sent) == b"DELETE" for p in (laravel, rack))


@pytest.mark.parametrize("name", OVERRIDING)
def test_a_framework_obeys_it_and_the_gate_objects(obeys, name):
    assert obeys(*OVERRIDING[name])
    assert "method_override" in str(objection(*OVERRIDING[name]))


@pytest.mark.parametrize("name", HONEST)
def test_neither_minds_an_honest_body(obeys, name):
    assert not obeys(*HONEST[name])
    assert objection(*HONEST[name]) is None


def test_no_damaged_body_that_passes_is_obeyed(obeys):
    chance, obeyed = random.Random(0), 0
    seeds = [sent for sent in (OVERRIDING | HONEST).values() if len(sent) == 2]
    for _ in range(4000):
        media, body = chance.choice(seeds)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(max(0, len(body) - 90), len(body))
            body = body[:at] + chance.choice(NOISE) + body[at + chance.randrange(2) :]
        if obeys(media, body):
            obeyed += 1
            size = chance.choice([3, 50, 1448])
            assert objection(media, body, size=size), (media, body)
    assert obeyed > 200
