"""The member's calls to its registrar, each repeated in a thread of its own."""

import functools
import threading
import time
from collections.abc import Callable
from pathlib import Path

from flowtap.monitor.daemon.chores import Chore, Complaints
from flowtap.monitor.daemon.links import Links
from flowtap.monitor.daemon.membership import Membership, is_refusal
from flowtap.monitor.daemon.outbox import Outbox
from flowtap.monitor.daemon.registrar import Monitor
from flowtap.monitor.daemon.reporter import Reporter
from flowtap.monitor.errors import MonitorError
from flowtap.monitor.logs import search

# Only a report that is new is sent.
_REPORT_SECONDS = 0.05
_ALERT_SECONDS = 0.5
# Whoever has asked for a page of the logs will soon ask for the next.
_SEARCH_SECONDS, _NEXT_PAGE_SECONDS, _PAGING_SECONDS = 1.5, 0.1, 3


class Calls:
    def __init__(
        self,
        membership: Membership,
        monitor: Monitor,
        reporter: Reporter,
        outbox: Outbox,
        links: Links,
        give_up: Callable[[MonitorError], None],
        log_directory: Path,
    ) -> None:
        self._registrar = membership.registrar
        self._membership = membership
        self._monitor = monitor
        self._reporter = reporter
        self._outbox = outbox
        self._links = links
        self._give_up = give_up
        self._log_directory = log_directory
        self._reported: object = None
        self._searched = self._asked = 0.0
        self._chores: list[Chore] = []

    def start(self) -> None:
        self._chores = [
            Chore("get the assignments", self._poll, self._registrar.poll_interval),
            Chore("report", self._send_report, _REPORT_SECONDS),
            Chore("post alerts", self._send_alerts, _ALERT_SECONDS),
            Chore("search the logs", self._search, _NEXT_PAGE_SECONDS),
        ]
        if interval := self._registrar.link_interval:
            links = Chore("report links", self._send_links, max(interval, 1))
            self._chores.append(links)

    def stop(self, seconds: float) -> None:
        """A silent registrar holds each call up for so long at most."""
        last = threading.Thread(
            target=Complaints("report the last links").attempt,
            args=(self._send_links,),
            daemon=True,
        )
        last.start()
        last.join(seconds)
        for chore in self._chores:
            chore.stop(seconds)

    def _poll(self) -> None:
        membership = self._membership
        if not membership.registered:
            # A new member draws traffic at once, so not before its engine works.
            works = (self._reporter.report or {}).get("running")
            if not (membership.member_id or works):
                return
            self._register()
        membership.poll()

    def _register(self) -> None:
        membership = self._membership
        try:
            monitor = self._registrar.find_monitor()
            if monitor != self._monitor:
                membership.forget()
                raise MonitorError(
                    f"monitor {self._monitor.id} has changed; start again"
                )
            membership.register(monitor)
            self._reported = None
        except Exception as error:
            # A member that has been registered before goes on with its saved state.
            if is_refusal(error) and not membership.member_id:
                self._give_up(MonitorError(f"cannot register: {error}"))
            raise

    def _send_report(self) -> None:
        if (
            self._membership.registered
            and (report := self._reporter.report) is not self._reported
        ):
            self._membership.report(report or {})
            self._reported = report

    def _send_alerts(self) -> bool:
        membership = self._membership
        return membership.registered and self._outbox.send(
            functools.partial(self._registrar.post_alerts, membership.member)
        )

    def _search(self) -> None:
        now = time.monotonic()
        is_due = (
            now > self._asked + _SEARCH_SECONDS
            or now < self._searched + _PAGING_SECONDS
        )
        if not (is_due and self._membership.registered):
            return
        self._asked, root = now, self._log_directory
        exchange = functools.partial(
            self._registrar.exchange_log_pages, self._membership.member
        )
        queries = exchange([])
        while queries:
            queries = exchange([search.page(root, queries[0])])
            self._searched = time.monotonic()

    def _send_links(self) -> None:
        membership = self._membership
        if membership.registered:
            self._links.send(
                functools.partial(self._registrar.post_links, membership.member),
                {
                    (each["vlan_id"], each["port_id"], each["project_id"])
                    for each in membership.answer["assignments"]
                },
            )
