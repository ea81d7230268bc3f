"""The store in a lab: its VMs, its processes and its monitor."""

import contextlib
import shutil
import socket
import sys
from collections.abc import Iterator
from typing import Any

from flowtap.client.api import Client
from flowtap.lab import monitor, processes
from flowtap.lab.lab import Lab
from flowtap.lab.store import server
from flowtap.lab.store.backends import Database, Queue
from flowtap.lab.store.peers import Peers
from flowtap.lab.store.services import ROUTES, SHIPMENTS
from flowtap.lab.vm import Vm

MONITOR = "guard"
NODES = {
    "contract-update": 1,
    "user-create": 1,
    "queue": 1,
    "user-update": 2,
    "dvd-return": 2,
    "database": 2,
    "dvd-update": 3,
    "shipping": 3,
    "customers": 3,
}
_GUARDS = {f"{MONITOR}-{node}": node for node in (1, 2, 3)}


class Store:
    """In the project demo. Its security group lets every VM reach every other."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.directory = lab.files.root / "store"
        self.client = Client(lab.connect("demo"))
        self.daemons: list[monitor.Daemon] = []
        self._operator = Client(lab.connect("admin"))
        with contextlib.ExitStack() as self._undo:
            self._deploy()
            self._undo = self._undo.pop_all()

    def close(self) -> None:
        self._undo.close()

    def _deploy(self) -> None:
        self._undo.callback(shutil.rmtree, self.directory)
        for name in NODES:
            (self.directory / name).mkdir(parents=True)
        ports = self._ports(self.client.connection.network, NODES, "10.0.0.0/24")
        ports |= self._ports(self._operator.connection.network, _GUARDS, None)
        made = self.lab.create_vms(
            (name, ports[name], node) for name, node in (NODES | _GUARDS).items()
        )
        for vm in made:
            self._undo.callback(vm.delete)
        self.vms: dict[str, Vm] = {vm.name: vm for vm in made}
        self.addresses = {name: self.vms[name].ips[0] for name in NODES}
        self._customers = Peers(self.addresses)

        self._queue = Queue(self.vms["queue"], self.directory / "queue")
        self._database = Database(self.vms["database"], self.directory / "database")
        self._database.prepare()
        self._queue.prepare()
        (self.directory / "shipping" / SHIPMENTS).touch()
        self._start(*ROUTES)

    def _ports(
        self, api: Any, names: dict[str, int], cidr: str | None
    ) -> dict[str, str]:
        network = api.create_network(name="store", is_port_security_enabled=bool(cidr))
        self._undo.callback(api.delete_network, network)
        if cidr:
            api.create_subnet(
                network_id=network.id, cidr=cidr, ip_version=4, is_dhcp_enabled=False
            )
        ports = {}
        for port in api.create_ports(
            [{"name": n, "network_id": network.id} for n in names]
        ):
            self._undo.callback(api.delete_port, port)
            api.set_tags(port, [port.name])
            ports[port.name] = port.id
        return ports

    def add_sensor(self, name: str) -> Vm:
        """A VM without an address, which a contract can send copies to."""
        port = self._ports(self.client.connection.network, {name: 1}, None)[name]
        self.vms[name] = vm = self.lab.create_vm(name, port)
        self._undo.callback(vm.delete)
        return vm

    def _record(self, service: str) -> processes.Record:
        return processes.Record(self.directory / service / "pid")

    def _start(self, *services: str) -> None:
        peers = [f"{name}={address}" for name, address in self.addresses.items()]
        for name in services:
            home = self.directory / name
            argv = ["env", "-C", str(home), sys.executable, "-m", server.__name__, name]
            pid = self.vms[name].spawn([*argv, *peers], home / "output.log", {})
            self._record(name).write(pid)
        for name in services:
            self._wait_for(name)

    def _wait_for(self, service: str) -> None:
        def listens() -> bool:
            with self.vms[service].socket(socket.AF_INET) as probe:
                return probe.connect_ex(("127.0.0.1", 80)) == 0

        processes.wait_for(f"{service}; see {self.directory / service}", listens)

    @contextlib.contextmanager
    def stopped(self, service: str) -> Iterator[None]:
        self._record(service).end(0)
        # Or a client would send into a dead connection, and then again.
        unheard = ["ss", "--no-header", "--tcp", "state", "fin-wait-1"]
        processes.wait_for(
            f"the peers of {service} to notice",
            lambda: not self.vms[service].check(unheard),
        )
        try:
            yield
        finally:
            self._start(service)

    def restart_services(self) -> None:
        """End all pooled connections."""
        self._customers = Peers(self.addresses)
        for name in ROUTES:
            self._record(name).end(0)
        self._start(*ROUTES)

    def guarded(self, engine: str) -> contextlib.ExitStack:
        """The operator shares an inline monitor, a member a node, until this is closed.

        Not a generator, which would also remove the monitor when it is collected.
        """
        with contextlib.ExitStack() as undo:
            guard = self._operator.create_monitor(
                name=MONITOR, mode="inline", shared=True
            )
            undo.callback(self._remove, guard.id)
            self.daemons = []
            for name in _GUARDS:
                vm = self.vms[name]
                self.daemons.append(
                    monitor.start(
                        self.lab, vm, guard.id, engine, wait=False, buffer_mb=8
                    )
                )
                undo.callback(self.daemons[-1].remove)
            for daemon in self.daemons:
                daemon.wait()
            processes.wait_for(
                "the monitor's members to be UP",
                lambda: all(
                    member.health == "UP" and member.load
                    for member in self._operator.members(guard)
                ),
            )
            return undo.pop_all()

    def _remove(self, monitor_id: str) -> None:
        for contract in self._operator.flowtaps(monitor_id=monitor_id):
            self._operator.delete_flowtap(contract)
        self._operator.delete_monitor(monitor_id)

    def ask(self, service: str, **document: object) -> None:
        """A customer's request, on the service's one public path."""
        (path,) = ROUTES[service]
        with self.vms["customers"].network():
            self._customers.post(service, path, **document)

    def shipments(self) -> int:
        return (self.directory / "shipping" / SHIPMENTS).read_text().count("\n")

    def rent(self, user: str, dvd: int) -> None:
        """Returns when the DVD is shipped."""
        shipped = self.shipments()
        self.ask("contract-update", user=user, dvd=dvd)
        self.wait_for_shipments(shipped + 1)

    def wait_for_shipments(self, count: int) -> None:
        processes.wait_for(f"shipment {count}", lambda: self.shipments() >= count)

    def state(self) -> dict[str, int]:
        """As the database, the broker and Shipping themselves have it."""
        shipped = {"shipments": self.shipments()}
        return self._database.state() | self._queue.state() | shipped

    def changes(self, before: dict[str, int]) -> dict[str, int]:
        """By how much each thing differs now. A new row counts even if it is 0."""
        now = self.state()
        return {k: v - before.get(k, 0) for k, v in now.items() if v != before.get(k)}
