"""What a statement does to one table, as an operation with values."""

from flowtap.model.rules import Selector, ValueSource
from flowtap.monitor.gate.protocols.requests import Missing, Operation, Value
from flowtap.monitor.gate.protocols.sql.effects import Access, Slot


class TableUse(Operation):
    def __init__(self, access: Access, target: str) -> None:
        super().__init__(access.verb, target, access.part)
        self._access = access

    def column(self, name: str) -> str:
        return name

    def slot_value(self, slot: Slot, column: str) -> Value:
        """Raises ``Missing``."""
        raise NotImplementedError

    def value(self, selector: Selector, pattern: str) -> Value:
        column, is_set = self.column(selector.name), selector.source is ValueSource.SET
        columns = self._access.written if is_set else self._access.confined
        values = {self.slot_value(slot, column) for slot in columns.get(column, [])}
        if len(values) == 1:
            return values.pop()
        if is_set:
            raise Missing(f"it does not set {column} to a plain value")
        raise Missing(f"it is not confined to rows with one value of {column}")
