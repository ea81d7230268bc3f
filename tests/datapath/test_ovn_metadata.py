"""Neutron's own metadata agent serves a watched port, and tells Nova who is asking."""

import contextlib
import http.server
import threading

import pytest

from flowtap.lab import ini, layout, ovn
from flowtap.lab.options import Options
from tests.harness.tenant import Tenant
from tests.harness.waiting import holds

pytestmark = [pytest.mark.ovn, pytest.mark.slow]

# Inside the lab's own network, where OVN leads it to the agent on the VM's node.
ADDRESS = "169.254.169.254"


class Nova(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(self.headers["X-Instance-ID"].encode())


@contextlib.contextmanager
def metadata_agent(lab, directory):
    node = lab.node(1)
    with lab.control.network():
        nova = http.server.HTTPServer((layout.CONTROL_ADDRESS, 0), Nova)
    threading.Thread(target=nova.serve_forever, daemon=True).start()
    settings = {
        "DEFAULT": {
            "nova_metadata_host": layout.CONTROL_ADDRESS,
            "nova_metadata_port": nova.server_port,
            "state_path": directory,
            "metadata_workers": 0,
        },
        "agent": {"root_helper": "env"},
        "ovs": {"ovsdb_connection": f"unix:{node.directory}/db.sock"},
        "ovn": {"ovn_sb_connection": ovn.address("sb")},
    }
    ini.write(directory / "agent.ini", settings)
    argv = ["neutron-ovn-metadata-agent", f"--config-file={directory}/agent.ini"]
    with nova, node.popen(argv) as agent:
        try:
            yield
        finally:
            agent.kill()
            nova.shutdown()


def test_metadata_passes_a_redirect_and_only_through_its_monitor(make_lab, tmp_path):
    lab = make_lab(Options(nodes=2, config={"ovn": {"ovn_metadata_enabled": True}}))
    with metadata_agent(lab, tmp_path), contextlib.closing(Tenant(lab)) as tenant:
        net = tenant.network(dhcp=True, ipv6=False)
        vm, monitor = tenant.vms(
            vm=(net, 1, {"secured": True}), monitor=(tenant.network(ipv6=False), 2)
        )
        vm.vm.check(["ip", "route", "add", ADDRESS, "dev", "eth0"])
        server_id = tenant.api.get_port(vm.port_id).device_id

        def is_served():
            argv = ["curl", "-sm2", "--noproxy", "*", f"http://{ADDRESS}/"]
            return vm.vm.run(argv).stdout == server_id

        assert server_id and holds(is_served)
        monitor.hand_back()
        tenant.redirect(vm, monitor)
        assert is_served()
        assert any(server_id.encode() in frame for frame in monitor.received)
        monitor.on_tagged = None
        assert not is_served()
