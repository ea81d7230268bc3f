"""Hold reports back until the datapath's cached flows obey the tables.

The switch confirms a change at once. Its revalidators then go through the cache, and
until they are done, a connection that was already open keeps its old path.
"""

import concurrent.futures
import threading
import time
from collections.abc import Callable

from neutron_lib import exceptions
from oslo_log import log as logging

from flowtap.sync import SourceReport
from flowtap_agent.neutron_private import run_as_root

LOG = logging.getLogger(__name__)

Reports = dict[str, SourceReport]

# We wait for two rounds of the revalidators, since the first may have begun before the
# change.
_ROUNDS = 2
# The switch shrinks its cache until a round takes less than this.
_LONGEST_ROUND_SECONDS = 2
_NUDGE_SECONDS = 0.02


class Revalidation:
    def __init__(self, nudge: Callable[[], None], on_done: Callable[[], None]) -> None:
        """``nudge`` starts a round, for which an idle switch takes half a second."""
        #: The latest that are true of every frame.
        self.reports: Reports = {}
        self._nudge, self._on_done = nudge, on_done
        self._lock = threading.Condition()
        self._latest: Reports = {}
        self._commits = self._obeyed = 0
        self._has_warned = False

    def offer(self, reports: Reports, commits: int) -> None:
        """These hold once the cache obeys so many changes."""
        with self._lock:
            self._latest, self._commits = reports, commits
            if commits == self._obeyed:
                self.reports = reports
            self._lock.notify_all()

    def run(self) -> None:
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            while True:
                with self._lock:
                    self._lock.wait_for(lambda: self._commits != self._obeyed)
                    reports, commits = self._latest, self._commits
                rounds = pool.submit(self._await_rounds)
                while concurrent.futures.wait([rounds], _NUDGE_SECONDS).not_done:
                    self._nudge()
                with self._lock:
                    self._obeyed = commits
                    self.reports = self._latest if commits == self._commits else reports
                self._on_done()

    def _await_rounds(self) -> None:
        argv = ["ovs-appctl", "--timeout=10", "revalidator/wait"]
        try:
            for _ in range(_ROUNDS):
                run_as_root(argv, log_failure=False)
        except (exceptions.ProcessExecutionError, OSError) as error:
            # As in a container that cannot see the switch's process.
            if not self._has_warned:
                LOG.warning("FlowTap waits longer, as ovs-appctl fails: %s", error)
            self._has_warned = True
            time.sleep(_LONGEST_ROUND_SECONDS)
