"""Directives that read the manual's lists of options and tables from the code."""

import argparse
import ast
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


class AttributeUses(SphinxDirective):
    """What the API's definition of a resource allows for each attribute."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        attributes = pkgutil.resolve_name(self.arguments[0])
        sentences = []
        for flag, lead in (
            ("allow_put", "An update can change"),
            ("is_filter", "A list can be filtered by"),
            ("is_sort_key", "A list can be sorted by"),
        ):
            if names := [f"``{n}``" for n, a in attributes.items() if a.get(flag)]:
                sentences.append(f"* {lead} {', '.join(names)}.")
        return self.parse_text_to_nodes("\n".join(sentences))


class WordList(SphinxDirective):
    """The words of a set or an enumeration."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        text = textwrap.fill(" ".join(sorted(pkgutil.resolve_name(self.arguments[0]))))
        return [nodes.literal_block(text, text, language="text")]


class PackageJobs(SphinxDirective):
    """The first line of these packages, and of those directly within them."""

    has_content = True

    def run(self) -> list[nodes.Node]:
        root = Path(self.env.srcdir).parent
        files = {
            file
            for name in " ".join(self.content).split()
            for pattern in ("__init__.py", "*/__init__.py")
            for file in (root / name).glob(pattern)
        }
        lines = [
            f"``{file.parent.relative_to(root)}``\n   {text.splitlines()[0]}"
            for file in sorted(files, key=lambda file: file.parent)
            if (text := ast.get_docstring(ast.parse(file.read_text())))
        ]
        return self.parse_text_to_nodes("\n".join(lines))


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
    app.add_directive("attribute-uses", AttributeUses)
    app.add_directive("command-help", CommandHelp)
    app.add_directive("option-table", OptionTable)
    app.add_directive("package-jobs", PackageJobs)
    app.add_directive("policy-tables", PolicyTables)
    app.add_directive("tox-environments", ToxEnvironments)
    app.add_directive("word-list", WordList)
