"""The lab's way round two races in Neutron's agent."""

import subprocess
import sys

import pytest

# The slow log holds the old process's readers back until the new process runs.
RESTART = """
import logging, os, sys, time
from flowtap.lab import switch_agent
from neutron.agent.common import async_process, ovsdb_monitor, polling
from neutron.conf.agent import ovsdb_api

class Monitor(async_process.AsyncProcess):
    def __init__(self, **settings):
        super().__init__(["cat"], log_output=True)
        monitors.append(self)

def slowly(record):
    time.sleep(0.5 * ("received from" in record.msg))

monitors = []
ovsdb_api.register_ovsdb_api_opts()
ovsdb_monitor.SimpleInterfaceMonitor = Monitor
async_process.LOG.logger.setLevel(logging.DEBUG)
async_process.LOG.logger.addFilter(slowly)
manager = eval(sys.argv[1])()
monitors[-1].start()
time.sleep(0.1)
manager.stop()
monitors[-1].start()
time.sleep(1)
print(monitors[-1].is_running, flush=True)
os._exit(0)
"""
# The main loop looks at the monitor while its next process is being made.
RESPAWN = """
import os, sys, time
from flowtap.lab import switch_agent
from neutron.agent.common import async_process, ovsdb_monitor

def create(*arguments, real=async_process.utils.create_process, **settings):
    monitor.is_active()
    return real(*arguments, **settings)

async_process.utils.create_process = create
monitor = eval(sys.argv[1])(respawn_interval=0)
async_process.AsyncProcess.__init__(monitor, ["cat"], respawn_interval=0)
monitor.start(block=True)
first = monitor._process
first.kill()
while monitor._process is first:
    time.sleep(0.05)
time.sleep(0.2)
print(monitor.is_active(), flush=True)
os._exit(0)
"""


@pytest.mark.parametrize(
    ("manager", "survives"),
    [
        ("switch_agent.FreshMinimizer", True),
        # Once this one survives, the lab can run Neutron's agent as it is.
        pytest.param(
            "polling.InterfacePollingMinimizer", False, marks=pytest.mark.slow
        ),
    ],
)
def test_the_old_monitors_readers_spare_the_new_one(manager, survives):
    argv = [sys.executable, "-c", RESTART, manager]
    assert subprocess.check_output(argv, text=True).strip() == str(survives)


@pytest.mark.parametrize(
    ("monitor", "is_read"),
    [
        ("switch_agent.CurrentMonitor", True),
        pytest.param(
            "ovsdb_monitor.SimpleInterfaceMonitor", False, marks=pytest.mark.slow
        ),
    ],
)
def test_a_respawned_monitor_is_read(monitor, is_read):
    argv = [sys.executable, "-c", RESPAWN, monitor]
    assert subprocess.check_output(argv, text=True, timeout=60).strip() == str(is_read)
