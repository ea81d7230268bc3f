"""Put together the parts that both back ends share, and start their threads."""

import threading
from collections.abc import Callable, Collection
from typing import Any

import oslo_messaging

from flowtap import sync
from flowtap_agent import metrics
from flowtap_agent.backend import Backend
from flowtap_agent.captures import Captures
from flowtap_agent.compile.pipeline import Table
from flowtap_agent.compile.topology import Settings
from flowtap_agent.enforcer import Enforcer
from flowtap_agent.health.probing import Probing
from flowtap_agent.lookups.relay import Relay
from flowtap_agent.sightings.log import Sightings
from flowtap_agent.switch.answers import Answers
from flowtap_agent.switch.connection import Connector
from flowtap_agent.switch.ovsdb import Ovsdb
from flowtap_agent.switch.revalidation import Run
from flowtap_agent.sync.server import ServerLink
from flowtap_agent.sync.state import State
from flowtap_agent.sync.transport import Transport


class _Casts:
    target = oslo_messaging.Target(version=sync.VERSION)

    def __init__(self, link: ServerLink) -> None:
        self._link = link

    def sources_changed(self, context: Any, port_ids: list[str]) -> None:
        self._link.mark_stale(port_ids)

    def projects_guarded(self, context: Any, project_ids: list[str]) -> None:
        self._link.guard(project_ids)

    def books_changed(self, context: Any, book_ids: list[str]) -> None:
        self._link.mark_books_stale(book_ids)


class Agent:
    def __init__(
        self,
        settings: Settings,
        options: Any,
        state: State,
        *,
        backend: Backend,
        ovsdb: Ovsdb,
        app: Any,
        answers: Answers,
        run: Run,
        transport: Transport,
        keep_guarded: Callable[[Collection[str]], None] = lambda project_ids: None,
    ) -> None:
        """``app`` is the os-ken application that has the switch's connection."""
        self._options = options
        self.connector = Connector(app, ovsdb.dpid, options.first_table)
        self._probing = Probing(self.connector, ovsdb, answers, options)
        self._sightings = Sightings(self.connector, options.stats_interval)
        self._relay = Relay(self.connector, self._sightings.refused)
        self.enforcer = Enforcer(
            *(self.connector, ovsdb, backend, settings, options, state),
            *(self._probing, self._sightings, self._relay, run),
        )
        self.link = ServerLink(
            sync.Node(settings.host, settings.address),
            transport,
            options.check_in_interval,
            state,
            self.enforcer,
            keep_guarded,
            self._sightings.unsent,
            self._relay.unsent,
        )
        self.enforcer.on_change = self.link.wake
        self._relay.on_news = self.enforcer.wake
        self._captures = Captures(transport, self.enforcer.offered)
        self.enforcer.on_captures = self._captures.follow

    def listen(self, connection: Any) -> None:
        """Hear the server's casts on this RPC connection."""
        connection.create_consumer(sync.AGENT_TOPIC, [_Casts(self.link)])

    def start(self) -> None:
        enforcer, probing, options = self.enforcer, self._probing, self._options
        sightings, relay = self._sightings, self._relay
        listeners = {
            Table.METER: sightings.hear,
            Table.ASK: relay.hear,
            Table.CAPTURE: self._captures.hear,
        }
        if options.metrics_port:
            address, port = options.metrics_address, options.metrics_port
            metrics.serve(address, port, enforcer, probing, self.link)
        for name, work in (
            ("enforcer", enforcer.run),
            ("health", lambda: probing.probe_members(enforcer.members_probed)),
            ("lateness", lambda: probing.probe_used_members(enforcer.wake)),
            ("answers", lambda: probing.hear_answers(enforcer.wake, listeners)),
            ("sightings", sightings.run),
            ("lookups", relay.run),
            ("captures", self._captures.run),
            ("cache", enforcer.revalidation.run),
            ("link", self.link.run),
        ):
            threading.Thread(target=work, name=f"flowtap-{name}", daemon=True).start()
