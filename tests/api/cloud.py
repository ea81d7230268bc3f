"""Users of the REST API, and nodes that speak the real RPC but have no switch."""

import json
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

from flowtap import sync
from flowtap.lab import api, layout
from flowtap.model.contract import Status

READY = sync.Readiness.READY


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return result


class User:
    def __init__(self, lab, name):
        self._login = api.log_in(lab.control, name)
        self.project_id = self._login.get_project_id()
        self.network_id = None
        self.made = []
        self.monitors = []

    def send(self, method, path, body=None, **more):
        url = f"{layout.NEUTRON_URL}/v2.0{path}"
        return self._login.request(url, method, json=body, raise_exc=False, **more)

    def __call__(self, method, path, body=None):
        reply = self.send(method, path, body)
        assert reply.ok, reply.text
        return reply.json() if reply.content else None

    def refused(self, status, method, path, body=None):
        reply = self.send(method, path, body)
        assert reply.status_code == status, (body, reply.text)
        return reply.json().get("NeutronError", reply.json())["message"]

    def network(self, **attributes):
        body = {"network": {"name": "api-test", **attributes}}
        return self("POST", "/networks", body)["network"]["id"]

    def ports(self, count, **attributes):
        port = {"network_id": self.network_id, "security_groups": [], **attributes}
        made = self("POST", "/ports", {"ports": [port] * count})["ports"]
        self.made += [port["id"] for port in made]
        return [port["id"] for port in made]

    def tap(self, src, dst, **attributes):
        return self("POST", "/flowtaps", body(src, dst, **attributes))["flowtap"]

    def cannot_tap(self, status, src, dst, **attributes):
        return self.refused(status, "POST", "/flowtaps", body(src, dst, **attributes))

    def taps(self, *requests):
        return self("POST", "/flowtaps", {"flowtaps": list(requests)})["flowtaps"]

    def show(self, tap):
        return self("GET", path(tap))["flowtap"]

    def edit(self, tap, **attributes):
        return self("PUT", path(tap), {"flowtap": attributes})["flowtap"]

    def find(self, query):
        return self("GET", f"/flowtaps?{query}")["flowtaps"]

    def monitor(self, **attributes):
        made = self("POST", "/flowtap-monitors", {"flowtap_monitor": attributes})
        self.monitors.append(Monitor(self, made["flowtap_monitor"]))
        return self.monitors[-1]


class Monitor:
    """A monitor, and the calls of the user who made it."""

    def __init__(self, user, view):
        self.user, self.view, self.id = user, view, view["id"]
        self.path = f"/flowtap-monitors/{self.id}"
        self.members = f"{self.path}/members"
        action = "redirect" if view["mode"] == "inline" else "forward"
        self.aim = {"monitor_id": self.id, "action": action}
        """The attributes that send a contract to it."""

    def edit(self, **attributes):
        body = {"flowtap_monitor": attributes}
        return self.user("PUT", self.path, body)["flowtap_monitor"]

    def add(self, node=None, **attributes):
        """A member on a new port, which the node, if any, finds healthy."""
        [port_id] = self.user.ports(1)
        if node:
            node.bind(port_id)
        body = {"member": {"port_id": port_id, **attributes}}
        member = Member(self, self.user("POST", self.members, body)["member"])
        if node:
            node.confirm(port_id)
        return member


class Member:
    def __init__(self, monitor, view):
        self.user, self.view = monitor.user, view
        self.id, self.port_id = view["id"], view["port_id"]
        self.path = f"{monitor.members}/{self.id}"

    def show(self):
        return self.user("GET", self.path)["member"]

    def edit(self, **attributes):
        return self.user("PUT", self.path, {"member": attributes})["member"]

    def assignments(self):
        return self.user("GET", f"{self.path}/assignments")["assignments"]

    def report(self, **changes):
        self.user("PUT", f"{self.path}/report", report(**changes))

    def load(self, **changes):
        """As a daemon that enforces all it was given."""
        self.report(loaded=self.assignments(), **changes)


def report(**changes):
    rates = {"packets_per_second": 10, "bits_per_second": 8e3, "drops_per_second": 0}
    engine = {"engine": "zeek", "capabilities": ["connection", "http"], "cpu": 0.5}
    return {"report": {**engine, **rates, "ports": {}, "loaded": [], **changes}}


def body(src, dst, **attributes):
    return {"flowtap": {"src_port_id": src, "dst_port_id": dst, **attributes}}


