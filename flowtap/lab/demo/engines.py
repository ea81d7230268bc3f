"""Run Zeek or Suricata in a monitor VM, and read what it logged."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from flowtap.lab import processes
from flowtap.lab.vm import Vm

SQL_INJECTION = (
    'drop http any any -> any any (msg:"SQL injection"; flow:established,to_server; '
    'http.uri; content:"union"; nocase; content:"select"; nocase; distance:0; sid:1;)'
)


class Request(NamedTuple):
    client: str
    server: str
    method: str
    uri: str
    status: int | None


def _records(path: Path) -> Iterator[dict[str, Any]]:
    text = path.read_text() if path.exists() else ""
    # The last piece is empty, or a line that is still being written.
    return map(json.loads, text.split("\n")[:-1])


class Engine:
    program: str
    _ready: str

    def __init__(self, vm: Vm, directory: Path) -> None:
        self.vm = vm
        self.directory = directory
        self._output = directory / "output.log"
        directory.mkdir(parents=True)

    def _spawn(self, *arguments: str, **env: str) -> None:
        program = shutil.which(self.program) or self.program
        argv = ["env", f"--chdir={self.directory}", program, *arguments]
        self._output.touch()
        self.vm.spawn(argv, self._output, env)

    def start(self) -> None:
        raise NotImplementedError

    def wait(self) -> None:
        processes.wait_for(
            f"{self.program} in {self.vm.name}; see {self._output}",
            lambda: self._ready in self._output.read_text(),
        )

    def requests(self) -> list[Request]:
        raise NotImplementedError


class Zeek(Engine):
    program = "zeek"
    _ready = "listening on"

    def start(self) -> None:
        # -C, since a guest's offloaded checksums would make Zeek ignore its packets.
        options = ("-b", "-C", "-i", "eth0", "base/protocols/http")
        self._spawn(*options, "LogAscii::use_json=T", ZEEK_DNS_FAKE="1")

    def requests(self) -> list[Request]:
        return [
            Request(
                r["id.orig_h"],
                r["id.resp_h"],
                r["method"],
                r["uri"],
                r.get("status_code"),
            )
            for r in _records(self.directory / "http.log")
        ]


class Suricata(Engine):
    program = "suricata"
    _ready = "Engine started"
    _rules = ""

    def _interfaces(self) -> list[dict[str, Any]]:
        return [{"interface": "eth0", "cluster-id": 1}]

    def start(self) -> None:
        empty = str(self.directory / "empty")
        usual = {"threads": 1, "cluster-type": "cluster_flow", "checksum-checks": "no"}
        logs = ["alert", {"http": {"extended": "yes"}}]
        config = {
            "af-packet": [usual | interface for interface in self._interfaces()],
            "runmode": "workers",
            "stream": {"checksum-validation": "no", "inline": "auto"},
            "app-layer": {"protocols": {"http": {"enabled": "yes"}}},
            "outputs": [{"eve-log": {"enabled": "yes", "types": logs}}],
            "logging": {"outputs": [{"console": {"enabled": "yes"}}]},
            "classification-file": empty,
            "reference-config-file": empty,
            "threshold-file": empty,
        }
        text = yaml.safe_dump(config, sort_keys=False, version=(1, 1))
        (self.directory / "suricata.yaml").write_text(text)
        (self.directory / "rules").write_text(self._rules + "\n")
        Path(empty).touch()
        self._spawn("-c", "suricata.yaml", "-S", "rules", "-l", ".", "--af-packet")

    def _events(self, kind: str) -> list[dict[str, Any]]:
        events = _records(self.directory / "eve.json")
        return [event for event in events if event["event_type"] == kind]

    def requests(self) -> list[Request]:
        return [
            Request(
                event["src_ip"],
                event["dest_ip"],
                event["http"]["http_method"],
                event["http"]["url"],
                event["http"].get("status"),
            )
            for event in self._events("http")
        ]


class InlineSuricata(Suricata):
    """A one-armed appliance: what it passes leaves by the port that it came in on."""

    _rules = SQL_INJECTION

    def _interfaces(self) -> list[dict[str, Any]]:
        ips = {"copy-mode": "ips"}
        # Without the filter it would meet its own output again.
        arrivals = {"bpf-filter": "inbound", "cluster-id": 1}
        return [
            {"interface": "eth0", "copy-iface": "passed", **ips, **arrivals},
            {"interface": "passed", "copy-iface": "eth0", "cluster-id": 2, **ips},
        ]

    def start(self) -> None:
        # Suricata needs a second interface to copy to, so we bend one back.
        self.vm.configure(
            "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6",
            "mtu=$(cat /sys/class/net/eth0/mtu)",
            "ip link add passed mtu $mtu up type veth peer name back mtu $mtu",
            "ip link set back up",
            "tc qdisc add dev back ingress",
            "tc filter add dev back ingress protocol all u32 match u32 0 0"
            " action mirred egress redirect dev eth0",
        )
        super().start()

    def blocked(self) -> list[str]:
        """The rules that dropped something, each with the request."""
        return [
            f"{event['alert']['signature']}: {event['http']['url']}"
            if "http" in event
            else event["alert"]["signature"]
            for event in self._events("alert")
            if event["alert"]["action"] == "blocked"
        ]
