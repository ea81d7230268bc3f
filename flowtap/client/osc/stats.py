"""``openstack flowtap stats``."""

import argparse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from osc_lib.command import command

from flowtap.client.osc.contract import add_flowtap_argument
from flowtap.client.osc.lookup import client_of


class ShowStats(command.ShowOne):
    """Show what a contract has delivered and dropped."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        add_flowtap_argument(parser)
        return parser

    def take_action(
        self, args: argparse.Namespace
    ) -> tuple[Sequence[str], Iterable[Any]]:
        client = client_of(self)
        counters = dict(
            _flatten(client.flowtap_stats(client.find_flowtap(args.flowtap)))
        )
        return list(counters), list(counters.values())


def _flatten(
    counters: Mapping[str, Any], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """One name for each number, so that ``-c`` can pick it."""
    for name, value in counters.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}_")
        else:
            yield prefix + name, value
