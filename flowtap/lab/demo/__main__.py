"""The command that tools/demo runs."""

import argparse
import contextlib
import shlex
import shutil
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from flowtap.client.api import Client
from flowtap.lab import horizon
from flowtap.lab.demo import app
from flowtap.lab.demo.flood import Flood
from flowtap.lab.demo.pods.story import Threats, lab_options
from flowtap.lab.demo.rentals import Rentals
from flowtap.lab.demo.taps import ATTACK, ENGINES, Story
from flowtap.lab.demo.telling import default_engine, gate_with, heading, say, show
from flowtap.lab.demo.tour import Tour, command
from flowtap.lab.errors import LabError
from flowtap.lab.lab import Lab
from flowtap.lab.options import BACKENDS, Options
from flowtap.lab.store.deployment import Store

_AS_DEMO = "run --as demo --"


class _Next(NamedTuple):
    """What to try in a lab that is kept."""

    commands: list[str]
    tour: Callable[[], str] | None = None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tools/demo",
        description="Start a three-node cloud, run an application in it, and stop "
        "attacks on it with a policy.",
    )
    parser.add_argument(
        "--keep",
        action="store_true",
        help="leave the lab up, with Horizon, to try things on",
    )
    parser.add_argument(
        "--backend",
        choices=BACKENDS,
        default="ovs",
        help="Neutron's back end (default: ovs)",
    )
    parser.add_argument(
        "--engine",
        choices=(*ENGINES, "none"),
        default=default_engine(),
        help="reads the monitors' traffic; the gate needs none, and taps then takes "
        "suricata (default: zeek if it is installed, else none)",
    )
    parser.add_argument(
        "--story",
        choices=_STORIES,
        default="store",
        help="store confines the services of a DVD rental store; taps copies a web "
        "shop's requests to an IDS and passes them through a WAF; app "
        "confines nginx, Django and Celery by a policy drawn from their traffic; "
        "edge keeps a flood away from a floating IP; pods attacks the pods of "
        "a real Kubernetes, which has no OpenStack, engine or back end "
        "(default: store)",
    )
    return parser


def _store(lab: Lab, policies: Path, engine: str, undo: contextlib.ExitStack) -> _Next:
    heading("Starting the DVD store: six services, MariaDB and RabbitMQ, each in a VM")
    store = Store(lab)
    story = Rentals(store, policies, engine)
    story.unprotected()
    heading(f"Starting a shared monitor, with {gate_with(engine)} on each node")
    undo.enter_context(store.guarded(engine))
    # The stored policy goes first, since it would restore the contracts while their
    # monitor is removed.
    undo.callback(_delete_policies, lab)
    story.protected(stored=True)
    heading("The alerts")
    show(lab, "demo", Path(), "openstack", "flowtap", "alert", "list")
    heading(f"Done. Engine: {engine}.")
    rental = """--json '{"user": "bob", "dvd": 3}'"""
    front, database = (store.addresses[n] for n in ("contract-update", "database"))
    owner = store.client.find_policy(story.policy.stem).id
    commands = [
        f"vm exec customers -- curl -i {rental} http://{front}/rentals",
        f"vm exec shipping -- curl http://{database}:3306",
        f"{_AS_DEMO} openstack flowtap alert list",
        f"{_AS_DEMO} ftc explain {story.policy} --name {owner} --port shipping",
        "run -- openstack flowtap monitor member list guard",
    ]
    return _Next(commands, lambda: Tour(store).steps())


def _taps(lab: Lab, policies: Path, engine: str, undo: contextlib.ExitStack) -> _Next:
    engine = engine if engine in ENGINES else "suricata"
    story = Story(lab, policies, engine)
    story.watch()
    story.protect(stored=True)
    heading(f"Done. Passive engine: {engine}. Inline engine: suricata.")
    commands = [
        f"{_AS_DEMO} openstack flowtap list",
        f"{_AS_DEMO} openstack flowtap trace shop --packet tcp,tp_dst=80",
        f"vm exec client -- curl -m3 {shlex.quote(story.shop.url(ATTACK))}",
        f"{_AS_DEMO} openstack flowtap create --src client --dst ids-1 --wait",
        "vm exec ids-1 -- tcpdump -ni eth0",
        "vm migrate shop --node 2",
        f"{_AS_DEMO} openstack flowtap policy delete public-waf",
    ]
    return _Next(commands)


def _app(lab: Lab, policies: Path, engine: str, undo: contextlib.ExitStack) -> _Next:
    return _Next(app.tell(lab, policies, engine, undo))


def _edge(lab: Lab, policies: Path, engine: str, undo: contextlib.ExitStack) -> _Next:
    story = Flood(lab)
    story.tell()
    heading("Done.")
    commands = [
        "run -- openstack flowtap edge shard list",
        "run -- openstack flowtap edge shard drain edge1",
        f"{_AS_DEMO} openstack flowtap edge address show {story.address}",
    ]
    return _Next(commands)


def _pods(lab: Lab, policies: Path, engine: str, undo: contextlib.ExitStack) -> _Next:
    story = Threats(lab)
    story.tell()
    heading("Done.")
    commands = [
        "run -- kubectl get pods --all-namespaces --output=wide",
        f"run -- {shlex.join(story.explain('cache'))}",
        "run -- kubectl label -n shop pod/guest app=web --overwrite",
    ]
    return _Next(commands)


_STORIES = {"store": _store, "taps": _taps, "app": _app, "edge": _edge, "pods": _pods}


def _start(lab: Lab, args: argparse.Namespace) -> None:
    if args.story == "pods":
        options = lab_options()
        heading("Starting Kubernetes, with two nodes")
    else:
        kind = "OVN" if args.backend == "ovn" else "Open vSwitch"
        heading(f"Starting Keystone, Neutron and three {kind} nodes")
        features = frozenset({"horizon"} if args.keep else ())
        if args.story == "edge":
            features |= {"edge"}
        options = Options(features=features, backend=args.backend)
    lab.up(options, say)


def _suggest(lab: Lab, ideas: _Next) -> None:
    heading("The lab is still up. Things to try:")
    for words in (*ideas.commands, "down"):
        say(command(lab, words))
    say(f"\nAll logs are under {lab.files.root}.")
    if "horizon" in lab.options.features:
        heading("In a browser")
        say(horizon.describe(lab.files))
    if ideas.tour:
        say(f"\n{ideas.tour()}")


def _delete_policies(lab: Lab) -> None:
    client = Client(lab.connect("demo"))
    for policy in list(client.policies()):
        client.delete_policy(policy)


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    if args.engine in ENGINES and not shutil.which(args.engine):
        parser.error(f"{args.engine} is not on PATH")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        lab = Lab()
        _start(lab, args)
        with contextlib.ExitStack() as undo:
            undo.callback(lab.down)
            try:
                tell = _STORIES[args.story]
                ideas = tell(lab, Path("policies").absolute(), args.engine, undo)
            finally:
                if args.keep:
                    undo.pop_all()
        if args.keep:
            _suggest(lab, ideas)
    except LabError as error:
        print(f"demo: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
