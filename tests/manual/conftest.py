import dataclasses
import pathlib
import re
import textwrap

import pytest

ROOT = pathlib.Path(__file__).parents[2]
_BLOCK = re.compile(r"^\.\. code-block:: console\n((?:\n| +.*\n)+)", re.MULTILINE)


@dataclasses.dataclass
class Step:
    command: str
    output: list[str]


def _steps(text):
    for block in _BLOCK.findall(text):
        joined = re.sub(r"\\\n", "", textwrap.dedent(block))
        for part in re.split(r"^[$#] ", joined, flags=re.MULTILINE)[1:]:
            command, *output = part.strip().splitlines()
            yield Step(command, output)


@pytest.fixture
def steps():
    """The commands of a page of the manual, or of one of its sections."""

    def read(page, section=None):
        text = (ROOT / "docs" / page).read_text()
        if section:
            parts = re.split(r"^(.+)\n-{3,}$", text, flags=re.MULTILINE)
            text = parts[parts.index(section) + 1]
        found = list(_steps(text))
        assert found
        return found

    return read
