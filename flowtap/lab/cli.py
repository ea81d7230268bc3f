"""The flowtap-lab command."""

import argparse
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from flowtap.lab import horizon, layout
from flowtap.lab.errors import LabError
from flowtap.lab.host import Host
from flowtap.lab.kubernetes import plan as kubernetes
from flowtap.lab.kubernetes.cluster import Cluster
from flowtap.lab.lab import Lab
from flowtap.lab.options import BACKENDS, DATAPATHS, FEATURES, FIREWALLS, PARTS, Options
from flowtap.lab.services import KINDS
from flowtap.lab.users import USERS

Action = Callable[[Lab, argparse.Namespace], int | None]


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # argparse would also swallow any later "--", which belongs to the command.
    split = words.index("--") if "--" in words else len(words)
    parser = build_parser()
    args = parser.parse_args(words[:split])
    if "command" in args:
        args.command += words[split + 1 :]
        if not args.command:
            parser.error("give a command to run, after --")
    elif words[split + 1 :]:
        parser.error(f"unrecognized arguments: {' '.join(words[split:])}")
    # So that "up" cleans up after itself when it is told to end.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if os.geteuid():
            raise LabError("the lab lives in namespaces, so it needs root; use sudo")
        lab = Lab()
        if args.action not in (_up, _down, _status) and not lab.is_up():
            raise LabError(
                f"lab {lab.name} is not up; run 'flowtap-lab up', "
                "or choose another with FLOWTAP_LAB"
            )
        status = args.action(lab, args) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # Otherwise Python would hit the same error when it flushes at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except LabError as error:
        print(f"flowtap-lab: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("flowtap-lab: interrupted", file=sys.stderr)
        return 130


def _up(lab: Lab, args: argparse.Namespace) -> None:
    config: dict[str, dict[str, str]] = {}
    for section, key, value in args.set:
        config.setdefault(section, {})[key] = value
    options = Options(
        nodes=args.nodes,
        firewall=args.firewall,
        features=frozenset(args.features),
        without=frozenset(args.without),
        datapath=args.datapath,
        config=config,
        no_tunnels=frozenset(args.no_tunnels),
        mtu=args.mtu,
        backend=args.backend,
    )
    start = time.monotonic()

    def progress(message: str) -> None:
        print(f"[{time.monotonic() - start:5.1f} s] {message}", flush=True)

    lab.up(options, progress)
    progress(f"lab {lab.name} is up; its logs are in {lab.files.root / 'log'}")
    _tell_of_kubernetes(lab)
    _tell_of_horizon(lab)


def _tell_of_kubernetes(lab: Lab) -> None:
    if "kubernetes" in lab.options.features:
        print(
            "'flowtap-lab run -- kubectl' reaches Kubernetes, "
            f"with KUBECONFIG={kubernetes.kubeconfig(lab.files)}"
        )


def _tell_of_horizon(lab: Lab) -> None:
    if lab.options.has_openstack and lab.service("horizon").is_running():
        print(horizon.describe(lab.files))


def _down(lab: Lab, args: argparse.Namespace) -> None:
    lab.down()
    print(f"lab {lab.name} is down")


def _status(lab: Lab, args: argparse.Namespace) -> int:
    if not lab.is_up():
        partly = "starting, or has crashed; 'flowtap-lab down' removes it"
        print(f"lab {lab.name} is {partly if lab.files.root.exists() else 'down'}")
        others = sorted(p.parent.name for p in layout.ROOT.glob("*/options.json"))
        if others := [name for name in others if name != lab.name]:
            print(f"FLOWTAP_LAB selects one of the others: {', '.join(others)}")
        return 1
    print(f"lab {lab.name} is up; its logs are in {lab.files.root / 'log'}")
    for service in lab.services():
        state = "running" if service.is_running() else "stopped"
        print(f"  {service.label:<23} {state}")
    for vm in lab.vms():
        print(f"  vm {vm.name:<20} node {vm.node}  {vm.port_id}  {' '.join(vm.ips)}")
    _tell_of_kubernetes(lab)
    _tell_of_horizon(lab)
    return 0


def _become(host: Host, command: list[str]) -> NoReturn:
    """Replace this process, so that streams, signals and status pass through."""
    argv = [os.fspath(word) for word in host.command(command)]
    # Python ignores these, and that would be inherited.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(argv[0], argv, host.environment())


def _enter_node(lab: Lab, args: argparse.Namespace) -> None:
    if args.node.isdecimal():
        _become(lab.node(int(args.node)), args.command)
    nodes = {node.name: node for node in Cluster(lab).nodes}
    _become(nodes[args.node], args.command)


def _create_vm(lab: Lab, args: argparse.Namespace) -> None:
    vm = lab.create_vm(args.name, args.port, args.node, args.dhcp)
    print(f"{vm.name} is on node {vm.node}: {' '.join([vm.mac, *vm.ips])}")


def _start_monitor(lab: Lab, args: argparse.Namespace) -> None:
    # Only here, since it imports the daemon's libraries.
    from flowtap.lab import monitor

    vm = lab.vm(args.vm)
    if args.user:
        credential = monitor.credential_for(lab, args.monitor, args.user)
        name, login = credential.monitor_id, credential.login
    else:
        name, login = args.monitor, monitor.login_for(lab, vm)
    daemon = monitor.start(lab, vm, name, args.engine, login=login)
    print(f"{vm.name} is member {daemon.member_id}; see {daemon.log_directory}")


def _control_service(lab: Lab, args: argparse.Namespace) -> None:
    getattr(lab.service(args.name, args.node), args.verb)()
    if args.name == "horizon":
        _tell_of_horizon(lab)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _numbers(text: str) -> list[int]:
    if not all(name.isdecimal() for name in _names(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of node numbers")
    return [int(name) for name in _names(text)]


def _node(text: str) -> str:
    if not (text.isdecimal() or text in map(kubernetes.node_name, kubernetes.NUMBERS)):
        raise argparse.ArgumentTypeError(f"{text!r} is no node's number or name")
    return text


def _setting(text: str) -> tuple[str, str, str]:
    name, equals, value = text.partition("=")
    section, _, key = name.strip().partition(".")
    if not (equals and section and key):
        raise argparse.ArgumentTypeError(f"{text!r} is not SECTION.KEY=VALUE")
    return section, key, value


def _add(group: Any, name: str, action: Action, help: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = group.add_parser(
        name, help=help, description=help
    )
    parser.set_defaults(action=action)
    return parser


def _add_command(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("command", nargs="*", default=[], metavar="-- CMD")


def _add_up_options(up: argparse.ArgumentParser) -> None:
    def add_list(flag: str, **kwargs: Any) -> None:
        up.add_argument(flag, action="extend", default=[], **kwargs)

    up.add_argument("--nodes", type=int, default=3, metavar="N", help="default: 3")
    up.add_argument(
        "--backend",
        choices=BACKENDS,
        default=BACKENDS[0],
        help="ML2/OVS or ML2/OVN; default: ovs",
    )
    up.add_argument(
        "--firewall",
        default=FIREWALLS[0],
        metavar="DRIVER[,...]",
        help=f"one for all nodes, or one for each: {', '.join(FIREWALLS)}",
    )
    add_list(
        "--with",
        dest="features",
        type=_names,
        metavar="FEATURE[,...]",
        help=", ".join(FEATURES),
    )
    add_list(
        "--without",
        type=_names,
        metavar="PART[,...]",
        help=f"what to leave out: {', '.join(PARTS)}",
    )
    add_list(
        "--no-tunnels", type=_numbers, metavar="N[,...]", help="nodes without br-tun"
    )
    up.add_argument(
        "--datapath",
        choices=DATAPATHS,
        default=DATAPATHS[0],
        help="system needs the openvswitch kernel module; default: netdev",
    )
    up.add_argument(
        "--mtu", type=int, default=1500, help="of the physical links; default: 1500"
    )
    up.add_argument(
        "--set",
        type=_setting,
        action="append",
        default=[],
        metavar="SECTION.KEY=VALUE",
        help="a Neutron option for the server and the agents; may be repeated",
    )


def _add_vm_commands(vm: Any) -> None:
    def add(name: str, action: Action, help: str) -> argparse.ArgumentParser:
        parser = _add(vm, name, action, help)
        parser.add_argument("name", metavar="NAME")
        return parser

    create = add("create", _create_vm, "boot a VM on a port and wait until ACTIVE")
    create.add_argument("--port", required=True, help="its name or id")
    create.add_argument("--node", type=int, default=1, metavar="N", help="default: 1")
    create.add_argument("--dhcp", action="store_true", help="get IPv4 by DHCP")
    _add_command(
        add("exec", lambda lab, a: _become(lab.vm(a.name), a.command), "run a command")
    )
    migrate = add(
        "migrate", lambda lab, a: lab.vm(a.name).migrate(a.node), "move it, live"
    )
    migrate.add_argument("--node", type=int, required=True, metavar="N")
    add("delete", lambda lab, a: lab.vm(a.name).delete(), "remove it; its port stays")


def _add_monitor_commands(monitor: Any) -> None:
    start = _add(monitor, "start", _start_monitor, "run flowtap-monitor in a VM")
    start.add_argument("vm", metavar="VM")
    start.add_argument(
        "--monitor", required=True, help="one of the VM's project, by name or id"
    )
    start.add_argument(
        "--as",
        dest="user",
        choices=USERS,
        help="use a credential of this user that can do only the daemon's job; "
        "default: the user monitor, which is given its role in that project",
    )
    start.add_argument(
        "--engine", choices=("zeek", "suricata", "none"), help="default: the daemon's"
    )


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="flowtap-lab",
        description="A real Keystone, Neutron and Open vSwitch cloud in namespaces.",
        epilog="FLOWTAP_LAB=name selects one of several labs on a machine.",
    )
    top = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_up_options(_add(top, "up", _up, "bring the lab up"))
    _add(top, "down", _down, "remove the lab and all that runs in it")
    _add(top, "status", _status, "list services and VMs; exits 0 when the lab is up")

    run = _add(
        top,
        "run",
        lambda lab, a: _become(lab.shell(a.user), a.command),
        "run a command where the API is reachable, with a user's OS_* variables",
    )
    run.add_argument("--as", dest="user", choices=USERS, default="admin")
    _add_command(run)

    vm = top.add_parser("vm", help="create, enter, migrate or delete a VM")
    _add_vm_commands(vm.add_subparsers(required=True, metavar="COMMAND"))

    monitor = top.add_parser("monitor", help="make a VM a member of a monitor")
    _add_monitor_commands(monitor.add_subparsers(required=True, metavar="COMMAND"))

    node = top.add_parser("node", help="enter a node")
    enter = _add(
        node.add_subparsers(required=True, metavar="COMMAND"),
        "exec",
        _enter_node,
        "run a command; ovs-ofctl and ovs-vsctl reach that node's switch",
    )
    enter.add_argument(
        "node", type=_node, metavar="N", help="its number, or kube1 or kube2"
    )
    _add_command(enter)

    service = _add(top, "service", _control_service, "stop or start a daemon")
    service.add_argument("verb", choices=("stop", "start", "restart", "kill"))
    service.add_argument("name", metavar="NAME", help=", ".join(KINDS))
    service.add_argument("--node", type=int, metavar="N")
    return parser
