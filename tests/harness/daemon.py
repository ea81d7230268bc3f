"""The real daemon and engines on a pair of veths, without the cost of a lab.

The test plays the switch, and a small server plays Neutron.
"""

import contextlib
import json
import shutil
import signal
import socket
import struct
import threading
import urllib.parse
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from flowtap.lab import host, layout
from flowtap.lab.monitor import Daemon
from tests.harness.waiting import eventually

MONITOR, MEMBER = "a-monitor", "a-member"


def assignment(vlan, project, rules=()):
    """All have the same address, as the ports of different projects may."""
    return {
        "vlan_id": vlan,
        "port_id": f"port-of-{project}",
        "project_id": project,
        "mac_address": mac_of(project),
        "ip_addresses": ["10.0.0.1"],
        "rules": list(rules),
        "digest": f"{vlan}-{len(rules)}",
    }


def mac_of(project):
    return "fa:16:3e:" + project.encode()[:3].ljust(3).hex(":")


class Neutron(ThreadingHTTPServer):
    def __init__(self, machine):
        with machine.network():
            super().__init__(("127.0.0.1", 9696), _Handler)
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_bind(self):
        self.socket.bind(self.server_address)  # Without a look-up of the name.

    def reset(self, mode="passive", delivery="vlan"):
        self.monitor = {"id": MONITOR, "mode": mode, "delivery": delivery}
        self.members, self.reports, self.alerts = [], [], []
        self.state = {"version": "0", "assignments": []}
        self.up = True

    def answer(self, method, path, query, body):
        last = path.rpartition("/")[2]
        if last == "flowtap-monitors":
            known = MONITOR in query.get("id", ())
            return {"flowtap_monitors": [self.monitor] if known else []}
        if last == "members" and method == "POST":
            self.members.append({"id": MEMBER, **body["member"]})
            return {"member": self.members[-1]}
        if last == "members":
            return {"members": self.members}
        if last == "assignments":
            state = self.state
            current = query.get("version") == [state["version"]]
            return {**state, "assignments": None} if current else state
        if last == "report":
            self.reports.append(body["report"])
            return {}
        if last == "log-pages":
            return {"queries": []}
        if last == "flowtap-alerts":
            self.alerts += body["flowtap_alerts"]
            return {"flowtap_alerts": []}
        link = {"rel": "self", "href": "http://127.0.0.1:9696/v2.0/"}
        return {"versions": [{"id": "v2.0", "status": "CURRENT", "links": [link]}]}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self.server.up:
            return self.send_error(503)
        query = urllib.parse.parse_qs(url.query)
        answer = self.server.answer(
            self.command, url.path, query, json.loads(body or "0")
        )
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        return self.wfile.write(json.dumps(answer).encode())

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


class Wire:
    """The switch's end of one of the member's NICs."""

    def __init__(self, switch, device):
        self._socket = switch.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self._socket.setsockopt(263, 8, 1)  # PACKET_AUXDATA
        self._socket.setsockopt(socket.SOL_SOCKET, 33, 2**25)  # SO_RCVBUFFORCE
        self._socket.bind((device, 3))

    def send(self, frames):
        for frame in frames:
            self._socket.send(bytes(frame))

    def received(self):
        """The tagged frames that have come since the last call."""
        frames = []
        with contextlib.suppress(BlockingIOError):
            while True:
                data, extras, _, _ = self._socket.recvmsg(
                    2**16, 64, socket.MSG_DONTWAIT
                )
                control, kind = struct.unpack("=16xHH", extras[0][2])
                if kind:
                    tag = struct.pack("!HH", kind, control)
                    frames.append(data[:12] + tag + data[12:])
        return frames


class Bench:
    def __init__(self):
        # A run that is told to end must still clean up.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        self.files = layout.Layout(layout.ROOT / f"bench-{uuid.uuid4().hex[:8]}")
        (self.files.root / "pids").mkdir(parents=True)
        host.pin_membership(self.files)
        self.vm, switch = (host.Host(self.files, name) for name in ("vm", "switch"))
        self.vm.boot()
        switch.boot()
        for n in (0, 1):
            peer = f"peer name eth{n} netns {self.vm.pid}"
            switch.configure(f"ip link add name tap{n} up type veth {peer}")
            # The test's switch cannot finish frames, as a real one's tap device can.
            self.vm.check(["ethtool", "-K", f"eth{n}", "tx", "off"])
        self.wire, self.return_wire = Wire(switch, "tap0"), Wire(switch, "tap1")
        self.neutron = Neutron(self.vm)
        self._daemons = []

    def daemon(
        self, engine, mode="passive", assignments=(), delivery="vlan", **options
    ):
        """Not yet started. It takes the place of the one before."""
        self.clear()
        self.neutron.reset(mode, delivery)
        self.assign(*assignments)
        login = {"auth_type": "none", "endpoint": "http://127.0.0.1:9696"}
        member = {"monitor": MONITOR, "interface": "eth0", "port_id": "own-port"}
        directory = self.files.root / uuid.uuid4().hex[:8]
        options = {**member, "poll_interval": 0.2, **options}
        self._daemons.append(Daemon(self.vm, directory, login, engine, **options))
        return self._daemons[-1]

    def start(self, *args, **options):
        daemon = self.daemon(*args, **options)
        daemon.start()
        self.settle(daemon)
        return daemon

    def assign(self, *assignments):
        self.neutron.state = {"version": uuid.uuid4().hex, "assignments": assignments}

    def settle(self, daemon):
        """Wait until the daemon has the assignments, and the engine too."""
        wanted = sorted(a["digest"] for a in self.neutron.state["assignments"])

        def loaded():
            report = daemon.status.get("report") or {"loaded": []}
            assert sorted(each["digest"] for each in report["loaded"]) == wanted

        eventually(loaded)

    def clear(self):
        while self._daemons:
            daemon = self._daemons.pop()
            if daemon.output.exists():
                print(daemon.output.read_text())
            daemon.remove()

    def close(self):
        self.clear()
        self.neutron.shutdown()
        self.neutron.server_close()
        host.kill_membership(self.files)
        shutil.rmtree(self.files.root)
