"""Runs the ftc command in this process, in a directory of its own."""

import json
from pathlib import Path
from typing import NamedTuple

import pytest

from ftc.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def ftc(tmp_path, monkeypatch, capsys):
    """``ftc("eval", "p.dl", files={"p.dl": text}, facts={...})``"""
    monkeypatch.chdir(tmp_path)

    def run(*argv, files=None, facts=None):
        for name, content in (files or {}).items():
            data = content if isinstance(content, bytes) else content.encode()
            Path(name).write_bytes(data)
        if facts is not None:
            Path("facts.json").write_text(json.dumps(facts))
            argv = (*argv, "--facts", "facts.json")
        try:
            status = main(list(map(str, argv)))
        except SystemExit as stop:
            status = stop.code
        return Result(status, *capsys.readouterr())

    return run
