"""Start a program without the gate's capabilities."""

import os


def unprivileged() -> list[str]:
    """The start of its command."""
    argv = ["setpriv", "--no-new-privs", "--inh-caps=-all"]
    if os.geteuid() == 0:
        argv.append("--bounding-set=-bpf,-perfmon,-net_admin,-net_raw,-setpcap")
    return argv
