"""`cutover` and `rollback`: changing which tables the application may write to."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile

from tailrace.clients.aws.client import AwsError
from tailrace.engine.verify import Difference
from tailrace.errors import TailraceError, UsageError
from tailrace.migrate.arrears import Arrears, arrears_of
from tailrace.migrate.comparison import Compared, Comparison
from tailrace.migrate.keyset import KeySet
from tailrace.migrate.lines import Kind
from tailrace.migrate.migration import Migration, remedy_for_gap, require_both_images, require_copied, require_no_gap
from tailrace.migrate.preparing import tag_target
from tailrace.migrate.relay import Relay, at_work
from tailrace.migrate.repairs import adopt_stragglers
from tailrace.migrate.state import Phase, Side, State, Verification
from tailrace.migrate.verifying import stragglers_to_keep
from tailrace.model.checkpoint import GapError
from tailrace.sources.bulk import START
from tailrace.sources.scan import Scan
from tailrace.transfer.definition import enable_ttl


@dataclass
class SwitchResult:
    ready: bool
    phase: Phase
    refusal: str | None = None
    compared: int = 0
    """Keys that had changed since the verification began, or were in doubt."""
    repaired: int = 0
    listed: list[Difference] = field(default_factory=list)
    left_behind: list[str] = field(default_factory=list)


def cutover(migration: Migration, version_attribute: str | None) -> SwitchResult:
    state = migration.peek()
    require_copied(state)
    if version_attribute is not None:
        _require_shiftable(migration, state, version_attribute)
    result = _switch(migration, state, Phase.SHIFTING if version_attribute else Phase.CUT_OVER, version_attribute)
    if result.ready:
        result.left_behind = [*state.definition.left_behind, *_turn_on_ttl(migration, state)]
    return result


def rollback(migration: Migration, allow_deletes: bool = False) -> SwitchResult:
    return _switch(migration, migration.peek(), Phase.ROLLED_BACK, None, allow_deletes)


def plan_rollback(migration: Migration, allow_deletes: bool = False) -> Arrears:
    _require_fit(Phase.ROLLED_BACK, state := migration.peek())
    try:
        arrears = arrears_of(migration, state)
    except GapError as error:
        raise TailraceError(f"{error} {remedy_for_gap(state)}") from None
    allowed = [replace(each, remedy=None, stops=False) for each in arrears.consequences]
    return replace(arrears, consequences=allowed) if allow_deletes else arrears


def _switch(
    migration: Migration, state: State, to: Phase, version_attribute: str | None, allow_deletes: bool = False
) -> SwitchResult:
    _require_fit(to, state)
    if (result := _try_switch(migration, to, version_attribute, allow_deletes)).ready:
        tag_target(migration, state, to)
    return result


def _try_switch(migration: Migration, to: Phase, version_attribute: str | None, allow_deletes: bool) -> SwitchResult:
    job = "rollback" if to is Phase.ROLLED_BACK else "cutover"
    with at_work(migration, job, partial(_require_fit, to), allow_deletes) as relay:
        if relay.state.phase is to:  # so that it can be run again when its answer was lost
            return SwitchResult(True, to)
        if not (verified := relay.state.verified):
            refusal = "No full comparison has found the tables equal. Run `tailrace migrate verify` first."
            return SwitchResult(False, relay.state.phase, refusal)
        adopt_stragglers(relay)
        relay.drain()
        busy_side = _watch_for_writes(relay, to)
        compared = _compare_changed(relay, verified, lambda: not busy_side())
        if not (busy_side() or compared.unexplained):
            _come_to_rest(relay, to, lambda: bool(busy_side()))
        relay.commit()
        if not (reason := _refusal(relay.state.phase, to, busy_side(), compared)):
            _commit_switch(relay, to, version_attribute, compared)
        return SwitchResult(not reason, relay.state.phase, reason, compared.items, compared.repaired, compared.listed)


def _require_fit(to: Phase, state: State) -> None:
    require_copied(state)
    require_no_gap(state)
    if to is Phase.ROLLED_BACK and state.phase is Phase.FOLLOWING:
        raise TailraceError(
            "There has been no cutover to roll back. To give the move up, run `tailrace migrate cleanup`."
        )
    if to is Phase.SHIFTING and state.phase is Phase.CUT_OVER:
        raise TailraceError("The cutover is complete. To shift traffic instead, run `tailrace migrate rollback` first.")


def _require_shiftable(migration: Migration, state: State, name: str) -> None:
    if state.phase is Phase.SHIFTING and name != state.version_attribute:
        raise UsageError(f"The shift is under way with --version-attribute {state.version_attribute}, not {name}.")
    if not name or name in state.definition.key:
        raise UsageError(f"--version-attribute is {name!r}, but must be an attribute that changes with every write.")
    infos = {side: migration.describe(side, state) for side in Side}
    for info in infos.values():
        require_both_images(info)
    scan = Scan(migration.tables[Side.TARGET], infos[Side.TARGET], segments=1, rate=0)
    sample = migration.runtime.persist(partial(scan.read, "0", START, 0)).changes
    if sample and not any(name in change.item for change in sample):
        raise UsageError(f"None of the {len(sample):,} items sampled has an attribute {name!r}. Case matters.")


def _live_side(phase: Phase, to: Phase) -> Side | None:
    """The table whose writes go on through the switch, if any."""
    return Side.SOURCE if to is Phase.SHIFTING else to.leader if phase is Phase.SHIFTING else None


def _watch_for_writes(relay: Relay, to: Phase) -> Callable[[], Side | None]:
    """Tells which table the application has written to from now on, though it must not."""
    writes, live = relay.draft.writes, _live_side(relay.state.phase, to)
    before = writes.copy()
    return lambda: next((side for side in Side if side is not live and writes[side] > before[side]), None)


def _compare_changed(relay: Relay, verified: Verification, goes_on: Callable[[], bool]) -> Compared:
    relay.commit()  # so that the journal has the latest doubts
    doubts = KeySet(relay).add_found({Kind.DOUBT})
    keys = KeySet(relay).add_changed(verified.page).add_found(set(Kind))
    comparison = Comparison(relay, doubts.__contains__, stragglers_to_keep(relay).__contains__)
    return comparison.of_keys(takewhile(lambda _: goes_on(), keys))


def _come_to_rest(relay: Relay, to: Phase, is_in_vain: Callable[[], bool]) -> None:
    """Until this phase has no write left to make, and none still to come back. The next would misread its record."""
    carrier, live = relay.carrier, _live_side(relay.state.phase, to)
    if not live:
        relay.apply()
        relay.catch_up()
        return
    relay.drain()
    # A change of the other table counts as done only once the live one's stream has shown it.
    relay.until(lambda: not carrier.is_ahead(live.other) or is_in_vain())
    relay.captures.freeze(live)
    while not is_in_vain():
        relay.until(lambda: carrier.is_settled or is_in_vain())
        page = relay.draft.page
        relay.catch_up()
        if carrier.is_settled and relay.draft.page == page:
            return


def _refusal(phase: Phase, to: Phase, busy_side: Side | None, compared: Compared) -> str | None:
    if busy_side:
        return f"The {busy_side} is still being written to. Stop those writes, and run this again."
    if compared.unexplained:
        return f"{compared.unexplained:,} key(s) differ. Look at them, then run `tailrace migrate verify --repair`."
    if compared.changing and not _live_side(phase, to):
        return f"{compared.changing:,} key(s) kept changing. Stop all writes, and run this again."
    return None


def _commit_switch(relay: Relay, to: Phase, version_attribute: str | None, compared: Compared) -> None:
    state, end = relay.state, relay.state.pages.end
    findings = (state.open_findings, state.findings.end)
    is_all_compared = to is not Phase.SHIFTING and state.phase is not Phase.SHIFTING
    relay.lease.save(
        phase=to,
        version_attribute=version_attribute,
        applied=end,
        echoed=end,
        verified=Verification(end, relay.migration.now()) if is_all_compared else state.verified,
        open_findings=state.open_findings if to is Phase.SHIFTING else state.findings.end,
        unadopted=findings if compared.excused else None,
        followed_at=state.followed_at if state.has_standby else 0,  # one that comes later is no restart
    )


def _turn_on_ttl(migration: Migration, state: State) -> list[str]:
    """A refusal is only reported, since the application is waiting."""
    try:
        enable_ttl(migration.tables[Side.TARGET], state.definition, migration.runtime)
    except AwsError as error:
        return [f"TTL on {state.definition.ttl_attribute}, which you must turn on: {str(error).rstrip('.')}"]
    return []
