"""The gate's end of one inspector's process."""

import itertools
import logging
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Protocol

import msgspec

from flowtap.monitor.gate.errors import GateError
from flowtap.monitor.gate.inspectors import base, messages
from flowtap.monitor.gate.inspectors.base import Ends, Spec
from flowtap.monitor.gate.inspectors.messages import Answer, Question
from flowtap.monitor.gate.inspectors.payloads import Payloads
from flowtap.monitor.gate.inspectors.privileges import unprivileged

LOG = logging.getLogger(__name__)

START_SECONDS = 60
_CLOSED_AT_ONCE = 256
_PROGRAM = (sys.executable, "-P", "-m", "flowtap.monitor.gate.inspectors.process")

#: Takes an answer, and the time.
Hear = Callable[[Answer, float], None]


class Poll(Protocol):
    def watch(self, descriptor: int, handler: Callable[[], None]) -> None: ...

    def unwatch(self, descriptor: int) -> None: ...


def try_out(spec: Spec) -> None:
    """So that a mistake stops the gate, and not its first connection."""
    done = subprocess.run([*_PROGRAM, spec.text], capture_output=True, text=True)
    if done.returncode:
        raise GateError(done.stderr.strip().rpartition("\n")[2])


class Remote:
    """One run. The connections that it has read fail with it."""

    def __init__(
        self, spec: Spec, payloads: Payloads, poll: Poll, stall_seconds: float
    ) -> None:
        self._name, self._poll, self._stall_seconds = spec.name, poll, stall_seconds
        self._link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            given = theirs.fileno(), payloads.descriptor
            self._process = subprocess.Popen(
                [*unprivileged(), *_PROGRAM, spec.text, *map(str, given)],
                stdin=subprocess.DEVNULL,
                pass_fds=given,
                process_group=0,
            )
        self._link.setblocking(False)
        poll.watch(self._link.fileno(), self._hear)
        self._numbers = itertools.count(1)
        self._closed: list[int] = []
        self._asked: deque[Hear] = deque([lambda *_: None])
        # Only the gate's ticks count, since it is not to blame if all stood still.
        self._patience = float(START_SECONDS)
        #: Why it has ended.
        self.fault = ""

    def new_number(self) -> int:
        return next(self._numbers)

    def ask(
        self,
        number: int,
        ends: Ends | None,
        from_client: bool,
        place: range,
        hear: Hear,
        now: float,
    ) -> None:
        if self.fault:
            hear(Answer(self.fault, True, False), now)
            return
        closed = self._closed[-_CLOSED_AT_ONCE:]
        del self._closed[-_CLOSED_AT_ONCE:]
        asked = Question(number, ends, from_client, place.start, place.stop, closed)
        self._asked.append(hear)
        try:
            self._link.send(messages.encode(asked))
        except OSError:
            self.stop("its process has ended")

    def forget(self, number: int) -> None:
        if not self.fault:
            self._closed.append(number)

    def _hear(self) -> None:
        now = time.time()
        while not self.fault:
            try:
                answer = messages.answer(self._link.recv(messages.BYTES))
                hear = self._asked.popleft()
            except BlockingIOError:
                return
            except (OSError, msgspec.DecodeError, IndexError):
                self.stop("its process has ended")
                return
            self._patience = self._stall_seconds
            answer.reason = base.brief(answer.reason) if answer.reason else None
            hear(answer, now)
            if not self._asked:
                return

    def tick(self, seconds: float) -> None:
        if self._asked:
            self._patience -= seconds
            if self._patience < 0:
                self.stop("it has not answered for too long")
        elif self._closed:
            self.ask(0, None, False, range(0), lambda *_: None, 0)

    def stop(self, fault: str) -> None:
        if self.fault:
            return
        self.fault, self._closed = fault, []
        LOG.info("the inspector %s of a project is stopped: %s", self._name, fault)
        self._poll.unwatch(self._link.fileno())
        self._link.close()
        self._process.kill()
        now = time.time()
        while self._asked:
            self._asked.popleft()(Answer(fault, True, False), now)
