"""Nothing of a lab outlives it, however it ends."""

import contextlib
import os
import signal
import subprocess
import uuid
from pathlib import Path

import psutil
import pytest

from flowtap.lab.errors import LabError
from flowtap.lab.lab import Lab
from flowtap.lab.options import Options
from tests.lab.cloud import cli, command

pytestmark = [pytest.mark.slow, pytest.mark.lab]


@pytest.fixture
def doomed():
    lab = Lab(f"test-{uuid.uuid4().hex[:8]}")
    yield lab
    lab.down()


def members(lab):
    """Found by their environment, which is not how the lab finds them."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("FLOWTAP_LAB") == lab.name:
                found.append(process)
    return found


def assert_gone(lab):
    assert members(lab) == []
    assert not lab.files.root.exists()
    assert lab.name not in Path("/proc/self/mountinfo").read_text()


@contextlib.contextmanager
def half_up(lab):
    words = command(lab.name, "up", "--nodes=1", "--without=plugin,agent")
    with subprocess.Popen(words, stdout=-1, text=True, start_new_session=True) as up:
        assert any("vswitchd is ready" in line for line in up.stdout)
        assert len(members(lab)) > 5
        yield up


def test_ctrl_c(doomed):
    devices = os.listdir("/sys/class/net")
    with half_up(doomed) as up:
        assert os.listdir("/sys/class/net") == devices
        os.killpg(up.pid, signal.SIGINT)
        assert up.wait() == 130
    assert_gone(doomed)


def test_down_after_a_crash(doomed):
    with half_up(doomed) as up:
        up.kill()
    doomed.node(1).check(["sh", "-c", "setsid sleep 999 >/dev/null 2>&1 &"])
    for host in (doomed.control, doomed.fabric, doomed.node(1)):
        os.kill(host.pid, signal.SIGKILL)
    status = cli(doomed.name, "status")
    assert (status.returncode, "crashed" in status.stdout) == (1, True)
    assert cli(doomed.name, "down").returncode == 0
    assert_gone(doomed)


def test_a_service_that_cannot_start_is_quoted(doomed):
    options = Options(
        nodes=1,
        without=frozenset({"plugin", "agent"}),
        config={"DEFAULT": {"core_plugin": "misspelt"}},
    )
    with pytest.raises(LabError, match=r"(?s)ended while starting.*misspelt"):
        doomed.up(options)
    assert_gone(doomed)
