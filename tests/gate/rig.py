"""Two tenants with the same addresses, a switch and a member, in namespaces."""

import concurrent.futures
import contextlib
import ctypes
import itertools
import json
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import psutil

from flowtap.model.monitor import PROBE_SOURCE, PROBE_TYPE
from tests.gate import relay
from tests.gate.servers import Sink, Web
from tests.harness import backends
from tests.harness.waiting import holds

CLIENT, SERVER, CRAFTED = "10.0.0.1", "10.0.0.2", "10.0.0.9"
CLIENT6, SERVER6, CRAFTED6 = "fd00::1", "fd00::2", "fd00::9"
CLIENT_MAC, SERVER_MAC = "02:00:00:00:00:01", "02:00:00:00:00:02"
# Zeek knows neither port for HTTP.
WEB, SINK, OTHER = 5000, 5001, 5002
PATIENCE = 30

_libc = ctypes.CDLL(None, use_errno=True)
_numbers = itertools.count(1)


class Namespace:
    def __init__(self):
        # It lasts as long as the pipe, so a killed test run leaves nothing.
        argv = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        self._holder = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._holder.stdout.readline()
        self.pid = self._holder.pid
        self.enter = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]
        self._inside = concurrent.futures.ThreadPoolExecutor(1)
        with open(f"/proc/{self.pid}/ns/net") as namespace:
            assert self.call(_libc.setns, namespace.fileno(), 0) == 0

    def call(self, function, *args):
        return self._inside.submit(function, *args).result()

    def socket(self, *args):
        return self.call(socket.socket, *args)

    def run(self, script):
        subprocess.run([*self.enter, "sh", "-ec", script], check=True)

    def close(self):
        self._inside.shutdown()
        self._holder.communicate()


class Tenant:
    """A client and a server, each watched under a tag of its own."""

    def __init__(self, project, tag, switch):
        self.project, self.client_tag, self.server_tag = project, tag, tag + 1
        self.client, self.server = Namespace(), Namespace()
        for vm, own, number in ((self.client, tag, 1), (self.server, tag + 1, 2)):
            switch.run(
                f"ip link add vm{own} up type veth peer eth0 netns {vm.pid}"
                f" address 02:00:00:00:00:0{number}"
            )
            vm.run(f"""
                echo 1 > /proc/sys/net/ipv6/conf/eth0/addr_gen_mode
                ip link set lo up; ip link set eth0 up
                ip address add 10.0.0.{number}/24 dev eth0
                ip address add fd00::{number}/64 dev eth0 nodad""")
        # The client's kernel ignores these addresses, so tests can speak for them.
        self.server.run(f"""
            ip neighbour add {CRAFTED} lladdr {CLIENT_MAC} dev eth0
            ip neighbour add {CRAFTED6} lladdr {CLIENT_MAC} dev eth0""")
        self.web = Web(self.listen(WEB))
        self.sink = Sink(self.listen(SINK))
        self.other = Web(self.listen(OTHER))

    def listen(self, port):
        listener = self.server.socket(socket.AF_INET6, socket.SOCK_STREAM)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("::", port))
        listener.listen(1024)
        return listener

    def connect(self, port=WEB, address=SERVER, source_port=0, timeout=PATIENCE):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        client = self.client.socket(family, socket.SOCK_STREAM)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        client.settimeout(timeout)
        try:
            client.bind(("", source_port))
            client.connect((address, port))
        except OSError:
            client.close()
            raise
        return client

    @contextlib.contextmanager
    def tunnel(self, port, home):
        """A socket's path that leads to the server, for a client with own threads."""
        path = home / "tunnel"
        argv = ["socat", f"UNIX-LISTEN:{path},fork", f"TCP:{SERVER}:{port},nodelay"]
        with backends.running([*self.client.enter, *argv], home / "socat.log"):
            assert holds(path.exists)
            yield path

    def close(self):
        for part in (self.web, self.sink, self.other, self.client, self.server):
            part.close()


