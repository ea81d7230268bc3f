"""``openstack flowtap monitor credential create``."""

import argparse

from flowtap.client.calls.credentials import INTERFACE
from flowtap.client.osc import base, options
from flowtap.client.osc.lookup import find_port


def _interface(text: str) -> str:
    if not INTERFACE.match(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name such as ens4")
    return text


class CreateCredential(base.Command):
    """Print a configuration for flowtap-monitor, with a login for its job alone."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_subject(parser, "monitor")
        parser.add_argument(
            "--nic",
            metavar="<nic>",
            type=_interface,
            required=True,
            help="The VM's interface at which frames arrive, such as ens4",
        )
        parser.add_argument(
            "--port",
            metavar="<port>",
            help="That interface's port (name or ID; default: the daemon finds it in "
            "cloud-init's data)",
        )

    def take_action(self, args: argparse.Namespace) -> None:
        client = self.client
        monitor = client.find_monitor(args.monitor)
        port_id = None
        if args.port is not None:
            port_id = find_port(client, args.port, monitor.project_id).id
        credential = client.create_monitor_credential(monitor)
        self.app.stdout.write(credential.configuration(args.nic, port_id))
