"""``openstack flowtap alert list``, ``show``, ``delete``."""

import argparse
import datetime
import re

from dateutil.parser import isoparse
from osc_lib.exceptions import CommandError

from flowtap.client.api import Client
from flowtap.client.osc import base, options
from flowtap.client.osc.lookup import find_port, project_attribute
from flowtap.client.resources import FlowTapAlert
from flowtap.model.alert import Severity, Verdict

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
    only_shown=["src_service", "dst_service", "monitor_id", "member_id"],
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
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def _moment(text: str) -> str:
    try:
        if found := re.fullmatch("([0-9]+) ?([smhd])", text):
            age = datetime.timedelta(**{_UNITS[found[2]]: int(found[1])})
            moment = datetime.datetime.now(datetime.UTC) - age
        else:
            moment = isoparse(text)
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is neither an age such as 15m, 2h or 7d, nor a time such as "
            "2027-01-31T08:00"
        ) from None
    return moment.isoformat()


def add_since(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--since",
        dest="seen_since",
        metavar="<time>",
        type=_moment,
        help="Only those seen since: an age (15m, 2h, 7d) or an ISO time, in UTC "
        "unless it has a zone",
    )


def port_filter(
    client: Client, port: str | None, project_id: str | None
) -> dict[str, str]:
    """Alerts and links outlive their port, whose ID must still work."""
    if port is None:
        return {}
    return {"port_id": _uuid(port) or find_port(client, port, project_id).id}


def _positive(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text) or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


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
        add_since(parser)
        parser.add_argument(
            "--since-seq",
            metavar="<seq>",
            type=int,
            help="Only those raised or repeated after the one with this Seq",
        )
        parser.add_argument(
            "--limit", metavar="<count>", type=_positive, help="Only the latest so many"
        )

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        client = self.client
        names = (*_TEXT_FILTERS, "verdict", "severity", "seen_since", "since_seq")
        query = options.given(args, names) | project_attribute(client, args)
        query |= port_filter(client, args.port, query.get("project_id"))
        # Alerts outlive their monitor too.
        if args.monitor is not None:
            query["monitor_id"] = (
                _uuid(args.monitor) or client.find_monitor(args.monitor).id
            )
        if args.limit:
            alerts = client.latest_alerts(args.limit, **query)
        else:
            alerts = list(client.alerts(**query))
        return _TABLE.many(alerts, args.long)


def _uuid(text: str) -> str | None:
    pattern = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    return text if re.fullmatch(pattern, text) else None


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
    if not _uuid(text.lower()):
        raise CommandError(f"{text!r} is not an alert's ID, which is a UUID")
    return text.lower()