class Network:
    def __init__(self):
        self.switch, self.member = Namespace(), Namespace()
        for namespace in (self.switch, self.member):
            namespace.run("echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6")
        pid = self.member.pid
        self.switch.run(f"""
            ip link add member up type veth peer eth0 netns {pid}
            ip link add back up type veth peer eth1 netns {pid}""")
        self.member.run("ip link set eth0 up; ip link set eth1 up")
        self.red = Tenant("red", 10, self.switch)
        self.blue = Tenant("blue", 20, self.switch)
        self._relay = subprocess.Popen(
            [
                *self.switch.enter,
                sys.executable,
                relay.__file__,
                "10",
                "11",
                "20",
                "21",
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._relay.stdout.readline()

    def fail_open(self):
        """Until the next `impair`, frames go from VM to VM."""
        self.impair(open=True)

    def impair(self, **shares):
        print(json.dumps(shares), file=self._relay.stdin, flush=True)
        self._relay.stdout.readline()

    def probe(self, tci=0xE00 | relay.TO_VM, seconds=PATIENCE, back_on="member"):
        """Whether a probe comes back as it went."""
        source = bytes.fromhex(PROBE_SOURCE.replace(":", ""))
        frame = bytes(10) + b"\2" * 6 + source + PROBE_TYPE.to_bytes(2)
        frame += next(_numbers).to_bytes(46)
        with (
            self.switch.call(relay.attach, "member") as out,
            self.switch.call(relay.attach, back_on) as back,
        ):
            out.send(relay.tagged(frame, tci))
            deadline = time.monotonic() + seconds
            while (left := deadline - time.monotonic()) > 0:
                back.settimeout(left)
                try:
                    answer, side, _, _ = back.recvmsg(70000, 64)
                except TimeoutError:
                    break
                if answer[10:] == frame[10:]:
                    return struct.unpack_from("=16xH", side[0][2])[0] == tci
        return False

    def close(self):
        self._relay.communicate()
        for part in (self.red, self.blue, self.switch, self.member):
            part.close()


class Gate:
    def __init__(self, network, directory, *options):
        self.network, self.directory = network, Path(directory)
        if not {"--zeek", "--script"} & set(options):
            options = ("--no-zeek", *options)
        argv = [sys.executable, "-m", "flowtap.monitor.gate", "--interface", "eth0"]
        with (self.directory / "stderr").open("w") as stderr:
            self.process = subprocess.Popen(
                [*network.member.enter, *argv, "--directory", directory, *options],
                stderr=stderr,
            )
        holds(lambda: self.status() or self.process.poll() is not None)

    @property
    def errors(self):
        return (self.directory / "stderr").read_text()

    @property
    def zeek(self):
        return psutil.Process(self.process.pid).children()[0]

    def status(self):
        path = self.directory / "status.json"
        return json.loads(path.read_text()) if path.exists() else None

    def write(self, rules_by_tag, tags=(10, 11, 20, 21)):
        digest = str(next(_numbers))
        assignments = [
            {
                "vlan_id": tag,
                "port_id": f"port-{tag}",
                "project_id": "red" if tag < 20 else "blue",
                "mac_address": SERVER_MAC if tag % 2 else CLIENT_MAC,
                "ip_addresses": [SERVER, SERVER6] if tag % 2 else [CLIENT, CLIENT6],
                "rules": [rules_by_tag[tag]] if tag in rules_by_tag else [],
                "digest": digest,
            }
            for tag in tags
        ]
        draft = self.directory / "draft"
        draft.write_text(json.dumps({"version": digest, "assignments": assignments}))
        draft.replace(self.directory / "assignments.json")
        return [
            {key: assignment[key] for key in ("vlan_id", "port_id", "digest")}
            for assignment in assignments
        ]

    def assign(self, *args, **kwargs):
        loaded = self.write(*args, **kwargs)
        assert self.status(), self.errors
        done = holds(lambda: self.status()["loaded"] == loaded, PATIENCE, 0.01)
        assert done, self.errors

    def log(self, name):
        path = self.directory / f"{name}.log"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def forget_alerts(self):
        (self.directory / "flowtap_alerts.log").unlink(missing_ok=True)

    def find(self, name, text="", **fields):
        """Wait for a record with these fields and with this text somewhere."""

        def matching():
            return [
                record
                for record in self.log(name)
                if fields.items() <= record.items() and text in json.dumps(record)
            ]

        found = holds(matching, PATIENCE, 0.02)
        assert found, (text, fields, self.log(name)[-5:], self.errors)
        return found[0]

    def alert(self, text="", **fields):
        return self.find("flowtap_alerts", text, **fields)

    def alerts(self):
        """All so far: the next status is written after them."""
        path = self.directory / "status.json"
        before = path.stat().st_mtime_ns
        assert holds(lambda: path.stat().st_mtime_ns != before, PATIENCE, 0.02)
        return self.log("flowtap_alerts")

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE)


def running(directory, *options):
    """For a fixture: a gate on a network of its own, which must end without a fault."""
    network = Network()
    gate = Gate(network, directory, *options)
    yield gate
    status = gate.stop()
    network.close()
    assert status == 0
    assert "Traceback" not in gate.errors
    assert "error in" not in gate.errors
