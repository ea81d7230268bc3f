"""Machines on which DevStack's phases run without touching this one."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.devstack.machine import Machine


@pytest.fixture(scope="session")
def devstack():
    path = os.environ.get("FLOWTAP_DEVSTACK")
    if not path:
        pytest.skip("FLOWTAP_DEVSTACK does not name a checkout of DevStack")
    if not Path(path, "stack.sh").is_file():
        pytest.fail(f"FLOWTAP_DEVSTACK is {path}, which has no stack.sh")
    if os.geteuid():
        pytest.skip("DevStack's phases run in namespaces, which need root")
    return Path(path).resolve()


@pytest.fixture(scope="module")
def make_machine(devstack, tmp_path_factory):
    """Each has an empty network namespace, so it reaches nothing."""
    holders = []

    def make(*configuration, **more):
        holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        holders.append(holder)
        assert holder.stdout.readline(), "cannot make a network namespace"
        enter = ["nsenter", f"--target={holder.pid}", "--net"]
        root = tmp_path_factory.mktemp("node")
        machine = Machine(root, devstack, lambda argv: [*enter, *argv])
        machine.configure(*configuration, **more)
        return machine

    yield make
    for holder in holders:
        holder.communicate()
