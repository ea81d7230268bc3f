"""Turn policy files, or a stored policy's text, into a checked program.

Checking evaluates nothing and takes time in proportion to the text, so an API
server can do it for any tenant.
"""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

from flowtap.model.limits import POLICY_BYTES
from ftc.compile import lint
from ftc.errors import FtcError
from ftc.language import checker, library
from ftc.language.diagnostics import PolicyError, Report
from ftc.language.parser import Parser
from ftc.language.program import Program
from ftc.language.source import Source, Span
from ftc.language.syntax import Policy

# No Datalog starts like this: a head cannot have a prefix.
_FIRST_LINE = re.compile(r"^[^\S\n]*([^#\s].*)", re.MULTILINE)
_YAML_START = re.compile(
    r"---|%YAML|(name|rules|description|kind|abbreviation|depends-on):(\s|$)"
)


def from_text(text: str, name: str = "policy", *, admin: bool = False) -> Program:
    """Check Datalog or YAML, or raise `PolicyError`."""
    return from_sources([Source.from_text(name, text)], admin=admin)


def read_files(paths: Iterable[str | Path]) -> list[Source]:
    unique = {Path(path).resolve(): path for path in paths}
    return [Source.from_file(path) for path in unique.values()]


def from_sources(sources: Sequence[Source], *, admin: bool = False) -> Program:
    report = Report()
    policies = [policy for source in sources for policy in parse(source, report)]
    program = checker.link(policies, report)
    lint.check(program, admin, report)
    return dataclasses.replace(program, warnings=report.finish())


def names_in(sources: Sequence[Source]) -> list[str]:
    """The policies' names, even if their rules no longer compile."""
    names = []
    for source in sources:
        if not _is_yaml(source):
            names.append(_stem(source))
            continue
        report = Report()
        names += [policy.name for policy in library.read(source, report)]
        if broken := [error for error in report.errors if error.code == "yaml"]:
            raise PolicyError(broken)
    return names


def parse(source: Source, report: Report) -> list[Policy]:
    start = Span(source, 0, 0)
    try:
        size = len(source.text.encode())
    except UnicodeEncodeError as error:
        span = Span(source, error.start, error.start + 1)
        report.fatal(span, "syntax", "this is half of a character", "remove it")
    if size > POLICY_BYTES:
        message = f"the policy has {size:,} bytes, over the limit of 1 MiB"
        report.fatal(start, "limit", message, "split it into several policies")
    if _is_yaml(source):
        return library.read(source, report)
    return [Policy(_stem(source), start, statements=Parser(report).parse(source))]


def _is_yaml(source: Source) -> bool:
    if PurePath(source.name).suffix.lower() in (".yaml", ".yml"):
        return True
    first = _FIRST_LINE.search(source.text)
    return bool(first and _YAML_START.match(first[1]))


def _stem(source: Source) -> str:
    if stem := PurePath(source.name).stem:
        return stem
    raise FtcError("a policy needs a name")
