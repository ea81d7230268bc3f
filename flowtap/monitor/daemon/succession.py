"""Take a running daemon's place, once the new programs can do all that its do."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO, Any

from flowtap import files
from flowtap.monitor.daemon import berths
from flowtap.monitor.daemon.chores import Chore, Complaints
from flowtap.monitor.daemon.keeper import Line
from flowtap.monitor.daemon.keyring import Keyring
from flowtap.monitor.daemon.membership import Membership
from flowtap.monitor.daemon.reporter import STATUS, Reporter
from flowtap.monitor.engines.base import Site
from flowtap.monitor.errors import MonitorError

LOG = logging.getLogger(__name__)

# The gate reads its keys, and starts its inspectors, a little after its rules.
_SETTLE_SECONDS = 0.5
# A node tells the gate every 2 s which addresses the DNS names in rules have led to.
_OVERHEAR_SECONDS = 2
# For the old programs to hand back the frames that they hold.
_DRAIN_SECONDS = 0.5
_REPORT_SECONDS = 1

#: Looks after the programs until a condition holds.
WorkUntil = Callable[[Callable[[], bool]], None]


class Succession:
    """Until it ends, the predecessor polls and owns the state directory."""

    def __init__(self, line: Line, state: Path, lock: IO[str]) -> None:
        self._line, self._state, self._lock = line, state, lock

    def run(
        self,
        work_until: WorkUntil,
        site: Site,
        membership: Membership,
        reporter: Reporter,
        keyring: Keyring,
    ) -> None:
        ready_at = time.monotonic()
        deadline = ready_at + site.options.start_timeout
        settle = _SETTLE_SECONDS + (_OVERHEAR_SECONDS if site.inline else 0)

        def is_ready() -> bool:
            nonlocal ready_at
            if lack := self._lack(membership, reporter, keyring):
                ready_at = time.monotonic()
                if ready_at > deadline:
                    raise MonitorError(f"{lack} within [engine] start_timeout")
            return time.monotonic() > ready_at + settle

        work_until(is_ready)
        self._line.take_over()
        site.wiring.open()
        berths.use(self._state, site.wiring.berth)
        LOG.info("The new programs have taken over")
        drained = time.monotonic() + _DRAIN_SECONDS
        work_until(lambda: time.monotonic() > drained)
        self._line.dismiss_predecessor()
        self._await_state(work_until, membership, reporter)

    def _await_state(
        self, work_until: WorkUntil, membership: Membership, reporter: Reporter
    ) -> None:
        """The old programs may be slow to end, and a silent member counts as down."""
        measuring = Complaints("measure the load")

        def owns_state() -> bool:
            measuring.attempt(reporter.measure)
            return berths.acquire(self._lock)

        def report() -> None:
            if reporter.report:
                membership.report(reporter.report)

        reporting = Chore("report", report, _REPORT_SECONDS)
        try:
            work_until(owns_state)
        finally:
            reporting.stop(0)
        membership.load()

    def _lack(
        self, membership: Membership, reporter: Reporter, keyring: Keyring
    ) -> str | None:
        ours = reporter.readiness()
        if not ours["running"]:
            return "the new programs did not start"
        if not keyring.is_complete:
            return "Barbican did not answer"
        theirs = (files.load(self._state / STATUS) or {}).get("report") or {}
        assigned = _versions(membership.answer["assignments"])
        enforced = _versions(theirs.get("loaded", ())) & assigned
        if missing := enforced - _versions(ours["loaded"]):
            return f"the rules of port {min(missing)[0]} were not loaded"
        return None


def _versions(assignments: Iterable[Mapping[str, Any]]) -> set[tuple[str, Any, str]]:
    return {(each["port_id"], each["vlan_id"], each["digest"]) for each in assignments}
