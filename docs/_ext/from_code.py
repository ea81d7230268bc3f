"""Directives that read the manual's lists of options and tables from the code."""

import argparse
import configparser
import pkgutil
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from ftc.language import schema


def _definitions(pairs: Iterable[tuple[str, str]]) -> list[nodes.Node]:
    items = [
        nodes.definition_list_item(
            "",
            nodes.term("", "", nodes.literal(text=name)),
            nodes.definition("", nodes.paragraph(text=text)),
        )
        for name, text in pairs
    ]
    return [nodes.definition_list("", *items)]


def _commands(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    groups = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    if not groups:
        yield parser
    for group in groups:
        for command in group.choices.values():
            yield from _commands(command)


class CommandHelp(SphinxDirective):
    """The help of each command. The argument names a function that makes the parser."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        parser = pkgutil.resolve_name(self.arguments[0])()
        texts = (textwrap.dedent(each.format_help()) for each in _commands(parser))
        return [nodes.literal_block(text, text, language="text") for text in texts]


class OptionTable(SphinxDirective):
    """A list of oslo.config options that has no entry point."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        return _definitions(
            (each.name, each.help + f" Default: {each.default}." * bool(each.default))
            for each in pkgutil.resolve_name(self.arguments[0])
        )


class PolicyTables(SphinxDirective):
    def run(self) -> list[nodes.Node]:
        def described(table: str) -> str:
            secret = schema.ADMIN_COLUMNS.get(table)
            columns = (c + " (admins)" * (c == secret) for c in schema.TABLES[table])
            only = ". Only admins can read this table" * (table in schema.ADMIN_TABLES)
            return f"{', '.join(columns)}{only}."

        return _definitions((table, described(table)) for table in schema.TABLES)


class ToxEnvironments(SphinxDirective):
    def run(self) -> list[nodes.Node]:
        tox = configparser.ConfigParser(interpolation=None)
        tox.read(Path(self.env.srcdir).parent / "tox.ini")
        return _definitions(
            (f"tox -e {name.removeprefix('testenv:')}", text)
            for name, section in tox.items()
            if name.startswith("testenv:") and (text := section.get("description"))
        )


def setup(app: Sphinx) -> None:
    app.add_directive("command-help", CommandHelp)
    app.add_directive("option-table", OptionTable)
    app.add_directive("policy-tables", PolicyTables)
    app.add_directive("tox-environments", ToxEnvironments)
