"""``openstack flowtap edge export``."""

import argparse
import ipaddress
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from flowtap.client.osc import base, options
from flowtap.model.edge import EXPORT_SECONDS, ICMP_OF

_HEADINGS = {
    "address": "Address",
    "source": "Source",
    "protocol": "Protocol",
    "port_range_min": "First Port",
    "port_range_max": "Last Port",
    "packets_per_minute": "Packets per Minute",
}
_TABLE = "inet flowtap_edge"


def nftables(rules: Iterable[Mapping[str, Any]], mark: int, until: int) -> str:
    """It replaces the last export at one instant. Fragments stay with the shards."""
    lines = [
        f"meta time >= {until} return",
        "ip frag-off & 0x3fff != 0 return",
        "exthdr frag exists return",
        *(f"{_match(rule)} counter meta mark set {mark} return" for rule in rules),
    ]
    return "\n".join(
        [
            f"table {_TABLE}",
            f"delete table {_TABLE}",
            f"table {_TABLE} {{",
            "\tchain bypass {",
            "\t\ttype filter hook prerouting priority mangle;",
            *(f"\t\t{line}" for line in lines),
            "\t}",
            "}\n",
        ]
    )


def _match(rule: Mapping[str, Any]) -> str:
    source = ipaddress.ip_network(rule["source"])
    ip = "ip" if source.version == 4 else "ip6"
    words = f"{ip} daddr {ipaddress.ip_address(rule['address'])} {ip} saddr {source}"
    if rule["protocol"] is not None:
        words += f" meta l4proto {rule['protocol']:d}"
    if rule["port_range_min"] is not None:
        # ICMP's type and code are where others have their source port.
        field = "@th,0,16" if rule["protocol"] in ICMP_OF.values() else "th dport"
        words += f" {field} {rule['port_range_min']:d}-{rule['port_range_max']:d}"
    return words


class Export(base.Lister):
    """List the rules that admit the most packets, for the router (admin only)."""

    long_help = argparse.SUPPRESS

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "edge",
            metavar="<edge>",
            nargs="?",
            help="The edge, if the cloud has several (name or ID)",
        )
        parser.add_argument(
            "--count",
            metavar="<number>",
            type=options.positive,
            default=25,
            help="The most rules to give (default: 25)",
        )
        parser.add_argument(
            "--nftables",
            metavar="<mark>",
            type=options.positive,
            help="Write a file for 'nft -f' that gives their packets this mark, for "
            f"the next {EXPORT_SECONDS} seconds",
        )

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        self._until = int(time.time()) + EXPORT_SECONDS
        self._rules = self.client.export_edge(
            self.client.find_edge(args.edge), args.count
        )
        rows = [[rule[name] for name in _HEADINGS] for rule in self._rules]
        return list(_HEADINGS.values()), rows

    def produce_output(
        self, parsed_args: argparse.Namespace, column_names: Sequence[str], data: Any
    ) -> int:
        if parsed_args.nftables is None:
            return super().produce_output(parsed_args, column_names, data)
        self.app.stdout.write(nftables(self._rules, parsed_args.nftables, self._until))
        return 0
