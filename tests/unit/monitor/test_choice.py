"""Which programs a member runs, for its options and its monitor's mode."""

import types

import pytest
from oslo_config import cfg

from flowtap.monitor import config
from flowtap.monitor.engines import choice
from flowtap.monitor.engines.base import Site
from flowtap.monitor.errors import MonitorError
from flowtap.monitor.host import commands

ALERT = 'alert tcp any any -> any any (msg:"drop"; content:"reject"; sid:1;)'


@pytest.fixture
def chosen(tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "_ALSO", ())
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    (tmp_path / "bin").mkdir()
    (tmp_path / "suricata.yaml").write_text(f"threshold-file: {tmp_path}/thresholds\n")

    def choose(inline, installed=(), **options):
        for program in installed:
            (tmp_path / "bin" / program).touch(0o755)
        conf = cfg.ConfigOpts()
        config.register(conf)
        options["suricata_config"] = str(tmp_path / "suricata.yaml")
        for name, value in options.items():
            conf.set_override(name, value, "engine")
        site = Site(
            conf.engine, tmp_path, inline, True, types.SimpleNamespace(mtu=1500), 0
        )
        return [type(each).__name__ for each in choice.engines(site, choice.name(site))]

    return choose


def test_the_default_is_zeek_where_it_is_installed(chosen):
    assert chosen(inline=True) == ["LoneGate"]
    assert chosen(True, ["zeek"]) == ["GatedZeek"]
    assert chosen(False, ["zeek"]) == ["PassiveZeek"]
    assert chosen(True, ["zeek"], name="none") == ["LoneGate"]


@pytest.mark.parametrize(
    "inline, options, said",
    [
        (False, {}, "cannot find the program zeek"),
        (True, {"name": "zeek"}, "cannot find the program zeek"),
        (True, {"zeek_scripts": ["/site.zeek"]}, "cannot find the program zeek"),
        (False, {"name": "none"}, "passive.*set it to zeek or suricata"),
    ],
)
def test_a_member_that_would_read_too_little_is_an_error(chosen, inline, options, said):
    with pytest.raises(MonitorError, match=said):
        chosen(inline, **options)


@pytest.mark.parametrize(
    "file, text, holds",
    [
        ("rules", ALERT, False),
        ("rules", f"#drop ip any any -> any any (sid:2;)\n{ALERT}", False),
        ("rules", f"{ALERT}\ndrop ip any any -> any any (sid:2;)", True),
        ("rules", "REJECTBOTH tcp any any -> any any (sid:2;)", True),
        ("rules", 'alert ip any any -> any any (content:"a"; \\\nreplace:"b";)', True),
        ("thresholds", "rate_filter sig_id 1, new_action drop, timeout 9", True),
        ("thresholds", "# rate_filter sig_id 1, new_action drop, timeout 9", False),
    ],
)
def test_suricata_holds_frames_only_if_it_may_stop_one(
    chosen, tmp_path, file, text, holds
):
    (tmp_path / "rules").touch()
    (tmp_path / file).write_text(text)
    options = {"name": "suricata", "suricata_rules": [str(tmp_path / "rules")]}
    first = "HoldingSuricata" if holds else "Suricata"
    assert chosen(True, ["suricata"], **options) == [first, "Gate"]
    assert chosen(False, **options) == ["Suricata"]
