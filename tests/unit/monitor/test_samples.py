"""The sample configurations name only options that exist."""

import configparser
from pathlib import Path

import pytest
import yaml

from flowtap.monitor import config

ETC = Path(__file__).parents[3] / "etc"
SAMPLE = (ETC / "flowtap-monitor/flowtap-monitor.conf").read_text()
USER_DATA = yaml.safe_load((ETC / "cloud-init/flowtap-monitor.yaml").read_text())


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(x.lstrip("#") if " =" in x else x for x in SAMPLE.splitlines()),
        USER_DATA["write_files"][0]["content"],
    ],
    ids=["sample", "cloud-init"],
)
def test_every_option_exists(text):
    parser = configparser.ConfigParser()
    parser.read_string(text)
    known = {group: {o.dest for o in options} for group, options in config.list_opts()}
    assert parser.sections()
    for section in parser.sections():
        assert set(parser[section]) <= known[section]
