"""``openstack flowtap quarantine``."""

import argparse

from osc_lib.exceptions import CommandError

from flowtap.client.calls.waiting import NotYet, wait
from flowtap.client.osc import base, options
from flowtap.client.osc.lookup import find_port
from flowtap.client.resources import FlowTap
from flowtap.model.alert import printable
from flowtap.model.contract import Status


class Quarantine(base.Command):
    """Shut a port in at once, open connections too, or release it."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_subject(parser, "port")
        parser.add_argument(
            "--allow-ssh-from",
            metavar="<cidr>",
            action="append",
            default=[],
            help="Keep SSH open from this address or network (repeat option to add "
            "several)",
        )
        parser.add_argument(
            "--evidence",
            metavar="<monitor>",
            help="Copy what the port tries to this passive monitor (name or ID)",
        )
        parser.add_argument(
            "--release", action="store_true", help="Undo the port's quarantine"
        )
        options.add_timeout(parser, "How long to wait for the port's node")

    def take_action(self, args: argparse.Namespace) -> None:
        if args.release and (args.allow_ssh_from or args.evidence is not None):
            raise CommandError("--release goes without --allow-ssh-from and --evidence")
        client = self.client
        port = find_port(client, args.port, None)
        label = printable(f"{port.name} ({port.id})" if port.name else port.id)
        if args.release:
            said = "is released" if client.release(port.id) else "is not in quarantine"
            print(f"Port {label} {said}.", file=self.app.stdout)
            return
        evidence = None
        if args.evidence is not None:
            evidence = client.find_monitor(args.evidence, port.project_id)
        contract = client.quarantine(port, args.allow_ssh_from, evidence)

        def poll() -> FlowTap:
            now = client.get_flowtap(contract)
            # A port that is not in use has no node to wait for.
            is_idle = now.status == Status.DOWN and port.status != "ACTIVE"
            if now.status != Status.ACTIVE and not is_idle:
                failed = [now.id] if now.status == Status.ERROR else []
                raise NotYet(f"it is {now.status}: {now.status_detail}", failed)
            return now

        with base.waiting(f"The quarantine of port {label} is not in force yet:"):
            is_active = wait(poll, args.wait_timeout).status == Status.ACTIVE
        when = (
            "is in quarantine" if is_active else "is down, and will start in quarantine"
        )
        print(f"Port {label} {when}.", file=self.app.stdout)
