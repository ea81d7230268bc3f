"""Evaluation in a child process."""

import concurrent.futures
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from ftc import policy, sandbox
from ftc.compile import verdict
from ftc.engine.limits import Limits
from ftc.errors import FtcError, LimitError
from ftc.language.diagnostics import PolicyError
from ftc.stored import confined
from tests.harness.waiting import holds
from tests.unit.ftc.samples import POLICIES, SHOP

NUMBERS = {"n": [(n,) for n in range(3000)]}


def decide(text, facts=NUMBERS, limits=sandbox.TENANT_LIMITS):
    return sandbox.decide(policy.from_text(text), facts, {"policy": "id"}, limits)


def test_the_child_gives_the_same_verdict():
    text = (POLICIES / "graded-response.dl").read_text() + "warning(1.0)"
    said = decide(text, SHOP)
    assert said == verdict.decide(policy.from_text(text), SHOP, {"policy": "id"})
    assert {contract.owner for contract in said.contracts} == {"id"}


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("error(a, b) :- n(a), n(b)", "9,000,000 rows"),
        ("error(0) error(b) :- error(a), plus(a, 1, b)", "100,000 rounds"),
        (
            'error(s) :- n(a), n(b), lt(b, 9), plus(a, 20000, c), mul("xy", c, t),'
            ' pack_date(t, b, "", s)',
            "memory limit of 256 MB",
        ),
    ],
)
def test_a_runaway_is_refused_at_its_rule(rule, words):
    with pytest.raises(PolicyError, match=words) as refusal:
        decide("\n" + rule)
    assert refusal.value.errors[0].line == 2


def test_too_many_contracts():
    text = 'execute[flowtap:tap(a, "m", "", "forward")] :- n(a)'
    with pytest.raises(LimitError, match="3,000 contracts"):
        decide(text, limits=Limits(contracts=100))


def test_the_kernel_stops_what_the_meter_cannot_see():
    # One call of the regex engine, linear in a product of two large lengths.
    regex = "(?:[ab]*a[ab]{900})" * 6 + "c"
    noise = "".join(f"{n * n * 2654435761 % 2**32:b}" for n in range(30_000))
    facts = {"t": [(noise.translate({48: "a", 49: "b"}) * 8,)]}
    text = f'error(z) :- t(x), validate_string("{regex}", 0, 0, 0, x, z)'
    with pytest.raises(LimitError, match="time limit"):
        decide(text, facts, Limits(seconds=0.5))


def test_a_missing_table_is_an_error_there_too():
    with pytest.raises(FtcError, match="lack nova:tags"):
        decide("error(t) :- nova:tags(_, t)")


@pytest.fixture
def server(monkeypatch):
    """The process from which a service's children are forked."""
    monkeypatch.setenv("OS_PASSWORD", "secret")
    monkeypatch.setattr(sandbox, "_kept", None)
    before = set(psutil.Process().children())
    sandbox.keep_ready(confined)
    (started,) = set(psutil.Process().children()) - before
    yield started
    sandbox._kept.close()


def test_a_services_children_start_no_python_and_share_nothing(server):
    sandbox.call(os.umask, (0o123,))
    assert sandbox.call(os.umask, (0,)) != 0o123
    assert sandbox.call(os.getenv, ("OS_PASSWORD",)) is None
    loaded = "'ftc.stored.confined' in __import__('sys').modules"
    assert sandbox.call(eval, (loaded,))
    assert holds(lambda: not server.children(), seconds=10)


def test_a_child_that_is_stuck_or_dies_holds_up_no_other(server):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        stuck = pool.submit(sandbox.call, time.sleep, (60,))
        assert holds(lambda: len(server.children(recursive=True)) == 2)
        child = server.children(recursive=True)[-1]
        with pytest.raises(FtcError, match="status 1: ValueError"):
            sandbox.call(int, ("x",))
        assert sandbox.call(abs, (-1,)) == 1
        child.send_signal(signal.SIGALRM)
        with pytest.raises(LimitError, match="time limit"):
            stuck.result()
    assert sandbox.call(signal.alarm, (0,)) > sandbox.TENANT_LIMITS.seconds


def test_a_server_that_was_killed_is_started_again(server):
    server.kill()
    assert holds(lambda: server.status() == psutil.STATUS_ZOMBIE)
    assert sandbox.call(abs, (-1,)) == 1


def test_a_server_that_cannot_start_says_why(monkeypatch):
    monkeypatch.setattr(sandbox, "_kept", sandbox._start("no_such_module"))
    with pytest.raises(FtcError, match="No module named 'no_such_module'"):
        sandbox.call(abs, (-1,))
    sandbox._kept.close()


def test_no_process_is_left_for_an_init_to_collect():
    script = """
import ctypes, os, psutil
from ftc import sandbox
ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER
for _ in range(3):
    sandbox.call(os.getpid, ())
print(len(psutil.Process().children()))
"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"0"
