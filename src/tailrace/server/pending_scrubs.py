"""Which tables are behind their masks. It follows from the file and the checkpoints, so none is lost."""

from collections.abc import Callable, Mapping

from tailrace.server.messages import Failure, Order
from tailrace.server.selection import rules_of, unscrubbed
from tailrace.server.table_state import TableState


class PendingScrubs:
    def __init__(self, states: Mapping[str, TableState], order: Callable[[], Order]) -> None:
        self.is_remasked = False
        """The masks have changed since every table was last looked at."""
        self._states = states
        self._order = order

    def by_table(self) -> dict[str, list[str]]:
        """The masks that the stored rows do not follow yet."""
        order = self._order()
        return {name: rules for name, state in sorted(self._states.items()) if (rules := _due(state, order))}

    def failed(self) -> list[TableState]:
        return [state for _, state in sorted(self._states.items()) if state.scrub_trouble]

    def note_failure(self, state: TableState, failure: Failure, now: float) -> None:
        if self._may_be_due(state):
            state.scrub_trouble.note(failure, now)

    def settle(self, state: TableState) -> None:
        """Its failure ends with the need, be it through a scrub, a sync or another rule."""
        if state.scrub_trouble and not self._may_be_due(state):
            state.scrub_trouble.clear()

    def _may_be_due(self, state: TableState) -> bool:
        order = self._order()
        is_unknown = not (state.is_found or state.holding) and rules_of(order.connection, state.name).masked
        return bool(_due(state, order) or (is_unknown and self.is_remasked))


def _due(state: TableState, order: Order) -> list[str]:
    holding = state.holding
    rules = unscrubbed(order.connection, state.name, holding.masks) if holding and holding.has_rows else []
    return [] if rules and order.cedes(state.name) else rules
