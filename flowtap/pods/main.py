"""The ``flowtap-pods`` command."""

import argparse
import contextlib
import importlib.metadata
import ipaddress
import json
import logging
import os
import shutil
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import prettytable

from flowtap.model.alert import printable
from flowtap.model.rules import Mode
from flowtap.pod_sync import STATE_DIRECTORY
from flowtap.pods import control
from flowtap.pods.cloud import command as cloud_command
from flowtap.pods.errors import PodsError
from ftc.errors import FtcError

if TYPE_CHECKING:
    from flowtap.pods.cni.installation import Installation
    from flowtap.pods.world import Source

_NAME = "flowtap-pods"


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    # As a container's first process, it would ignore a signal that it does not handle.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s"
    )
    # It has a line for each request.
    logging.getLogger("httpx2").setLevel(logging.WARNING)
    try:
        return int(args.command(args) or 0)
    except (PodsError, FtcError, OSError) as error:
        print(f"{_NAME}: error: {error}", file=sys.stderr)
        return 1


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=_NAME, description="Enforce a policy at each pod of this node."
    )
    version = importlib.metadata.version("networking-flowtap")
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(command: Callable[..., object], text: str) -> argparse.ArgumentParser:
        one = commands.add_parser(
            command.__name__.strip("_"), help=text, description=text
        )
        one.set_defaults(command=command)
        return one

    run = add(_run, "give each pod its stack, and keep that true to the policy")
    status = add(_status, "list this node's pods; it fails unless all are protected")
    explain = add(_explain, "say what a pod's stack does, and why")
    remove = add(_remove, "take FlowTap off this node, and leave its pods running")
    cloud = add(_cloud, "enforce the policy's other half in an OpenStack project")
    for one in (run, cloud):
        _add_policy(one)
    for one in (run, status, explain, remove):
        one.add_argument(
            "--state-directory",
            type=Path,
            default=Path(STATE_DIRECTORY),
            metavar="DIR",
            help="has the sockets and the private namespace; default %(default)s",
        )
    for one in (run, remove):
        one.add_argument(
            "--cni-bin-dir",
            type=Path,
            metavar="DIR",
            help="where the plugin is installed",
        )
        one.add_argument(
            "--cni-conf-dir",
            type=Path,
            metavar="DIR",
            help="the plugin is chained into its first network",
        )
    run.add_argument(
        "--node",
        default=socket.gethostname(),
        metavar="NAME",
        help="as Kubernetes names it; default: the host name",
    )
    run.add_argument(
        "--node-address",
        type=ipaddress.ip_address,
        metavar="IP",
        help="where the tunnel from other nodes ends",
    )
    run.add_argument(
        "--across-nodes",
        choices=["wireguard", "vxlan"],
        default="wireguard",
        help="vxlan is faster, but hosts can read and forge it; default %(default)s",
    )
    run.add_argument(
        "--log-directory",
        type=Path,
        default=Path("/var/log", _NAME),
        metavar="DIR",
        help="gets alerts.log and links.json; default %(default)s",
    )
    status.add_argument("--json", action="store_true", help="with each pod's counters")
    explain.add_argument(
        "pod", metavar="POD", help="NAMESPACE/NAME, a name, a uid or an address"
    )
    cloud_command.add_arguments(cloud)
    return parser


def _add_policy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--policy",
        type=Path,
        nargs="+",
        action="extend",
        required=True,
        metavar="PATH",
        help="a file or a directory, which is read again when it changes",
    )
    parser.add_argument(
        "--mode",
        type=Mode,
        choices=list(Mode),
        default=Mode.ENFORCE,
        help="audit blocks nothing; default %(default)s",
    )
    cluster = parser.add_mutually_exclusive_group()
    cluster.add_argument(
        "--kubeconfig", type=Path, metavar="FILE", help="of the cluster"
    )
    cluster.add_argument(
        "--in-cluster", action="store_true", help="use this pod's service account"
    )
    parser.add_argument(
        "--namespace",
        default="flowtap",
        metavar="NAME",
        help="FlowTap's own in the cluster; default %(default)s",
    )


def _installation(args: argparse.Namespace) -> "Installation | None":
    from flowtap.pods.cni.installation import Installation

    if os.geteuid():
        raise PodsError("only root can change a pod's devices; use sudo")
    if bool(args.cni_bin_dir) != bool(args.cni_conf_dir):
        raise PodsError("give both of --cni-bin-dir and --cni-conf-dir, or neither")
    places = args.cni_bin_dir, args.cni_conf_dir, args.state_directory.absolute()
    return Installation(*places) if args.cni_bin_dir else None


def _run(args: argparse.Namespace) -> None:
    from flowtap.pods import daemon, tunnel

    has_cluster = args.kubeconfig or args.in_cluster
    if bool(has_cluster) != bool(args.node_address):
        raise PodsError(
            "--node-address goes with --kubeconfig or --in-cluster; give both"
        )

    def source(changed: Callable[[], None]) -> "Source":
        if not has_cluster:
            from flowtap.pods.standalone import Standalone

            return Standalone(args.node)
        from flowtap.pods.kubernetes.source import Kubernetes

        return Kubernetes(args.kubeconfig, args.node, args.namespace, changed)

    settings = daemon.Settings(
        *(args.node, args.policy, args.mode, args.state_directory, args.log_directory),
        args.node_address and str(args.node_address),
        tunnel.Kind(args.across_nodes),
        _installation(args),
    )
    daemon.Daemon(settings, source).run()


def _cloud(args: argparse.Namespace) -> None:
    cloud_command.run(args)


def _remove(args: argparse.Namespace) -> None:
    from flowtap.pods import daemon, home, residents

    installation, state = _installation(args), args.state_directory
    daemon.claim(state)
    if installation:
        installation.remove()
    private = home.Home(state)
    if private.exists:
        residents.Residents(private, state, lambda: None).release()
        # A namespace's devices go only some time after the namespace.
        private.delete(*private.devices() - {1})
    private.destroy()
    shutil.rmtree(state / "members", ignore_errors=True)
    for name in ("control", "pods.json", "members.json", "policy.json", "verdict.json"):
        (state / name).unlink(missing_ok=True)
    # In a container it is a mount point.
    with contextlib.suppress(OSError):
        state.rmdir()


def _status(args: argparse.Namespace) -> int:
    said = control.ask(args.state_directory / "control", {"type": "query"})
    if args.json:
        print(json.dumps(said, indent=2))
        return not said["is_ready"]
    table = prettytable.PrettyTable(
        ["Pod", "Addresses", "Service", "State", "Path", "Detail"], align="l"
    )
    for pod in said["pods"]:
        cells = [
            *(pod["pod"], " ".join(pod["addresses"]), " ".join(pod["services"])),
            *(pod["state"], "direct" if pod["is_direct"] else "CNI"),
            "; ".join(pod["details"]),
        ]
        table.add_row(list(map(printable, cells)))
    print(f"Node {said['node']} is in the mode {said['mode']}.", table, sep="\n")
    for each in said["members"]:
        state = (
            f"serves {each['pods']} pods" if each["is_running"] else "is not running"
        )
        print(printable(f"The {each['mode']} member of {each['monitor']} {state}."))
    for label, lines in (("Error: ", said["troubles"]), ("", said["warnings"])):
        for line in lines:
            print(label + "\n".join(map(printable, line.splitlines())))
    return not said["is_ready"]


def _explain(args: argparse.Namespace) -> None:
    query = {"type": "query", "pod": args.pod}
    lines = control.ask(args.state_directory / "control", query)["lines"]
    print(*map(printable, lines), sep="\n")