def path(tap, rest=""):
    return f"/flowtaps/{tap['id']}{rest}"


class Bus:
    def __init__(self, lab, stderr=None):
        script = Path(__file__).with_name("bus.py")
        self._process = lab.popen(
            [sys.executable, script, lab.files.config("neutron")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )
        self._turn = threading.Lock()
        self("heard", host=None)

    def __call__(self, method, **arguments):
        with self._turn:
            print(json.dumps([method, arguments]), file=self._process.stdin, flush=True)
            reply = json.loads(self._process.stdout.readline())
        assert "error" not in reply, reply["error"]
        return reply["result"]

    def notifications(self, event, subject, key="flowtap"):
        return [
            payload[key]
            for kind, payload in self("heard", host=None)
            if kind == event and payload.get(key, {}).get("id") == subject["id"]
        ]

    def close(self):
        self._process.stdin.close()
        self._process.wait(60)


class Node:
    """Registered like an Open vSwitch agent, so that ML2 really binds ports to it."""

    def __init__(self, lab, bus, admin, address):
        self._lab, self._bus, self._admin = lab, bus, admin
        self.host = f"pretend-{uuid.uuid4().hex[:8]}"
        self.address = address
        lab.sql(
            "INSERT INTO agents (id, agent_type, `binary`, topic, host, created_at,"
            " started_at, heartbeat_timestamp, configurations) VALUES (UUID(),"
            " 'Open vSwitch agent', 'neutron-openvswitch-agent', 'N/A', %s, NOW(),"
            " NOW(), NOW() + INTERVAL 2 DAY, '{}')",
            [self.host],
        )
        self.set_extensions("flowtap")
        bus("listen", host=self.host)
        self.check_in()

    def set_extensions(self, *names):
        settings = {"extensions": names, "tunnel_types": ["vxlan"]}
        self._lab.sql(
            "UPDATE agents SET configurations = %s WHERE host = %s",
            [json.dumps({**settings, "bridge_mappings": {}}), self.host],
        )

    def remove(self):
        self._bus("leave", host=self.host)
        for table in ("agents", "flowtap_nodes"):
            self._lab.sql(f"DELETE FROM {table} WHERE host = %s", [self.host])

    def bind(self, *port_ids):
        for port_id in port_ids:
            port = {"binding:host_id": self.host, "device_owner": "compute:nova"}
            port = self._admin("PUT", f"/ports/{port_id}", {"port": port})["port"]
            assert port["binding:vif_type"] == "ovs"

    def check_in(self, digest=""):
        node = sync.encode(sync.Node(self.host, self.address))
        result = self._bus("check_in", node=node, digest=digest)
        self.set_last_seen(hours=1)  # In place of a check-in every few seconds.
        return result

    def set_last_seen(self, hours):
        self._lab.sql(
            "UPDATE flowtap_nodes SET seen_at = UTC_TIMESTAMP() + INTERVAL %s HOUR"
            " WHERE host = %s",
            [hours, self.host],
        )

    def pull(self, *port_ids):
        sources = self._bus("pull", host=self.host, port_ids=port_ids)
        return [sync.decode(sync.Source, source) for source in sources]

    def confirm(self, port_id, status=Status.ACTIVE, detail=""):
        [source] = self.pull(port_id)
        local = [c for c in source.channels if c.node and c.node.host == self.host]
        findings = [sync.Finding(c.number, status, detail) for c in source.contracts]
        ready = {c.number for c in source.channels if c.readiness is READY}
        for monitor in source.monitors:
            using = tuple(c.channel for c in monitor.candidates if c.channel in ready)
            verdict = (status, detail) if using else (Status.DOWN, "No member.")
            findings += [
                sync.Finding(c.number, *verdict, using[:1]) for c in monitor.contracts
            ]
        report = sync.SourceReport(
            source.port_id,
            source.generation,
            tuple(findings),
            tuple(sync.Finding(c.number, status, detail) for c in local),
            source.member and sync.Finding(0, status, detail),
        )
        self.report(report)

    def report(self, report):
        self._bus("report", host=self.host, reports=sync.encode([report]))

    def count(self, *readings):
        self._bus("count", host=self.host, readings=sync.encode(readings))

    def casts_about(self, port_id):
        return sum(port_id in cast for cast in self._bus("heard", host=self.host))

    def guards(self, project_id):
        return self._bus("heard", host=f"{self.host} guards").count(project_id)
