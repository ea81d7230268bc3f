"""``openstack flowtap trace``."""

import argparse
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from cliff import columns
from osc_lib.command import command
from osc_lib.exceptions import CommandError

from flowtap.client.osc import options
from flowtap.client.osc.lookup import client_of, find_port
from flowtap.client.trace import Meets, directions, trace
from flowtap.model.contract import Direction
from flowtap.model.flow import FlowError
from flowtap.model.packet import Packet

_COLUMNS = ("Direction", "Order", "Contract", "Match", "What Happens")


class _Prose(columns.FormattableColumn[str]):
    def human_readable(self) -> str:
        return textwrap.fill(self._value, 64, break_on_hyphens=False)


class TracePacket(command.Lister):
    """Say which of a port's contracts a packet meets, and where it goes."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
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
        parser.add_argument(
            "--long", action="store_true", help="Also list contracts that do not match"
        )
        return parser

    def take_action(
        self, args: argparse.Namespace
    ) -> tuple[Sequence[str], Iterable[Any]]:
        try:
            packet = Packet.parse(args.packet)
        except FlowError as error:
            raise CommandError(f"Invalid --packet: {error}") from None
        client = client_of(self)
        port = find_port(client, args.port)
        flowtaps = list(client.flowtaps(src_port_id=port.id))
        network: Any = client.connection.network
        ids = sorted({each.dst_port_id for each in flowtaps if each.dst_port_id})
        names = {p.id: p.name for p in network.ports(id=ids) if p.name} if ids else {}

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
                    _Prose(step.words),
                )
                for step in followed.steps
                if args.long or step.meets is not Meets.NO
            )
            rows.append((way.value, "", "", "result", _Prose(followed.result)))
        return _COLUMNS, rows
