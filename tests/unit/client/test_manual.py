"""Each of FlowTap's commands in the manual is one that its program takes."""

import importlib.metadata
import pathlib
import re
import shlex
from unittest import mock

import pytest

from ftc.cli import arguments

ROOT = pathlib.Path(__file__).parents[3]
PAGES = [ROOT / "README.rst", ROOT / "CHANGELOG.rst", *ROOT.glob("docs/**/*.rst")]
PLUGINS = importlib.metadata.entry_points(group="openstack.flowtap.v2")


def commands(program):
    for page in sorted(PAGES):
        text = re.sub(r"\\\n", "", page.read_text())
        for line in re.findall(rf"(?m)^ +[$#] ({program} .*)", text):
            words = shlex.shlex(line, posix=True, punctuation_chars="|>&")
            words.whitespace_split = True
            argv = []
            for word in words:
                if word in ("|", ">", "&", "&&", "||", ">>"):
                    break
                argv.append(word)
            if "$(" not in line and "--help" not in argv:
                yield pytest.param(argv[1:], id=f"{page.name}: {line[:60]}")


@pytest.mark.parametrize("argv", commands("openstack flowtap"))
def test_openstack(argv):
    length = next(n for n in (4, 3, 2) if "_".join(argv[:n]) in PLUGINS.names)
    command = PLUGINS["_".join(argv[:length])].load()(mock.Mock(), None)
    assert command.get_parser("openstack").parse_args(argv[length:])


@pytest.mark.parametrize("argv", commands("ftc (?!serve)[a-z]+"))
def test_ftc(argv):
    assert arguments.parse(argv)
