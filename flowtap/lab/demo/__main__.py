"""The command that tools/demo runs."""

import argparse
import shlex
import shutil
import signal
import sys
from pathlib import Path

from flowtap.lab.demo.story import ATTACK, ENGINES, Story, default_engine, heading, say
from flowtap.lab.errors import LabError
from flowtap.lab.lab import Lab


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tools/demo",
        description="Start a three-node cloud, apply two policies, and watch and "
        "block real requests.",
    )
    parser.add_argument(
        "--keep", action="store_true", help="leave the lab up, to try things on"
    )
    parser.add_argument(
        "--engine",
        choices=ENGINES,
        default=default_engine(),
        help="of the passive monitors (default: zeek if it is installed)",
    )
    return parser


def _suggest(lab: Lab, story: Story) -> None:
    chosen = "" if lab.name == "default" else f"FLOWTAP_LAB={lab.name} "
    command = f"sudo {chosen}.venv/bin/flowtap-lab"
    as_demo = f"{command} run --as demo --"
    heading("The lab is still up. Things to try:")
    say(
        f"{as_demo} openstack flowtap list\n"
        f"{as_demo} openstack flowtap trace shop --packet tcp,tp_dst=80\n"
        f"{command} vm exec client -- curl -m3 {shlex.quote(story.shop.url(ATTACK))}\n"
        f"{as_demo} openstack flowtap create --src client --dst ids-1 --wait\n"
        f"{command} vm exec ids-1 -- tcpdump -ni eth0\n"
        f"{command} vm migrate shop --node 2\n"
        f"{as_demo} ftc destroy policies/public-waf.dl\n"
        f"{command} down\n"
        f"\nThe monitors' logs are in {story.directory}."
    )


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    if not shutil.which(args.engine):
        parser.error(f"{args.engine} is not on PATH")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        lab = Lab()
        heading("Starting Keystone, Neutron and three Open vSwitch nodes")
        lab.up(progress=say)
        try:
            story = Story(lab, Path("policies").absolute(), args.engine)
            story.watch()
            story.protect()
            heading(f"Done. Passive engine: {args.engine}. Inline engine: suricata.")
            if args.keep:
                _suggest(lab, story)
        finally:
            if not args.keep:
                lab.down()
    except LabError as error:
        print(f"demo: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
