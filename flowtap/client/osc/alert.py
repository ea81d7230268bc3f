"""``openstack flowtap alert list``, ``show``, ``delete``."""

import argparse
import contextlib
import csv
import itertools
import json
from collections.abc import Sequence
from typing import Any

from osc_lib.exceptions import CommandError

from flowtap.client.osc import base, options, times
from flowtap.client.osc.lookup import pod_filter, port_filter, project_attribute
from flowtap.client.osc.output import inert
from flowtap.client.resources import FlowTapAlert
from flowtap.model.alert import Severity, Verdict
from flowtap.model.ids import as_uuid

_TABLE = base.Table(
    short={
        "id": "ID",
        "last_seen": "Time",
        "source": "Source",
        "destination": "Destination",
        "rule": "Rule",
        "request": "Request",
        "verdict": "Verdict",
        "count": "Count",
    },
    long={
        "seq": "Seq",
        "first_seen": "First Seen",
        "severity": "Severity",
        "port_id": "Port",
        "protocol": "Protocol",
        "src_ip": "Source IP",
        "src_port": "Source Port",
        "dst_ip": "Destination IP",
        "dst_port": "Destination Port",
        "community_id": "Community ID",
        "detail": "Detail",
        "project_id": "Project",
    },
    only_shown=[
        "src_service",
        "dst_service",
        "peer_port_id",
        "monitor_id",
        "member_id",
        "pod_uid",
        "pod_service",
        "node",
    ],
    last={"pod": "Pod"},
)
_TEXT_FILTERS = {
    "service": "from or to this service",
    "src_service": "from this service",
    "dst_service": "to this service",
    "src_ip": "from this address",
    "dst_ip": "to this address",
    "rule": "of this rule",
    "community_id": "whose latest connection has this Community ID",
}


class ListAlert(base.Lister):
    """List what monitors have blocked or logged, the latest last."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_filters(parser, named=False, verdict=Verdict, severity=Severity)
        for name, text in _TEXT_FILTERS.items():
            parser.add_argument(
                options.flag(name), metavar="<text>", help=f"Only those {text}"
            )
        for name, text in ("port", "about this port"), ("monitor", "of this monitor"):
            parser.add_argument(
                f"--{name}", metavar=f"<{name}>", help=f"Only those {text} (name or ID)"
            )
        parser.add_argument(
            "--pod",
            metavar="<pod>",
            help="Only those about this pod (NAMESPACE/NAME or uid)",
        )
        times.add_since(parser)
        parser.add_argument(
            "--since-seq",
            metavar="<seq>",
            type=int,
            help="Only those raised or repeated after the one with this Seq",
        )
        parser.add_argument(
            "--limit",
            metavar="<count>",
            type=options.positive,
            help="Only the latest so many",
        )
        parser.add_argument(
            "--follow",
            action="store_true",
            help="Go on with each new or repeated alert, one a line, until interrupted",
        )

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        client = self.client
        names = (*_TEXT_FILTERS, "verdict", "severity", "seen_since", "since_seq")
        query = options.given(args, names) | project_attribute(client, args)
        query |= port_filter(client, args.port, query.get("project_id"))
        query |= pod_filter(args.pod)
        # Alerts outlive their monitor too.
        if args.monitor is not None:
            query["monitor_id"] = (
                as_uuid(args.monitor) or client.find_monitor(args.monitor).id
            )
        if args.follow:
            if args.limit and (latest := client.latest_alerts(args.limit, **query)):
                query["since_seq"] = latest[0].seq - 1
            alerts = client.follow_alerts(**query)
            rows = (_TABLE.many([each], args.long)[1] for each in alerts)
            return list(_TABLE.headings(args.long).values()), (r for (r,) in rows)
        if args.limit:
            return _TABLE.many(client.latest_alerts(args.limit, **query), args.long)
        return _TABLE.many(client.alerts(**query), args.long)

    def produce_output(
        self, parsed_args: argparse.Namespace, column_names: Sequence[str], data: Any
    ) -> int:
        """cliff's formats wait for the last row."""
        if not parsed_args.follow:
            return super().produce_output(parsed_args, column_names, data)
        names, chosen = self._generate_columns_and_selector(parsed_args, column_names)
        form, out = parsed_args.formatter, self.app.stdout
        if form == "csv":
            csv.writer(out).writerow(names)
        with contextlib.suppress(KeyboardInterrupt):
            for row in data:
                cells = list(itertools.compress(row, chosen or [True] * len(row)))
                if form in ("json", "yaml"):
                    line = json.dumps(dict(zip(names, cells, strict=True)))
                    print("- " * (form == "yaml") + line, file=out)
                elif form == "csv":
                    csv.writer(out).writerow(inert(cells, form))
                else:
                    print(*inert(cells, "value"), file=out)
                out.flush()
        return 0


class ShowAlert(base.ShowOne):
    """Show an alert."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("alert", metavar="<alert>", help="The alert (ID)")

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        return _TABLE.one(self.client.get_alert(_id(args.alert)))


class DeleteAlert(base.Delete):
    """Delete alerts. A repeat then raises a new one."""

    kind = FlowTapAlert

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        which = parser.add_mutually_exclusive_group(required=True)
        which.add_argument(
            "alert", metavar="<alert>", nargs="*", default=[], help="The alerts (ID)"
        )
        which.add_argument(
            "--all", action="store_true", help="Delete every alert of one project"
        )
        options.add_project(parser, "With --all, another project than your own")

    def take_action(self, args: argparse.Namespace) -> None:
        client = self.client
        if args.all:
            own = {"project_id": client.connection.current_project_id}
            query = project_attribute(client, args) or own
            args.alert = [alert.id for alert in client.alerts(fields=["id"], **query)]
        elif args.project is not None:
            raise CommandError("--project needs --all")
        super().take_action(args)

    def delete(self, name: str, args: argparse.Namespace) -> None:
        self.client.delete_alert(_id(name), ignore_missing=args.all)


def _id(text: str) -> str:
    if not as_uuid(text.lower()):
        raise CommandError(f"{text!r} is not an alert's ID, which is a UUID")
    return text.lower()
