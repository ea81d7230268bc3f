"""``openstack flowtap link list``."""

import argparse

from flowtap.client.osc import base, options
from flowtap.client.osc.lookup import pod_filter, port_filter, project_attribute
from flowtap.client.osc.times import add_since

_TABLE = base.Table(
    short={
        "src_ip": "Client",
        "dst_ip": "Server",
        "protocol": "Protocol",
        "dst_port": "Server Port",
        "answered": "Answered",
        "count": "Count",
        "last_seen": "Last Seen",
        "port_id": "Seen At",
    },
    long={
        "dst_service": "Named Service",
        "first_seen": "First Seen",
        "id": "ID",
        "provider": "Provider",
        "project_id": "Project",
    },
    last={"pod": "Pod"},
    last_long={"src_service": "Client Service"},
)
_FILTERS = {
    "src_ip": ("<address>", "from this client"),
    "dst_ip": ("<address>", "to this server"),
    "protocol": ("<protocol>", "of this protocol, such as tcp"),
    "dst_port": ("<number>", "to this port of the server"),
}


class ListLink(base.Lister):
    """List who has talked to whom at watched ports and pods, the latest last."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_filters(parser, named=False)
        for name, (metavar, text) in _FILTERS.items():
            parser.add_argument(
                options.flag(name), metavar=metavar, help=f"Only those {text}"
            )
        parser.add_argument(
            "--port", metavar="<port>", help="Only those seen at this port (name or ID)"
        )
        parser.add_argument(
            "--pod",
            metavar="<pod>",
            help="Only those seen at this pod (NAMESPACE/NAME or uid)",
        )
        add_since(parser)
        answers = parser.add_mutually_exclusive_group()
        for name, value in ("answered", True), ("unanswered", False):
            answers.add_argument(
                f"--{name}",
                dest="answered",
                action="store_const",
                const=value,
                help=f"Only those that the server {'has' if value else 'never'} "
                "answered",
            )

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        client = self.client
        query = options.given(args, (*_FILTERS, "seen_since", "answered"))
        query |= project_attribute(client, args)
        query |= port_filter(client, args.port, query.get("project_id"))
        query |= pod_filter(args.pod)
        links = sorted(client.links(**query), key=lambda link: link.last_seen)
        return _TABLE.many(links, args.long)
