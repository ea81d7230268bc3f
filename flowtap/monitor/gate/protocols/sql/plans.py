"""The effects of each skeleton, remembered for one project."""

from collections import OrderedDict

from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable
from flowtap.monitor.gate.protocols.sql import statements, words
from flowtap.monitor.gate.protocols.sql.effects import Effect

MAX_SKELETON = 65536
MAX_EFFECTS = 256
CACHE_BYTES = 4 * 2**20
_SECONDS_PER_BYTE = 2e-6

# Each effect with the number of its statement.
Plan = tuple[tuple[int, Effect], ...]


def size(skeleton: str, plan: Plan) -> int:
    return 256 + 4 * len(skeleton) + 512 * len(plan)


class Plans:
    def __init__(self) -> None:
        self._plans: OrderedDict[str, Plan] = OrderedDict()
        self._size = 0

    def of(self, skeleton: str, meter: Meter) -> Plan:
        if (plan := self._plans.get(skeleton)) is not None:
            self._plans.move_to_end(skeleton)
            return plan
        if len(skeleton) > MAX_SKELETON:
            raise OverLimit(f"the SQL is over {MAX_SKELETON} bytes without its values")
        meter.work(len(skeleton) * _SECONDS_PER_BYTE)
        parts = list(words.statements(skeleton))
        if not all(parts[:-1]):
            raise Unreadable("the SQL has an empty statement before another")
        plan = tuple(
            (number, effect)
            for number, tokens in enumerate(parts)
            for effect in statements.effects(tokens, meter)
        )
        if len(plan) > MAX_EFFECTS:
            raise OverLimit(f"the SQL uses tables over {MAX_EFFECTS} times")
        self._plans[skeleton] = plan
        self._size += size(skeleton, plan)
        while self._size > CACHE_BYTES:
            self._size -= size(*self._plans.popitem(last=False))
        return plan
