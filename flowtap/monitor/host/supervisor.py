"""Keep the engine running: start it, and restart it when it dies or hangs."""

import logging
import os
import time
from collections.abc import Callable
from pathlib import Path

from flowtap.monitor.errors import MonitorError
from flowtap.monitor.host import process
from flowtap.monitor.host.confinement import Confinement
from flowtap.monitor.host.load import Usage, cpu_share
from flowtap.monitor.host.program import Program, Pulse
from flowtap.monitor.host.watchdog import Backoff, Watchdog

LOG = logging.getLogger(__name__)

_HUNG_GRACE_SECONDS = 5
_STARTING_GRACE_SECONDS = 2
# The engine gets only these of our variables, since others may hold credentials.
_VARIABLES = ("PATH", "LANG", "TZ", "PYTHONPATH", "LD_LIBRARY_PATH", "ZEEK", "SC_")


class Supervisor:
    def __init__(
        self,
        engine: Program,
        confinement: Confinement,
        lock: Path,
        delivered: Callable[[], int],
        ended: Callable[[], None],
    ) -> None:
        """``ended`` is called between runs, when nothing writes the engine's logs."""
        self._engine = engine
        self._options = engine.options
        self._confinement = confinement
        self._lock = lock
        self._delivered = delivered
        self._ended = ended
        cores = len(os.sched_getaffinity(0))
        self._cores = min(self._options.cpu_limit or cores, cores)
        self._run: process.Run | None = None
        self._backoff = Backoff()
        self._start_at = 0.0
        self._worked = False
        self._watchdog = Watchdog(self._options.hang_timeout, 0)
        self._measured = Usage(0, {})
        self._suspected: Usage | None = None
        self._memory_kills = 0
        self.cgroups = confinement.cgroup.directories
        self.starts = 0
        self.pid: int | None = None
        #: The engine's latest word, or None while it is not working.
        self.pulse: Pulse | None = None

    def step(self) -> None:
        """Raises `MonitorError` if the first start fails, as no retry would mend it."""
        if self._run is None:
            if time.monotonic() >= self._start_at:
                self._start()
        elif trouble := self._run.ending() or self._look(self._run):
            self._failed(self._run, trouble)

    def _start(self) -> None:
        self._ended()
        environment = {k: v for k, v in os.environ.items() if k.startswith(_VARIABLES)}
        self._run = process.Run(
            self._confinement.command(self._engine.prepare(), self._engine.privileges),
            self._engine.directory,
            self._engine.environment | environment,
            self._lock,
            self._engine.inherits,
            wrapped=self._confinement.network is not None,
        )
        self._start_at = time.monotonic()
        self.starts += 1

    def _look(self, run: process.Run) -> str | None:
        delivered = self._delivered()
        pulse = self._engine.pulse()
        now = time.monotonic()
        if self.pulse is None:
            if pulse is None:
                late = now - self._start_at > self._options.start_timeout
                return "did not start within [engine] start_timeout" if late else None
            # Loading scripts and rules is no load that placement should learn from.
            self._measured, self.pid, self._worked = run.usage(), run.pid, True
            self._watchdog = Watchdog(self._options.hang_timeout, now)
            LOG.info("%s is running", self._engine.name)
        if pulse:
            self.pulse = pulse
            taken = pulse.packets if self._engine.counts_every_frame else None
            self._watchdog.observe(now, pulse.beat, taken, delivered)
        silence = self._watchdog.silence(now)
        if silence < self._options.hang_timeout / 2:
            self._suspected = None
            return None
        usage = run.usage()
        self._suspected = self._suspected or usage
        if usage.at - self._suspected.at < self._options.hang_timeout / 4:
            return None
        if self._watchdog.is_hung(now, cpu_share(self._suspected, usage, self._cores)):
            return f"has hung for {silence:.0f} s"
        return None

    def _failed(self, run: process.Run, trouble: str) -> None:
        seconds_up = time.monotonic() - self._start_at if self.pulse else 0
        self.stop(_HUNG_GRACE_SECONDS)
        if (kills := self._confinement.cgroup.memory_kills()) > self._memory_kills:
            trouble, self._memory_kills = "ran out of [engine] memory_limit_mb", kills
        message = f"{self._engine.name} {trouble}"
        if not self._worked:
            raise MonitorError(f"{message} while starting{run.last_words()}")
        pause = self._backoff.after(seconds_up)
        self._start_at = time.monotonic() + pause
        LOG.error("%s; restarting it in %g s", message, pause)

    def cpu(self) -> float:
        """Its share of what it may use, since the last call."""
        if self._run is None or self.pulse is None:
            return 0.0
        before, self._measured = self._measured, self._run.usage()
        return cpu_share(before, self._measured, self._cores)

    def stop(self, grace: float) -> None:
        if self.pulse is None:
            # As a namespace's first process, it may not yet heed SIGTERM.
            grace = min(grace, _STARTING_GRACE_SECONDS)
        run, self._run, self.pulse, self.pid = self._run, None, None, None
        if run:
            run.stop(grace)
            self._engine.ended()
