"""Looking first: gathering what a plan needs from both ends, without changing either."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from tailrace.clients.aws.client import AwsError
from tailrace.decode.sample import Sample
from tailrace.engine.origins import Origin
from tailrace.engine.ruling import require_workable
from tailrace.engine.sampling import sample_rows, sample_source
from tailrace.errors import TailraceError
from tailrace.model.checkpoint import Checkpoint, is_same_source
from tailrace.model.consequences import Consequence, Effect, Voice
from tailrace.model.keys import Key
from tailrace.model.paths import covers, within_any
from tailrace.model.secret import Secrets
from tailrace.model.types import Kind
from tailrace.replica.forecast import forecast
from tailrace.replica.inventory import Inventory
from tailrace.replica.plan import Evidence, Plan, Request
from tailrace.replica.replica import Replica
from tailrace.settings import Options

log = logging.getLogger(__name__)

_WARNINGS = (Effect.REVEAL, Effect.PLAIN_COPY, Effect.UNMET_RULE, Effect.CLOSED_HISTORY, Effect.ENDED_ARCHIVE)


@dataclass(frozen=True)
class PlanResult:
    table: str
    consequences: list[Consequence]
    ok: bool = True
    """None of them would stop the run."""
    needs_resync: bool = False


class Peers:
    """The other tables that a rule is shared with. This one knows of none."""

    def sample(self, take: Callable[[], Sample]) -> Sample:
        """Of the table itself, so that its peers need not take it again."""
        return take()

    def met(self, rules: Collection[str]) -> frozenset[str]:
        """Those of the rules that an earlier sync of another table has met."""
        return frozenset()

    def search(self, rules: Collection[str]) -> Sample:
        """Those that the other tables' samples meet, and how many items were searched in vain for the rest."""
        return Sample()


@dataclass(frozen=True)
class Look:
    plan: Plan
    evidence: Evidence
    of_source: Sequence[Consequence] = ()

    @cached_property
    def consequences(self) -> list[Consequence]:
        return [*self.of_source, *forecast(self.plan, self.evidence)]

    @property
    def attributes(self) -> frozenset[str]:
        """Those that have a column, or that the sample has shown."""
        stored = (attribute for table in self.plan.inventory.tables for attribute in table.layout.columns)
        return frozenset({*stored, *(path[0] for path in self.evidence.sample.paths)})

    def result(self) -> PlanResult:
        found = self.consequences
        return PlanResult(
            self.plan.inventory.table, found, not any(each.stops for each in found), self.plan.needs_resync
        )


def plan(origin: Origin, replica: Replica, peers: Peers | None = None) -> PlanResult:
    found = look(origin, replica, peers)
    checkpoint = found.plan.inventory.checkpoint
    reason = origin.reason_to_read(checkpoint) if checkpoint and not found.plan.objection else None
    return replace(found, evidence=replace(found.evidence, full_read=reason, cost=origin.cost())).result()


def look(origin: Origin, replica: Replica, peers: Peers | None = None, earlier: Look | None = None) -> Look:
    """An `earlier` look spares the sample, unless the masks have changed since."""
    inventory, options = replica.inventory(origin.source), origin.options
    previous = inventory.checkpoint
    if previous and inventory.tables:
        require_same_source(inventory.table, previous, origin.source)
    of_source = origin.consequences(previous)
    request = _request(options, origin.key(previous))
    request = replace(request, forwarded=origin.forwarded_masks(previous))
    if previous:
        objection = origin.objection(previous, Plan(inventory, request).rules) or _other_key_type(origin, inventory)
        request = replace(request, objection=objection)
    asked = Plan(inventory, request)
    require_workable(asked.rules, request.key, options.mode or (previous.wanted_mode if previous else None))
    if asked.rules.history:
        origin.require_history()
    if earlier and (earlier.plan.rules, earlier.plan.watched) == (asked.rules, asked.watched):
        return Look(asked, earlier.evidence, of_source)

    def take() -> Sample:
        try:
            return sample_source(origin, previous, asked.rules, asked.watched)
        except AwsError as error:
            # A table that comes by exports may not allow a Scan. Its pins and old masks are judged as items arrive.
            if error.is_denial and asked.watched == asked.accepted:
                return Sample()
            raise

    return Look(asked, _evidence(asked, take, replica, peers or Peers(), is_of_source=True), of_source)


