"""The requests and messages that the port has received on one connection."""

from flowtap.monitor.gate.judge.guard import Guard
from flowtap.monitor.gate.judge.ledger import Served
from flowtap.monitor.gate.judge.protected import Protected
from flowtap.monitor.gate.judge.scopes import View
from flowtap.monitor.gate.protocols.requests import Operation


class Incoming:
    """It is kept even if no rule minds it, for rules that are loaded later."""

    def __init__(
        self, operation: Operation, redelivered: bool, fingerprint: int | None
    ) -> None:
        self.operation = operation
        self.redelivered = redelivered
        self.fingerprint = fingerprint
        self.entries: tuple[Served, ...] = ()
        self.size = 0
        self.is_abandoned = False

    def enter(self, guard: Guard, view: View) -> None:
        """Put it in a guard's ledger, or add what is new. May raise ``Unreadable``."""
        if self.is_abandoned or not guard.minds_serving:
            return
        guard.serve(view, self.operation, self._entry(guard), self.redelivered)

    def _entry(self, guard: Guard) -> Served:
        for served in self.entries:
            if served.ledger is guard.ledger:
                return served
        served = Served(guard.ledger, self.fingerprint)
        self.entries = (*self.entries, served)
        return served


class Serving:
    def __init__(self, port: Protected) -> None:
        self._port = port
        self.by_receipt: dict[object, Incoming] = {}
        self.size = 0

    def keep(self, incoming: Incoming) -> None:
        """Count what it holds now."""
        size = incoming.operation.size()
        self.size += size - incoming.size
        incoming.size = size

    def finish(self, receipt: object, seconds: float, may_return: bool) -> None:
        """It counts as being served for at least ``seconds`` more."""
        incoming = self.by_receipt.get(receipt)
        if incoming is not None:
            del self.by_receipt[receipt]
            self.size -= incoming.size
            self._end(incoming, seconds, may_return)

    def finish_all(self, seconds: float, may_return: bool) -> None:
        for receipt in list(self.by_receipt):
            self.finish(receipt, seconds, may_return)

    def abandon(self, seconds: float) -> None:
        """They are kept, since an answer may end them sooner."""
        for incoming in self.by_receipt.values():
            incoming.is_abandoned = True
            self._end(incoming, seconds, False)

    def _end(self, incoming: Incoming, seconds: float, may_return: bool) -> None:
        for served in incoming.entries:
            guard = self._port.guard_of(served.ledger)
            if may_return or guard is None:
                served.ledger.requeue(served)
            else:
                wait = seconds if seconds > guard.linger else guard.linger
                served.ledger.end(served, self._port.meter.now + wait)
