"""The store in a lab: its processes, and what they hold."""

import contextlib
import socket
import sys
from collections.abc import Iterator

from flowtap.lab import processes
from flowtap.lab.lab import Lab
from flowtap.lab.site import Site
from flowtap.lab.store import server
from flowtap.lab.store.backends import Database, Queue
from flowtap.lab.store.peers import Peers
from flowtap.lab.store.services import ROUTES, SHIPMENTS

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


class Store(Site):
    def __init__(self, lab: Lab) -> None:
        super().__init__(lab, "store", NODES)

    def _deploy(self) -> None:
        self._customers = Peers(self.addresses)
        self._queue = Queue(self.vms["queue"], self.directory / "queue")
        self._database = Database(self.vms["database"], self.directory / "database")
        self._database.prepare()
        self._queue.prepare()
        (self.directory / "shipping" / SHIPMENTS).touch()
        self._start(*ROUTES)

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
        # Otherwise a client would send into a dead connection, and then send again.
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
