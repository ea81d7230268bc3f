"""tools/pip-install never takes packages from a place that pip would not."""

import runpy

import pytest

from tests.packaging.installing import ROOT

TOOL = runpy.run_path(str(ROOT / "tools/pip-install"))


def test_pips_indexes_are_handed_to_uv(tmp_path, monkeypatch):
    file = tmp_path / "pip.conf"
    file.write_text(
        "[global]\nindex-url = https://loses.example/simple\n"
        "[install]\nindex-url = https://wins.example/simple\n"
        "extra-index-url =\n  https://a.example/simple\n  https://b.example/simple\n"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(file))
    monkeypatch.setenv("PIP_FIND_LINKS", f"{tmp_path} {tmp_path}/absent")
    for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    settings = TOOL["pip_settings"]()
    ours = ("index-url", "extra-index-url", "find-links")
    env = TOOL["uv_environment"]({name: settings[name] for name in ours})
    assert env["UV_DEFAULT_INDEX"] == "https://wins.example/simple"
    assert env["UV_INDEX"] == "https://a.example/simple https://b.example/simple"
    assert env["UV_FIND_LINKS"] == str(tmp_path)


@pytest.mark.parametrize("name", ["no-index", "proxy", "only-binary", "constraint"])
def test_any_other_setting_leaves_the_work_to_pip(name):
    assert TOOL["uv_environment"]({name: "1"}) is None
