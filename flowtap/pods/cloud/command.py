"""The options of ``flowtap-pods cloud``, and its start."""

import argparse
import threading

from flowtap.pods.errors import PodsError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--os-cloud",
        metavar="NAME",
        help="the entry of clouds.yaml to log in with; default: the OS_* variables",
    )
    parser.add_argument(
        "--name",
        help="the owner of the contracts and the address book; default: kubernetes- "
        "and the uid of the namespace kube-system",
    )


def run(args: argparse.Namespace) -> None:
    """It may be ended at any moment. It raises only if it cannot start."""
    # Not at the top, since every other command would pay a second for them.
    from flowtap.pods.cloud import daemon
    from flowtap.pods.policy import PolicyFiles

    if not (args.kubeconfig or args.in_cluster):
        raise PodsError("say where the cluster is: give --kubeconfig or --in-cluster")
    if args.name is not None and not 0 < len(args.name.strip()) <= 255:
        raise PodsError("--name needs from 1 to 255 characters")
    files = PolicyFiles(args.policy, args.mode)
    daemon.start(files, args.kubeconfig, args.namespace, args.os_cloud, args.name)
    threading.Event().wait()
