"""Hold reports back until the datapath's cached flows obey the tables.

The switch confirms a change at once. Its revalidators then go through the cache, and
until they are done, a connection that was already open keeps its old path.
"""

import concurrent.futures
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from oslo_log import log as logging

from flowtap.sync import SourceReport

LOG = logging.getLogger(__name__)


class Reports(NamedTuple):
    sources: Mapping[str, SourceReport] = {}
    books: Mapping[str, int] = {}
    """The revision of each address book."""


#: Runs a command where it reaches the switch and gives its output, or raises.
Run = Callable[[Sequence[str]], str]

# We wait for two rounds of the revalidators, since the first may have begun before the
# change.
_ROUNDS = 2
# The switch shrinks its cache until a round takes less than this.
_LONGEST_ROUND_SECONDS = 2
_NUDGE_SECONDS = 0.02
# The first release of each series whose userspace datapath edits the right flow.
_SOUND_SINCE = {(2, 17): 8, (3, 0): 5, (3, 1): 3}


def edits_wrong_flows(version: str) -> bool:
    """Whether this switch's userspace datapath mistakes cached flows that overlap.

    It edits one of them twice. The other keeps its old actions for as long as frames
    use it, so only emptying the cache makes a change certain.
    """
    major, minor, patch = map(int, re.findall(r"\d+", version)[:3])
    return patch < _SOUND_SINCE.get((major, minor), 0)


class Revalidation:
    def __init__(
        self,
        run: Run,
        is_userspace: bool,
        nudge: Callable[[], None],
        on_done: Callable[[], None],
    ) -> None:
        """``nudge`` starts a round, for which an idle switch takes half a second."""
        #: The latest that are true of every frame.
        self.reports = Reports()
        self._run, self._nudge, self._on_done = run, nudge, on_done
        self._lock = threading.Condition()
        self._latest = Reports()
        self._commits = self._obeyed = 0
        self._has_warned = False
        self._must_empty: bool | None = None if is_userspace else False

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
        try:
            for _ in range(_ROUNDS):
                self._appctl("revalidator/wait")
            if self._must_empty is None:
                self._must_empty = edits_wrong_flows(self._appctl("version"))
            if self._must_empty:
                # This empties the cache. In those releases, revalidator/purge races
                # with the revalidators.
                self._appctl("upcall/enable-megaflows")
        except Exception as error:
            # As in a container that cannot see the switch's process.
            if not self._has_warned:
                LOG.warning("FlowTap waits longer, as ovs-appctl fails: %s", error)
            self._has_warned = True
            time.sleep(_LONGEST_ROUND_SECONDS)

    def _appctl(self, command: str) -> str:
        return self._run(["ovs-appctl", "--timeout=10", command])
