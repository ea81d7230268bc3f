"""Run Tempest against a lab: FlowTap's tests, and Neutron's of ports and groups.

python -m tests.tempest.run [--regex REGEX] [--workspace DIRECTORY]
"""

import argparse
import contextlib
import os
import signal
import sys
import tempfile
import uuid
from pathlib import Path

from flowtap.lab.errors import LabError
from flowtap.lab.lab import Lab
from flowtap.lab.options import Options
from tests.tempest import cloud, results

OURS = r"^flowtap_tempest_plugin\."
NEUTRONS = (
    r"^neutron_tempest_plugin\.api\.(admin\.)?"
    r"test_(ports|security_groups|extension_driver_port_security)(_negative|_admin)?\."
)

# Without these, Neutron's tests of them would be skipped.
EXTENSION_DRIVERS = [
    *("port_security", "qos", "dns_domain_ports", "port_trusted"),
    "tag_ports_during_bulk_creation",
]
OPTIONS = Options(
    nodes=2,
    features={"l3"},
    config={
        "DEFAULT": {"dns_domain": "lab.example."},
        # Neutron's defaults. Its tests use these up, and the lab's are far higher.
        "quotas": {"quota_security_group": 10, "quota_security_group_rule": 100},
        "ml2": {"extension_drivers": EXTENSION_DRIVERS},
    },
)


@contextlib.contextmanager
def running_lab():
    name = os.environ.get("FLOWTAP_LAB")
    if name and Lab(name).is_up():
        yield Lab(name)
        return
    lab = Lab(f"tempest-{uuid.uuid4().hex[:8]}")
    lab.up(OPTIONS, lambda message: print(message, flush=True))
    try:
        yield lab
    finally:
        lab.down()


def run_tempest(lab, workspace, regexes):
    """What went wrong, if anything."""
    config = workspace / "tempest.conf"
    cloud.write_config(lab, config)
    before = cloud.contents(lab)
    command = ["tempest", "run", "--config-file", config, "--concurrency", "2"]
    command += ["--regex", "|".join(regexes)]
    status = lab.run(command, cwd=workspace, capture_output=False).returncode
    outcomes = results.read_last(workspace)
    print(*results.summary(outcomes), sep="\n")
    faults = results.faults(outcomes, regexes, never_skipped=OURS)
    faults += [f"left behind: {each}" for each in sorted(cloud.contents(lab) - before)]
    return faults or ([f"tempest exited with {status}"] if status else [])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--regex", help="run the tests that match this instead")
    parser.add_argument(
        "--workspace", type=Path, help="keep tempest.conf, the log and results here"
    )
    args = parser.parse_args()
    # A run that is told to end must still take its lab down.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory() as scratch, running_lab() as lab:
            workspace = (args.workspace or Path(scratch)).resolve()
            workspace.mkdir(parents=True, exist_ok=True)
            regexes = [args.regex] if args.regex else [OURS, NEUTRONS]
            faults = run_tempest(lab, workspace, regexes)
    except LabError as error:
        faults = [str(error)]
    for fault in faults:
        print(f"FAILED: {fault}", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
