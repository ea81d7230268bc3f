"""How the demo speaks. Each claim is checked before it is printed."""

import re
import shutil
import textwrap
from pathlib import Path

from flowtap.lab import processes
from flowtap.lab.errors import LabError
from flowtap.lab.lab import Lab


def default_engine() -> str:
    return "zeek" if shutil.which("zeek") else "none"


def gate_with(engine: str) -> str:
    return "the gate alone" if engine == "none" else f"the gate and {engine.title()}"


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def say(text: str) -> None:
    print(textwrap.indent(text.rstrip(), "   "), flush=True)


def require(holds: object, claim: str) -> None:
    if not holds:
        raise LabError(f"the demo failed: it expected that {claim}")


def show(lab: Lab, user: str, directory: Path, *argv: str, brief: bool = False) -> None:
    """Run a command that must succeed. `brief` leaves out its indented lines."""
    say(f"$ {' '.join(argv)}")
    result = lab.run(argv, user=user, cwd=directory)
    said = result.stdout + result.stderr
    say(re.sub(r"(?m)^ .*\n", "", said) if brief else said)
    require(result.returncode == 0, f"{argv[0]} would succeed")


def store_policy(lab: Lab, path: Path) -> None:
    """As demo, for the cloud to keep in force and for Horizon to show."""
    root = path.parents[1]
    create = ("openstack", "flowtap", "policy", "create")
    file = ("--file", str(path.relative_to(root)))
    wait = ("--wait", "--wait-timeout", str(processes.patience()))
    show(lab, "demo", root, *create, *file, *wait, "-c", "name", "-c", "status_detail")
