"""Pull state from the server and report back, as `flowtap.model.sync` lays down."""

import threading
import time
from collections.abc import Collection
from typing import Any

import oslo_messaging
from neutron_lib import context as neutron_context
from neutron_lib import rpc
from oslo_log import log as logging

from flowtap.model import sync
from flowtap_agent.enforcer import Enforcer
from flowtap_agent.state import State

LOG = logging.getLogger(__name__)

_BATCH = 100
_RETRY_SECONDS = 1
_LONGEST_CALL = 120
_MOST_PATIENCE = 60


class Link:
    """Has a thread of its own, so that a dead server never holds up the switch."""

    def __init__(
        self, node: sync.Node, options: Any, state: State, enforcer: Enforcer
    ) -> None:
        self.last_check_in = 0.0
        self._node = node
        self._interval = options.check_in_interval
        self._state = state
        self._enforcer = enforcer
        target = oslo_messaging.Target(topic=sync.SERVER_TOPIC, version=sync.VERSION)
        self._client = rpc.get_client(target)
        self._context = neutron_context.get_admin_context_without_session()
        self._patience = self._least_patience = options.rpc_timeout
        self._woken = threading.Event()
        self._stale: set[str] = set()
        self._reported: dict[str, sync.SourceReport] = {}

    def wake(self) -> None:
        self._woken.set()

    def mark_stale(self, port_ids: Collection[str]) -> None:
        self._stale.update(port_ids)
        self.wake()

    def _call(self, method: str, **arguments: Any) -> Any:
        encoded = {name: sync.encode(value) for name, value in arguments.items()}
        # A server that is at work on a call keeps it alive, so the wait can be short.
        # It grows for one whose queue is long, or no call would ever be answered.
        client = self._client.prepare(
            timeout=_LONGEST_CALL,
            call_monitor_timeout=self._patience,
            version=sync.WITH_FETCH if method == "fetch" else sync.VERSION,
        )
        start = time.monotonic()
        try:
            answer = client.call(self._context, method, **encoded)
        except oslo_messaging.MessagingTimeout:
            self._patience = min(2 * self._patience, _MOST_PATIENCE)
            raise
        ample = max(2 * (time.monotonic() - start), self._least_patience)
        self._patience = min(self._patience, ample)
        return answer

    def _pull(self, port_ids: Collection[str], method: str = "pull") -> None:
        # Only this thread pulls, so an older answer never overwrites a newer one.
        remaining = sorted(port_ids)
        for start in range(0, len(remaining), _BATCH):
            asked = remaining[start : start + _BATCH]
            found = self._call(method, host=self._node.host, port_ids=asked)
            self._state.update(asked, [sync.decode(sync.Source, s) for s in found])
            if not self._state.complete:
                self._enforcer.wake()

    def _check_in(self) -> None:
        ours = self._state.generations()
        theirs = self._call("check_in", node=self._node, digest=sync.digest(ours))
        if theirs is not None:
            self._pull({port_id for port_id, _ in ours.items() ^ theirs.items()})
        if theirs is not None or not self._state.complete:
            self._state.complete = True
            self._enforcer.ports_changed()
        self.last_check_in = time.time()

    def _catch_up(self) -> None:
        # One that fails here differs at the next check-in.
        stale = {self._stale.pop() for _ in range(len(self._stale))}
        questions = self._state.questions()
        if stale or questions:
            self._pull(stale | questions.keys(), "pull" if questions else "fetch")
            self._state.answered(questions)
            (self._enforcer.ports_changed if questions else self._enforcer.wake)()

    def _report(self) -> None:
        reports = self._enforcer.reports()
        pairs = ((self._reported.get(key), new) for key, new in reports.items())
        news = [new for old, new in pairs if old is not new and old != new]
        for start in range(0, len(news), _BATCH):
            self._call("report", host=self._node.host, reports=news[start:][:_BATCH])
        self._reported = reports
        for readings in self._enforcer.ledger.unsent():
            self._call("count", host=self._node.host, readings=readings)

    def run(self) -> None:
        next_check_in, failing = 0.0, False
        while True:
            self._woken.wait(next_check_in - time.monotonic())
            self._woken.clear()
            try:
                if time.monotonic() >= next_check_in:
                    self._check_in()
                    next_check_in = time.monotonic() + self._interval
                self._catch_up()
                self._report()
            except Exception as error:
                if not failing:
                    LOG.warning(
                        "FlowTap cannot reach the server, and keeps its contracts as "
                        "they are: %s",
                        error,
                    )
                # A report that timed out may yet arrive, after a later one.
                self._reported, next_check_in, failing = {}, 0.0, True
                time.sleep(_RETRY_SECONDS)
            else:
                if failing:
                    LOG.info("FlowTap reaches the server again")
                failing = False
