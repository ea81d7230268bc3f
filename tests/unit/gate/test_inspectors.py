"""What inspectors and keys hold, and that their faults are no faults of the gate."""

import json
import subprocess
import types
from unittest import mock

import hpack
import pytest

from flowtap.monitor.gate.errors import GateError
from flowtap.monitor.gate.inspectors import base, remote
from flowtap.monitor.gate.inspectors.chain import Chain, Link
from flowtap.monitor.gate.inspectors.messages import SLOTS
from flowtap.monitor.gate.inspectors.payloads import Payloads
from flowtap.monitor.gate.inspectors.staff import Staff
from flowtap.monitor.gate.inspectors.waf import Waf
from flowtap.monitor.gate.keys import Keys
from tests.harness import http2

ENDS = base.Ends("http", "10.0.0.1", 40000, "10.0.0.2", 80)


def test_a_process_that_cannot_start_is_a_failure_of_its_connections(monkeypatch):
    monkeypatch.setattr(remote, "try_out", lambda spec: None)
    monkeypatch.setattr(subprocess, "Popen", mock.Mock(side_effect=BlockingIOError))
    staff, heard = Staff([base.spec("waf")], None, 1), []
    rules = types.SimpleNamespace(inspectors=["waf"])
    staff.load([types.SimpleNamespace(project_id="red", rules=[rules])])
    chain = staff.chain("red", ["waf"], ENDS)
    chain.heed = lambda *said: bool(heard.append(said[:3]))
    assert not chain.passes(True, b"GET", 0.0)
    assert heard == [("waf", "it does not run on this member", True)]
    staff.close()


def test_a_closed_connection_leaves_no_payload_waiting():
    payloads, silent = Payloads(), mock.Mock(spec=["ask", "forget", "new_number"])
    # Compiled code checks what each call returns.
    silent.new_number.return_value = 1
    silent.ask.return_value = silent.forget.return_value = None
    for _ in range(2 * SLOTS):
        chain = Chain([Link("waf", None, silent)], ENDS, payloads)
        assert not chain.passes(True, b"GET", 0.0)
        chain.close()
    assert (silent.ask.call_count, len(payloads._waiting)) == (SLOTS, 0)
    payloads.close()


def test_the_waf_judges_an_upload_that_is_given_up_and_forgets_it():
    read, encode = Waf().open(ENDS), hpack.Encoder().encode
    form = ("content-type", "application/x-www-form-urlencoded")
    assert read(True, http2.PREFACE + http2.SETTINGS) is None
    for stream, body in ((1, b"a=b"), (3, b"a=<script>alert(1)</script>")):
        opening = http2.headers(stream, encode(http2.head("POST /", form)), ends=False)
        assert read(True, opening + http2.data(stream, body, ends=False)) is None
        assert ("XSS" in str(read(True, http2.reset(stream)))) is (stream == 3)
        assert read._waiting == []


def test_a_key_that_only_one_library_takes_is_missing(tmp_path):
    argv = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-nodes",
        "-subj",
        "/CN=a",
        "-keyout",
        "-",
        "-out",
        "-",
    ]
    argv += ["-pkeyopt", "ec_paramgen_curve:prime239v1"]
    pem = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    (tmp_path / "keys").write_text(json.dumps({"red": {"file:a": {"pem": pem}}}))
    keys = Keys(tmp_path / "keys")
    keys.refresh()
    with pytest.raises(GateError, match="it must be PEM"):
        keys.find("red", ("file:a",))
