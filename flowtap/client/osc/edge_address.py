"""``openstack flowtap edge address list`` and ``show``, and ``edge trace``."""

import argparse
import ipaddress
from collections.abc import Iterable, Mapping
from typing import Any

from osc_lib.exceptions import CommandError

from flowtap.client.osc import base, options
from flowtap.client.osc.lookup import project_attribute
from flowtap.client.resources import FlowTapEdgeAddress
from flowtap.model import edge
from flowtap.model.edge import Verdict
from flowtap.model.rules import Mode


def _lines(items: Iterable[Mapping[str, Any]]) -> str:
    return "\n".join(map(FlowTapEdgeAddress.words, items))


_TABLE = base.Table(
    short={"address": "Address", "port_id": "Port", "mode": "Mode", "denied": "Denied"},
    long={
        "last_denied_at": "Last Denied At",
        "denials": "Denials",
        "status": "Status",
        "edge_id": "Edge",
        "project_id": "Project",
    },
    only_shown=("rules",),
    in_words={"rules": _lines, "denials": _lines},
)


def _address(text: str) -> edge.Address:
    try:
        return ipaddress.ip_address(text.strip())
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not an IP address") from None


def _protocol(text: str) -> int:
    if text.isdecimal() and int(text) < 256:
        return int(text)
    if text.lower() not in edge.PROTOCOLS:
        known = ", ".join(edge.PROTOCOLS)
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {known}, or 0 to 255")
    return edge.PROTOCOLS[text.lower()]


def _add_address(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "address", metavar="<ip>", type=_address, help="The public address"
    )


class ListAddress(base.Lister):
    """List the public addresses that an edge guards, with their denied packets."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_filters(parser, named=False)

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        found = self.client.edge_addresses(**project_attribute(self.client, args))
        return _TABLE.many(found, args.long)


class ShowAddress(base.ShowOne):
    """Show a public address's rules at the edge, and what they have denied."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_address(parser)

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        return _TABLE.one(self.client.get_edge_address(str(args.address)))


class Trace(base.ShowOne):
    """Explain what the edge does with a packet that opens a connection."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_address(parser)
        parser.add_argument(
            "--source", metavar="<ip>", type=_address, required=True, help="The sender"
        )
        parser.add_argument(
            "--protocol",
            metavar="<protocol>",
            type=_protocol,
            default=edge.PROTOCOLS["tcp"],
            help="tcp, udp, sctp, icmp or a number (default: tcp)",
        )
        for option, text in (
            ("--port", "The destination's port"),
            ("--icmp-type", "For ICMP (default: an echo request)"),
            ("--icmp-code", "For ICMP (default: 0)"),
        ):
            parser.add_argument(option, metavar="<number>", type=int, help=text)

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        found = self.client.get_edge_address(
            str(args.address), source=str(args.source), **_packet(args)
        )
        verdict, rule = found.trace["verdict"], found.trace["rule"]
        reason = found.words(rule) if rule else "No rule admits it."
        effect = "It passes the edge."
        if verdict != Verdict.ADMITTED and found.mode == Mode.AUDIT:
            effect = "It is counted and passes, since the edge only audits."
        elif verdict != Verdict.ADMITTED:
            effect = "It is dropped at the edge."
        names = "verdict", "reason", "effect", "status"
        return names, (verdict, reason, effect, found.status)


def _packet(args: argparse.Namespace) -> dict[str, int]:
    version = args.address.version
    if args.protocol in edge.ICMP_OF.values():
        kind = edge.ECHO_REQUEST[version] if args.icmp_type is None else args.icmp_type
        if {kind, args.icmp_code or 0} - set(range(256)):
            raise CommandError("--icmp-type and --icmp-code are numbers from 0 to 255")
        return {
            "protocol": edge.ICMP_OF[version],
            "port": 256 * kind + (args.icmp_code or 0),
        }
    if args.port is None and edge.has_ports(args.protocol, version):
        raise CommandError(f"{edge.protocol_name(args.protocol)} needs --port")
    return {"protocol": args.protocol, "port": args.port or 0}
