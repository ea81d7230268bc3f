"""Start the commands that need an extra, or say which one to install."""

import importlib
import importlib.metadata
import re
import sys

_PROJECT = "networking-flowtap"


def agent() -> int:
    return _run("flowtap-agent", "ovn", "flowtap_agent.ovn.main")


def edge() -> int:
    return _run("flowtap-edge", "edge", "flowtap.edge.main")


def lab() -> int:
    return _run("flowtap-lab", "lab", "flowtap.lab.cli")


def monitor() -> int:
    return _run("flowtap-monitor", "monitor", "flowtap.monitor.daemon.main")


def pods() -> int:
    return _run("flowtap-pods", "pods", "flowtap.pods.main")


def _run(command: str, extra: str, module: str) -> int:
    # A trial import would prove little, since much is imported only by child processes.
    if missing := [name for name in _needs(extra) if not _is_installed(name)]:
        print(
            f"{command}: error: it needs {', '.join(missing)}; "
            f"install {_PROJECT}[{extra}]",
            file=sys.stderr,
        )
        return 1
    return int(importlib.import_module(module).main())


def _needs(extra: str) -> list[str]:
    pattern = re.compile(rf"""([\w.-]+).*\bextra == ["']{extra}["']""")
    lines = importlib.metadata.requires(_PROJECT) or ()
    return sorted({found[1] for line in lines if (found := pattern.match(line))})


def _is_installed(name: str) -> bool:
    return any(importlib.metadata.distributions(name=name))
