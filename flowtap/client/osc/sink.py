"""``openstack flowtap sink create``, ``list``, ``show``, ``delete``."""

import argparse

from flowtap.client.osc import base, options
from flowtap.client.osc.lookup import project_attribute
from flowtap.client.resources import FlowTapSink
from flowtap.model.alert import Severity

_TABLE = base.Table(
    short={"id": "ID", "name": "Name", "url": "URL", "status": "Status"},
    long={
        "status_detail": "Status Detail",
        "severity": "Severity",
        "delivered_seq": "Delivered Seq",
        "project_id": "Project",
    },
)


class _Show(base.ShowOne):
    def shown(self, sink: FlowTapSink, with_secret: bool) -> base.Shown:
        names, cells = _TABLE.one(sink)
        if not with_secret:
            return names, cells
        return [*names, "secret"], [*cells, self.client.sink_secret(sink)]


class CreateSink(_Show):
    """Send a project's alerts to a signed webhook or to syslog, from now on."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_name(parser, "sink", creating=True)
        parser.add_argument(
            "--url",
            metavar="<url>",
            required=True,
            help="https://HOST/PATH, http://HOST/PATH, syslog://HOST:PORT for TCP, or "
            "syslog+tls://HOST:PORT",
        )
        text = "Only the alerts of at least this severity"
        options.add_choice(parser, "--severity", Severity, text)
        options.add_project(parser, "The sink's project")
        options.add_wait(parser, "Wait until the sink has been reached")

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        client = self.client
        attrs = options.given(args, ("name", "url", "severity"))
        sink = client.create_sink(**attrs | project_attribute(client, args))
        if args.wait:
            with base.waiting("The sink was created, but has not been reached."):
                sink = client.wait_for_sink(sink, args.wait_timeout)
        return self.shown(sink, sink.is_webhook)


class ListSink(base.Lister):
    """List sinks."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_filters(parser)

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        query = options.given(args, ["name"]) | project_attribute(self.client, args)
        return _TABLE.many(self.client.sinks(**query), args.long)


class ShowSink(_Show):
    """Show a sink."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_subject(parser, "sink")
        parser.add_argument(
            "--secret",
            action="store_true",
            help="Also show the key that signs webhooks",
        )

    def take_action(self, args: argparse.Namespace) -> base.Shown:
        return self.shown(self.client.find_sink(args.sink), args.secret)


class DeleteSink(base.Delete):
    """Delete sinks. The alerts stay."""

    kind = FlowTapSink

    def delete(self, name: str, args: argparse.Namespace) -> None:
        self.client.delete_sink(self.client.find_sink(name))
