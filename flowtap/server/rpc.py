"""The calls that agents make, as `flowtap.sync` describes them."""

from typing import Any

import oslo_messaging
from neutron_lib import context as n_context

from flowtap import sync
from flowtap.server import convergence
from flowtap.server.books import db as books_db
from flowtap.server.books import sets
from flowtap.server.captures import db as captures
from flowtap.server.contracts import counters
from flowtap.server.contracts import sightings as sighted
from flowtap.server.db import nodes, sources
from flowtap.server.leases import db as leases_db
from flowtap.server.policies import judgements


class Endpoint:
    target = oslo_messaging.Target(version=sync.VERSION)

    def check_in(
        self,
        context: Any,
        node: dict[str, Any],
        digest: str | None,
        idle: bool = False,
        books: dict[str, int] | None = None,
        brief: bool = False,
    ) -> dict[str, int] | None:
        caller = sync.decode(sync.Node, node)
        if nodes.check_in(n_context.get_admin_context(), caller, idle):
            convergence.follow_hosts([caller.host])
        elif brief:
            return None
        current: dict[str, int] = convergence.read(sources.generations, [caller.host])
        is_current = books is None or books_db.hold(
            n_context.get_admin_context(), caller.host, books
        )
        return None if is_current and sync.digest(current) == digest else current

    def books(self, context: Any, known: dict[str, int]) -> Any:
        return sync.encode(convergence.read(sets.since, known))

    def pull(self, context: Any, host: str, port_ids: list[str]) -> Any:
        # An agent asks as it plugs a port, which may be before the server has heard
        # of the binding. To answer "no contracts" then would let frames escape.
        found = convergence.read(sources.pull_if_settled, host, port_ids)
        if found is None:
            affected = convergence.follow_ports(port_ids)
            found = convergence.read(sources.pull, host, affected)
        return sync.encode(found)

    def guarded(self, context: Any) -> Any:
        return convergence.read(judgements.guarded)

    def admit(self, context: Any, host: str, port_ids: list[str]) -> Any:
        # First, so that the contracts of a port that was judged are among the sources.
        waiting = convergence.read(judgements.waiting, port_ids)
        return {"sources": self.pull(context, host, port_ids), "waiting": waiting}

    def fetch(self, context: Any, host: str, port_ids: list[str]) -> Any:
        return sync.encode(convergence.read(sources.pull, host, port_ids))

    def report(self, context: Any, host: str, reports: list[dict[str, Any]]) -> None:
        decoded = [sync.decode(sync.SourceReport, report) for report in reports]
        convergence.take_reports(host, decoded)

    def count(self, context: Any, host: str, readings: list[dict[str, Any]]) -> None:
        decoded = [sync.decode(sync.Reading, reading) for reading in readings]
        counters.record(n_context.get_admin_context(), host, decoded)

    def captured(self, context: Any, chunks: list[dict[str, Any]]) -> None:
        for chunk in chunks:
            captures.store(
                n_context.get_admin_context(), sync.decode(sync.Chunk, chunk)
            )

    def keep_leases(self, context: Any, leases: list[dict[str, Any]]) -> None:
        decoded = [sync.decode(sync.PortLeases, each) for each in leases]
        leases_db.store(n_context.get_admin_context(), decoded)

    def sight(self, context: Any, sightings: list[dict[str, Any]]) -> None:
        sighted.record([sync.decode(sync.Sighting, each) for each in sightings])
