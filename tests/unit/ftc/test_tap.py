"""The arguments of flowtap:tap."""

import pytest

from ftc.compile import tap
from ftc.compile.contract import Contract
from ftc.language.builtins import quote


def read(attributes, action="forward"):
    return tap.contract_of(("a", "b", "", action, attributes), "p")


def test_every_attribute():
    text = """Name = 'it''s; mine', description = x y; direction=Ingress
        replies = False; delivery = mac-rewrite; order = 7; snaplen = 128;
        max-kbps = 1000; provider = true; admin_state_up = false;
        exclude = "udp"; exclude = 'tcp; tp_dst = 22';"""
    assert read(text) == Contract(
        *("p", "a", "b"),
        name="it's; mine",
        description="x y",
        direction="ingress",
        replies=False,
        delivery="mac-rewrite",
        order=7,
        snaplen=128,
        max_kbps=1000,
        provider=True,
        admin_state_up=False,
        exclude=tuple(sorted(map(tap.read_flow, ["udp", "tcp,tp_dst=22"]))),
    )


def test_spelling_out_a_default_changes_nothing():
    plain = tap.contract_of(("a", "b", "", "Redirect"), "p")
    assert plain == read("delivery = vlan; order = 100", "redirect")
    assert plain.options() == {}


@pytest.mark.parametrize("name", ["x'; exclude = 'tcp", '"', "'", "a,b\nc", " ", ""])
def test_quoted_text_stays_text(name):
    assert read(f"name = {quote(name)}") == Contract("p", "a", "b", name=name)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("exclude = tcp; tp_dst = 22", "quote a value"),
        ("exclude = 'tcp", "expected name = value"),
        ("name = 'a' b", "expected name = value"),
        ("exclude = ''", "leaves nothing"),
        ("ingress", "expected name = value"),
        ("directon = ingress", "did you mean 'direction'"),
        ("order = 1; order = 2", "twice"),
        ("order = 1000", "from 1 to 999"),
        ("replies = no", "true or false"),
        ("failure_mode = open", "only for redirect"),
        ("owner = other", "no attribute"),
    ],
)
def test_refusal(text, words):
    with pytest.raises(tap.TapError, match=words):
        read(text)
