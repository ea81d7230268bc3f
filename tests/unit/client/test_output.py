"""What the commands make of other people's text."""

import argparse
import io
import subprocess

import pytest
from cliff.formatters.shell import ShellFormatter
from osc_lib.exceptions import CommandError

from flowtap.client.osc import files
from flowtap.client.osc.output import Formatted, inert


def test_an_alert_cannot_steer_a_terminal_or_a_spreadsheet():
    cells = ["\x1b]0;x\x07\r", "=1+1", 3, None]
    assert inert(cells, "table") == [r"\x1b]0;x\x07\r", "=1+1", 3, None]
    assert inert(["two\nrows"], "value") == [r"two\nrows"]
    assert Formatted(1, "\x1b[2J\nb").human_readable() == "\\x1b[2J\nb"
    assert inert(cells, "csv")[1:] == ["'=1+1", 3, None]


@pytest.mark.parametrize("wrap", [str, lambda text: [text], lambda text: {text: 1}])
def test_a_shell_reads_an_alert_as_text(wrap):
    text = wrap('GET /$(echo a)`echo b`$HOME\\"; echo c;\n\t"\\')
    script = io.StringIO()
    options = argparse.Namespace(variables=[], prefix="")
    ShellFormatter().emit_one(["request"], inert([text], "shell"), script, options)
    argv = ["sh", "-c", script.getvalue() + 'printf %s "$request"']
    assert subprocess.check_output(argv, text=True) == str(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_rules_as_editors_save_them(tmp_path, encoding):
    (path := tmp_path / "rules.json").write_text('{\r\n"service": "é"}', encoding)
    assert files.read_rules(str(path)) == {"service": "é"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (" ", "it is empty"),
        ('{\n"a": }', "line 2, column 6"),
        ("null", "must be a JSON object"),
        ('{"integrity": [1], "integrity": []}', "'integrity' is given twice"),
    ],
)
def test_bad_rule_files_name_the_cause(tmp_path, text, words):
    (path := tmp_path / "rules.json").write_text(text)
    with pytest.raises(CommandError, match=words):
        files.read_rules(str(path))
