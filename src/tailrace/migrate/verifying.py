"""`verify`: compare every item, and note from where a cutover or rollback must compare again."""

from contextlib import suppress
from dataclasses import dataclass

from tailrace.engine.verify import Difference
from tailrace.migrate.comparison import Comparison
from tailrace.migrate.keyset import KeySet
from tailrace.migrate.lines import Kind
from tailrace.migrate.migration import Migration, require_copied, require_no_gap
from tailrace.migrate.preparing import refreshed_definition
from tailrace.migrate.relay import Relay, UnrepairedGapError, at_work
from tailrace.migrate.repairs import adopt_stragglers, repair_gap
from tailrace.migrate.state import Phase, State, Verification


@dataclass(frozen=True)
class VerifyResult:
    items: int
    """In the source."""
    differences: int
    listed: list[Difference]
    """The first thousand differences. `missing` and `extra` speak of the target."""
    repaired: int
    changing: int
    """Keys that kept changing, and so could not be compared. A cutover compares them."""
    left_behind: list[str]


def verify(migration: Migration, repair: bool, allow_deletes: bool = False) -> VerifyResult:
    if repair:
        with suppress(UnrepairedGapError):  # now that it is noted, it can be repaired
            return _verify(migration, repair, allow_deletes)
    return _verify(migration, repair, allow_deletes)


def _verify(migration: Migration, repair: bool, allow_deletes: bool) -> VerifyResult:
    def require_fit(state: State) -> None:
        require_copied(state)
        if not repair:
            require_no_gap(state)

    require_fit(state := migration.peek())
    definition = refreshed_definition(migration, state)
    with at_work(migration, "verify", require_fit, allow_deletes) as relay:
        relay.commit(definition=definition)
        after_gap = repair_gap(relay, allow_deletes)
        adopt_stragglers(relay)
        relay.drain()
        begun = Verification(relay.carrier.first_unapplied(), migration.now())
        stragglers = stragglers_to_keep(relay)
        compared = Comparison(relay, lambda key: repair, stragglers.__contains__).of_tables(allow_deletes or not repair)
        relay.apply()
        relay.commit(verified=None if compared.unexplained else begun)
    differences, repaired = compared.differences + after_gap, compared.repaired + after_gap
    return VerifyResult(
        compared.items, differences, compared.listed, repaired, compared.changing, definition.left_behind
    )


def stragglers_to_keep(relay: Relay) -> KeySet:
    """Writes to the source after cutover. They are differences, but do not stand in the way of going back to it."""
    keys = KeySet(relay)
    return keys.add_found({Kind.STRAGGLER}) if relay.state.phase is Phase.CUT_OVER else keys
