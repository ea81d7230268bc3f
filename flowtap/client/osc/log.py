"""``openstack flowtap log list``."""

import argparse
import datetime
import itertools
import json
import logging
from typing import Any

from flowtap.client.osc import base, options, times
from flowtap.client.osc.lookup import port_filter, project_attribute
from flowtap.client.osc.output import Formatted
from flowtap.client.records import COMMON, DESTINATION, SOURCE
from flowtap.model import limits

LOG = logging.getLogger(__name__)

_BRIEF = 100


def _condition(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not sign:
        raise argparse.ArgumentTypeError(f"{text!r} is not FIELD=VALUE")
    return name.strip(), value.strip()


class ListLog(base.Lister):
    """List a project's records in the logs of a monitor, by their time."""

    long_help = "Show whole records in a table, as the other formats do"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--monitor",
            metavar="<monitor>",
            required=True,
            help="The monitor (name or ID)",
        )
        parser.add_argument(
            "--log",
            metavar="<name>",
            dest="logs",
            action="append",
            help="Only this log, such as conn, http or eve (repeat option for several)",
        )
        times.add_since(parser, "since")
        parser.add_argument(
            "--until",
            metavar="<time>",
            type=times.past,
            help="Only those seen until then",
        )
        parser.add_argument(
            "--port", metavar="<port>", help="Only those of this port (name or ID)"
        )
        parser.add_argument(
            "--address", metavar="<address>", help="Only those from or to this address"
        )
        parser.add_argument(
            "--where",
            metavar="<field=value>",
            type=_condition,
            action="append",
            default=[],
            help="Only those with this value, as in id.resp_p=80 or http.hostname=shop "
            "(repeat option to demand several)",
        )
        parser.add_argument(
            "--limit",
            metavar="<count>",
            type=options.positive,
            default=1000,
            help="Stop after so many, the oldest of each log first (default: 1000)",
        )
        options.add_project(parser, "Another project's records")

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        client = self.client
        terms = options.given(args, ("logs", "since", "until", "address"))
        terms |= project_attribute(client, args)
        project_id = terms.get("project_id")
        terms["where"] = dict(args.where) | port_filter(client, args.port, project_id)
        terms["limit"] = min(args.limit + 1, limits.LOG_RECORDS[-1])
        monitor = client.find_monitor(args.monitor, project_id)
        records = client.logs(monitor, LOG.warning, **terms)
        found = sorted(itertools.islice(records, args.limit), key=lambda r: r["time"])
        if next(records, None):
            LOG.warning("There are more; raise --limit, or narrow it as with --since")
        headings = "Time", "Log", "Source", "Destination", "Record"
        return headings, [_row(each, args.long) for each in found]


def _row(found: dict[str, Any], long: bool) -> list[Any]:
    record = found["record"]
    moment = datetime.datetime.fromtimestamp(found["time"], datetime.UTC)
    ends = (
        " ".join(str(record[name]) for names in end for name in names if name in record)
        for end in (SOURCE, DESTINATION)
    )
    rest = json.dumps({k: v for k, v in record.items() if long or k not in COMMON})
    words = rest if long or len(rest) <= _BRIEF else f"{rest[:_BRIEF]}..."
    return [
        f"{moment:%Y-%m-%dT%H:%M:%SZ}",
        found["log"],
        *ends,
        Formatted(record, words),
    ]
