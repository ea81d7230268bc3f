"""What the commands of every resource do alike."""

import abc
import argparse
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from cliff import columns
from openstack import exceptions
from osc_lib.command import command
from osc_lib.exceptions import CommandError

from flowtap.client.api import Client
from flowtap.client.osc import deletion, options
from flowtap.client.osc.lookup import client_of
from flowtap.client.resources import Resource

Shown = tuple[Sequence[str], Iterable[Any]]

STANDARD = ("description", "revision_number", "created_at", "updated_at")


class Formatted(columns.FormattableColumn[Any]):
    """A value that tables show in words, and the other formats as it is."""

    def __init__(self, value: Any, words: str) -> None:
        super().__init__(value)
        self._words = words

    def human_readable(self) -> str:
        return self._words


@dataclass(frozen=True)
class Table:
    """How a resource is printed. ``short`` and ``long`` map attributes to headings."""

    short: Mapping[str, str]
    long: Mapping[str, str]
    only_shown: Sequence[str] = ()
    in_words: Mapping[str, Callable[[Any], str]] = field(default_factory=dict)
    last: Mapping[str, str] = field(default_factory=dict)
    """New short columns. Scripts read ``-f value`` by position, so none may move."""

    def headings(self, long: bool) -> dict[str, str]:
        return {**self.short, **(self.long if long else {}), **self.last}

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
    pass


class Lister(Command, command.Lister):
    long_help: ClassVar[str] = "List additional fields"

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("--long", action="store_true", help=self.long_help)
        return parser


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
