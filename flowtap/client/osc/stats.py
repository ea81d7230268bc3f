"""``openstack flowtap stats``."""

import argparse
from collections.abc import Iterator, Mapping
from typing import Any

from flowtap.client.osc import base
from flowtap.client.osc.contract import add_flowtap_argument


class ShowStats(base.ShowOne):
    """Show what a contract has delivered and dropped."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_flowtap_argument(parser)

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        client = self.client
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
