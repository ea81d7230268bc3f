"""``openstack flowtap trace``."""

import argparse
import textwrap
from typing import Any

from osc_lib.exceptions import CommandError

from flowtap.client.osc import base, options
from flowtap.client.osc.lookup import find_port
from flowtap.client.osc.output import Formatted
from flowtap.client.trace import Meets, directions, trace
from flowtap.model.contract import Direction
from flowtap.model.flow import FlowError
from flowtap.model.matching.packet import Packet

_COLUMNS = ("Direction", "Order", "Contract", "Match", "What Happens")


def _prose(words: str) -> Formatted:
    return Formatted(words, textwrap.fill(words, 64, break_on_hyphens=False))


class TracePacket(base.Lister):
    """Say which of a port's contracts a packet meets, and where it goes."""

    long_help = "Also list contracts that do not match"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "port", metavar="<port>", help="The watched port (name or ID)"
        )
        parser.add_argument(
            "--packet",
            metavar="<packet>",
            required=True,
            help="In the flow syntax, as in 'tcp,nw_src=10.0.0.1,tp_dst=80'",
        )
        options.add_choice(
            parser,
            "--direction",
            Direction,
            "As the VM sees it (default: as the packet's addresses tell, else both)",
        )

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        try:
            packet = Packet.parse(args.packet)
        except FlowError as error:
            raise CommandError(f"Invalid --packet: {error}") from None
        client = self.client
        port = find_port(client, args.port)
        flowtaps = list(client.flowtaps(src_port_id=port.id))
        network: Any = client.connection.network
        ids = sorted({each.dst_port_id for each in flowtaps if each.dst_port_id})
        names = {p.id: p.name for p in network.ports(id=ids) if p.name} if ids else {}
        ids = sorted({each.monitor_id for each in flowtaps if each.monitor_id})
        names |= {m.id: m.name for m in client.monitors(id=ids) if m.name}

        if args.direction is None:
            addresses = [fixed["ip_address"] for fixed in port.fixed_ips or ()]
            ways = directions(packet, port.mac_address, addresses)
        elif args.direction == Direction.BOTH:
            ways = [Direction.EGRESS, Direction.INGRESS]
        else:
            ways = [Direction(args.direction)]

        rows: list[tuple[Any, ...]] = []
        for way in ways:
            followed = trace(flowtaps, packet, way, names)
            rows += (
                (
                    way.value,
                    step.flowtap.order,
                    step.flowtap.name or step.flowtap.id,
                    step.meets.value,
                    _prose(step.words),
                )
                for step in followed.steps
                if args.long or step.meets is not Meets.NO
            )
            rows.append((way.value, "", "", "result", _prose(followed.result)))
        return _COLUMNS, rows
