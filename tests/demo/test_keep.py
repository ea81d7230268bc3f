"""What ``tools/demo --keep`` leaves for the newcomer, once it has ended."""

import os
import pathlib
import shlex
import subprocess
import sys
import uuid

import pytest

from flowtap.lab.lab import Lab

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


@pytest.fixture
def own_lab():
    lab = Lab(f"keep-{uuid.uuid4().hex[:8]}")
    yield lab
    lab.down()


def test_the_store_still_rents_and_is_still_guarded(own_lab):
    printed = subprocess.check_output(
        [sys.executable, "-m", "flowtap.lab.demo", "--keep"],
        cwd=pathlib.Path(__file__).parents[2],
        env=os.environ | {"FLOWTAP_LAB": own_lab.name},
        text=True,
    )
    steps = printed.partition("== In a browser")[2].splitlines()
    customer = own_lab.vm("customers")
    rent, trespass = (
        customer.run(shlex.split(line.partition(" -- ")[2]))
        for line in steps
        if " vm exec customers " in line
    )
    assert " 200 " in rent.stdout
    assert " 403 " in trespass.stdout and "FlowTap" in trespass.stdout
