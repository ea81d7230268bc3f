"""The commands of the guide to exporting print what they say, and copies arrive."""

import contextlib

import pytest

from tests.harness.frames import udp
from tests.harness.sensor import ADDRESS, Sensor
from tests.harness.tenant import Tenant
from tests.harness.waiting import holds
from tests.manual.test_tutorial import shows


@pytest.mark.slow
def test_exporting(lab, steps):
    with (
        contextlib.closing(Tenant(lab)) as demo,
        contextlib.closing(Sensor(lab)) as sensor,
    ):
        (web,) = demo.vms(**{"web-1": (demo.network(ipv6=False), 2)})
        try:
            for step in steps("how-to/export.rst"):
                argv = step.command.replace("192.0.2.7", ADDRESS).split()
                done = lab.run(argv, "demo")
                assert not done.returncode, done.stderr
                assert shows(done.stdout, step.output), done.stdout
            web.send(frame := udp(web, sensor))
            assert holds(lambda: sensor.exported(frame)) == [("vxlan", 42, frame)]
        finally:
            for contract in demo.client.flowtaps(src_port_id=web.port_id):
                demo.client.delete_flowtap(contract)
            for monitor in demo.client.monitors(name="soc"):
                demo.client.delete_monitor(monitor)
