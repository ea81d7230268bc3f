"""What the commands of every resource do alike."""

import abc
import argparse
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from openstack import exceptions
from osc_lib.command import command
from osc_lib.exceptions import CommandError

from flowtap.client.api import Client
from flowtap.client.osc import deletion, options
from flowtap.client.osc.lookup import client_of
from flowtap.client.osc.output import Formatted, inert
from flowtap.client.resources import Resource

Shown = tuple[Sequence[str], Iterable[Any]]

STANDARD = ("description", "revision_number", "created_at", "updated_at")


@dataclass(frozen=True)
class Table:
    """How a resource is printed. ``short`` and ``long`` map attributes to headings."""

    short: Mapping[str, str]
    long: Mapping[str, str]
    only_shown: Sequence[str] = ()
    in_words: Mapping[str, Callable[[Any], str]] = field(default_factory=dict)
    last: Mapping[str, str] = field(default_factory=dict)
    """New short columns. Scripts read ``-f value`` by position, so none may move."""
    last_long: Mapping[str, str] = field(default_factory=dict)

    def headings(self, long: bool) -> dict[str, str]:
        if long:
            return {**self.short, **self.long, **self.last, **self.last_long}
        return {**self.short, **self.last}

    def many(self, resources: Iterable[Resource], long: bool) -> Shown:
        headings = self.headings(long)
        rows = [self._cells(resource, headings) for resource in resources]
        return list(headings.values()), rows

    def one(self, resource: Resource) -> Shown:
        names = sorted({*self.headings(long=True), *self.only_shown})
        return names, self._cells(resource, names)

    def _cells(self, resource: Resource, names: Iterable[str]) -> list[Any]:
        values = ((name, getattr(resource, name)) for name in names)
        return [
            Formatted(value, self.in_words[name](value))
            if name in self.in_words and value is not None
            else value
            for name, value in values
        ]


class Command(command.Command):
    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        self.add_arguments(parser)
        return parser

    @abc.abstractmethod
    def add_arguments(self, parser: argparse.ArgumentParser) -> None: ...

    @property
    def client(self) -> Client:
        return client_of(self)


class ShowOne(Command, command.ShowOne):
    def produce_output(
        self, parsed_args: argparse.Namespace, column_names: Sequence[str], data: Any
    ) -> int:
        # Whoever asks for a single value wants it exactly, as with a policy's text.
        if parsed_args.formatter != "value":
            data = inert(data, parsed_args.formatter)
        return super().produce_output(parsed_args, column_names, data)


class Lister(Command, command.Lister):
    long_help: ClassVar[str] = "List additional fields"

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("--long", action="store_true", help=self.long_help)
        return parser

    def produce_output(
        self, parsed_args: argparse.Namespace, column_names: Sequence[str], data: Any
    ) -> int:
        rows = [inert(row, parsed_args.formatter) for row in data]
        return super().produce_output(parsed_args, column_names, rows)


class Delete(Command):
    """Deletes each thing that is named, and goes on past those that fail."""

    kind: ClassVar[type[Resource]]
    wait_help: ClassVar[str] = ""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        noun = self.kind.noun
        parser.add_argument(
            noun,
            metavar=f"<{noun}>",
            nargs="+",
            help=f"The {self.kind.plural} (name or ID)",
        )
        if self.wait_help:
            options.add_wait(parser, self.wait_help)

    def take_action(self, args: argparse.Namespace) -> None:
        deletion.delete_each(
            getattr(args, self.kind.noun),
            lambda name: self.delete(name, args),
            self.kind.noun,
            self.kind.plural,
        )

    @abc.abstractmethod
    def delete(self, name: str, args: argparse.Namespace) -> None: ...


@contextlib.contextmanager
def waiting(what_stands: str) -> Iterator[None]:
    """A wait that fails undoes nothing, and its message must say so."""
    try:
        yield
    except (exceptions.ResourceFailure, exceptions.ResourceTimeout) as error:
        raise CommandError(f"{what_stands} {error}") from None
