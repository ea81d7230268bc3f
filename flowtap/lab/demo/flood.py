"""The story of a flood against a floating IP, without the edge and with it."""

import contextlib
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from flowtap.client.api import Client
from flowtap.lab import processes
from flowtap.lab.demo.telling import heading, require, say, show
from flowtap.lab.edge import flooder, plan
from flowtap.lab.edge.frontier import Frontier
from flowtap.lab.lab import Lab

_SECONDS = 5
_PORT = 8080


class _Outcome(NamedTuple):
    sent: int
    reached: int
    """The frames that arrived at the network node, the honest client's among them."""
    waits: list[float | None]


class Flood:
    def __init__(self, lab: Lab) -> None:
        self._lab, self._frontier = lab, Frontier(lab)
        self._operator = Client(lab.connect("admin"))
        heading("Starting a web server in a VM, with a floating IP")
        self.address = self._deploy(lab.connect("demo").network)
        processes.wait_for("the web server", lambda: self._visit() is not None)
        say(f"Its security group admits TCP port {_PORT} at {self.address}.")

    def _deploy(self, api: Any) -> str:
        public = api.find_network(plan.NETWORK, ignore_missing=False)
        network = api.create_network(name="web")
        subnet = api.create_subnet(
            network_id=network.id,
            ip_version=4,
            cidr="10.0.0.0/24",
            is_dhcp_enabled=False,
        )
        router = api.create_router(external_gateway_info={"network_id": public.id})
        api.add_interface_to_router(router, subnet=subnet.id)
        group = api.create_security_group(name="web")
        api.create_security_group_rule(
            security_group_id=group.id,
            direction="ingress",
            protocol="tcp",
            port_range_min=_PORT,
            port_range_max=_PORT,
        )
        port = api.create_port(
            name="web", network_id=network.id, security_group_ids=[group.id]
        )
        site = self._lab.files.root / "web"
        site.mkdir()
        (site / "index.html").write_text("Hello\n")
        self._lab.create_vm("web", port.id, 2).spawn(
            ["busybox", "httpd", "-f", "-p", str(_PORT), "-h", site], site / "log", {}
        )
        floating = api.create_ip(floating_network_id=public.id, port_id=port.id)
        return str(floating.floating_ip_address)

    def tell(self) -> None:
        heading("A flood of packets to closed ports, while the edge only audits")
        before = self._flood()
        heading("The same flood, with the edge enforcing")
        self._run("admin", "set", plan.NETWORK, "--mode", "enforce", "--wait")
        after = self._flood()
        require(
            before.reached > 10 * after.reached, "the edge would keep the flood out"
        )
        require(None not in after.waits, "the honest client would always be answered")
        heading("What the address's owner sees")
        columns = "-c", "rules", "-c", "denied", "-c", "mode"
        self._run("demo", "address", "show", self.address, *columns)
        self._run(
            "demo", "trace", self.address, "--source", plan.STRANGER[4], "--port", "22"
        )

    def _run(self, user: str, *words: str) -> None:
        show(self._lab, user, Path(), "openstack", "flowtap", "edge", *words)

    def _flood(self) -> _Outcome:
        arrived, waits = self._arrived(), []
        command = [sys.executable, "-m", flooder.__name__, self.address, str(_SECONDS)]
        with self._frontier.internet.popen(command, stdout=subprocess.PIPE) as sender:
            assert sender.stdout
            sender.stdout.readline()
            while sender.poll() is None:
                waits.append(self._visit())
                time.sleep(0.1)
            sent = int(sender.stdout.read())
        found = _Outcome(sent, self._arrived() - arrived, waits)
        answered = [1000 * wait for wait in waits if wait is not None]
        say(f"Packets of the flood:        {found.sent:,}")
        say(f"Frames at the network node:  {found.reached:,}")
        say(f"Honest requests answered:    {len(answered)} of {len(waits)}, within 1 s")
        if answered:
            say(f"Their median time:           {statistics.median(answered):.1f} ms")
        return found

    def _arrived(self) -> int:
        """Under OVN any node may be the gateway, and all are on the same segment."""
        gateway = self._frontier.hosts[plan.GATEWAY]
        (link,) = json.loads(gateway.check(["ip", "-j", "-s", "link", "show", "cloud"]))
        return int(link["stats64"]["tx"]["packets"])

    def _visit(self) -> float | None:
        began = time.monotonic()
        with contextlib.suppress(OSError), self._frontier.internet.socket() as line:
            line.settimeout(1)
            line.connect((self.address, _PORT))
            line.sendall(b"GET / HTTP/1.0\r\n\r\n")
            if b" 200 " in line.recv(100):
                return time.monotonic() - began
        return None