def look_at_rows(inventory: Inventory, replica: Replica, options: Options, peers: Peers | None = None) -> Look:
    """Without the source: the stored rows stand in for it."""
    assert inventory.checkpoint
    key, stored = inventory.checkpoint.key, inventory.checkpoint.rules
    asked = Plan(inventory, _request(options, key))
    asked.rules.check_key(key)
    take = partial(sample_rows, replica, key, asked.rules, asked.watched)
    evidence = _evidence(asked, take, replica, peers or Peers(), is_of_source=False)
    # The rows cannot show what a mask has kept out of them.
    unseen = {rule for rule in asked.watched if within_any(rule, stored.masked)}
    return Look(asked, replace(evidence, met_elsewhere=evidence.met_elsewhere | unseen))


def announce(consequences: Iterable[Consequence]) -> None:
    for each in consequences:
        if each.kind is not Effect.FULL_READ:  # the snapshot announces itself
            level = logging.WARNING if each.kind in _WARNINGS else logging.INFO
            log.log(level, "%s", each, extra={"topic": str(each.kind)})


def require_same_source(table: str, checkpoint: Checkpoint, source: str) -> None:
    stored = checkpoint.source
    if not is_same_source(stored, source):
        raise TailraceError(
            f"Table {table} was filled from {stored}, not from {source}. Choose {another_table(checkpoint)}."
        )


def another_table(checkpoint: Checkpoint) -> str:
    """Masks belong to their source, so advice to go elsewhere must bring them along."""
    rules, say = checkpoint.rules, Voice.FLAGS.say
    masks = " ".join(say(rules.way_of(rule), rule) for rule in rules.masked)
    return f"another --dest-table with the same masks, {masks}" if masks else "another --dest-table or --schema"


def _other_key_type(origin: Origin, inventory: Inventory) -> str | None:
    checkpoint = inventory.checkpoint
    if not (checkpoint and inventory.tables) or checkpoint.source_id == origin.source_id:
        return None
    for name, kind in origin.key_kinds().items():
        column = None if checkpoint.rules.hides((name,)) else inventory.tables[0].layout.columns.get(name)
        if column and not column.type.pin and column.type.kind not in (kind, Kind.JSON, Kind.NULL):
            return (
                f"its key {name} is {column.type.kind.value} and here {kind.value}, so these are another table's items"
            )
    return None


def _request(options: Options, key: Key) -> Request:
    return Request(
        options.rules, key, Secrets.of_environment(), options.mode, options.resync, turned_off=options.turned_off
    )


def _evidence(asked: Plan, take: Callable[[], Sample], replica: Replica, peers: Peers, is_of_source: bool) -> Evidence:
    """Each further place is asked only about the rules that are still unmet."""
    inventory, in_rows = asked.inventory, partial(sample_rows, replica, asked.request.key, asked.rules)
    sample = peers.sample(take) if asked.needs_sample else Sample()
    if asked.needs_sample and inventory.tables and not sample.items:  # as when every item has expired
        sample = in_rows(asked.watched)
    elif is_of_source and any(map(inventory.may_hold, asked.new_masks)):  # deleted rows may have copies of their own
        sample = sample.with_repeats_of(in_rows(asked.new_masks))
    met = peers.met(asked.doubts(Evidence(sample)).unmet) | asked.met_before

    def unmet() -> list[str]:
        return [rule for rule in asked.watched if rule not in sample.met and rule not in met]

    attributes = {attribute for table in inventory.tables for attribute in table.layout.columns}
    met |= {rule for rule in unmet() if any(covers(rule, [attribute]) for attribute in attributes)}
    if nested := list(filter(inventory.may_hold, unmet())):
        met |= in_rows(nested).met  # as in rows that are deleted
    others = peers.search(unmet())
    strays = replica.strays(asked.request.key) if asked.new_masks else {}
    return Evidence(replace(sample, items=sample.items + others.items), met | others.met, strays)
