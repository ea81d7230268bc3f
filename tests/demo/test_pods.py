"""The story of the threats among pods, which checks each of its own claims."""

import sys

import pytest

from flowtap.lab.demo import __main__ as demo
from flowtap.lab.demo.pods.attacks import ATTACKS
from flowtap.lab.demo.pods.story import Threats, lab_options
from flowtap.lab.errors import LabError
from flowtap.lab.kubernetes import plan


@pytest.fixture
def story(make_lab):
    try:
        options = lab_options()
    except LabError as error:
        pytest.skip(str(error))
    return Threats(make_lab(options))


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_each_attack_succeeds_without_flowtap_and_fails_with_it(story, capsys):
    with pytest.raises(LabError, match="'ARP scan' would fail"):
        story.attack(is_guarded=True)
    capsys.readouterr()

    story.tell()
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    for name in ATTACKS:
        told = [line.removeprefix(name) for line in lines if line.startswith(name)]
        assert [line.split()[0] for line in told] == ["SUCCEEDS", "fails"]
    assert "Forged reply SUCCEEDS web gets the page 'this is a forgery'" in lines
    assert "Forged reply fails web gets the page 'this is cache'" in lines
    for start in ("guest discovery:", "guest spoofing:", "cache connection:"):
        assert any(line.startswith(start) for line in lines), start
    assert "may open tcp port 8080 to guest-cache" in lines

    with pytest.raises(LabError, match="'ARP scan' would succeed"):
        story.attack(is_guarded=False)


def test_without_kubernetes_one_line_says_how_to_get_it(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(plan, "search_path", lambda: str(tmp_path))
    monkeypatch.setattr(demo.signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["demo", "--story", "pods"])
    assert demo.main() == 1
    said = capsys.readouterr()
    (line,) = (said.out + said.err).splitlines()
    assert "tools/bootstrap" in line and "tools/unpack-kubernetes" in line
