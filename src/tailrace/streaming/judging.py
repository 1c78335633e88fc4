"""A pipeline's masks against a sample of its table, and its secret against the hashes that exist."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from tailrace.decode.sample import Sample
from tailrace.engine.options import Options
from tailrace.engine.origins import LiveOrigin
from tailrace.engine.sampling import sample_source
from tailrace.model.consequences import Consequence, Effect
from tailrace.model.inventory import Inventory, MaskRecord
from tailrace.model.rules import Amendments, Rules
from tailrace.model.secret import SECRET_VARIABLE, STRAY_SPACE, Secrets, how_to_replace
from tailrace.replica.forecast import forecast
from tailrace.replica.plan import Evidence, Plan, Request
from tailrace.streaming.pipeline import Pipeline

_OF_RULES = (Effect.REVEAL, Effect.UNMET_RULE, Effect.COPY)


@dataclass(frozen=True)
class Judgement:
    consequences: list[Consequence]
    met: frozenset[str]


def judge_masks(pipeline: Pipeline, before: Rules, met: Collection[str], asked: Amendments) -> Judgement:
    """As a sync does. A mask that has not `met` a value yet is held against a new sample each time."""
    if not (before.masked or asked != Amendments()):
        return Judgement([], frozenset())
    name = pipeline.table.address.name
    origin = LiveOrigin(pipeline.table.address, Options(), pipeline.runtime)
    inventory = Inventory(name, records=(MaskRecord(name, origin.source, before.only_masks, None, None),))
    plan = Plan(inventory, Request(asked, origin.info.key, judged=tuple(rule for rule in before.masked if rule in met)))
    sample = sample_source(origin, None, plan.rules, plan.watched) if plan.needs_sample else Sample()
    found = [_reworded(each) for each in forecast(plan, Evidence(sample)) if each.kind in _OF_RULES]
    return Judgement(found, sample.met.union(rule for rule in plan.rules.masked if rule not in plan.watched))


def judge_secret(secrets: Secrets, in_use: Collection[str]) -> Iterator[Consequence]:
    """`in_use` has the checks of the secrets that the table's hashes were made with."""
    rivals = [check for check in in_use if check != secrets.check]
    if secrets.has_stray_space and secrets.check not in in_use:
        yield Consequence(Effect.SECRET, SECRET_VARIABLE, *STRAY_SPACE, stops=True)
    elif kept := [check for check in rivals if not secrets.replaces(check)]:
        text = f"{SECRET_VARIABLE} is not the deployed secret, so new hashes would not match those already sent."
        remedy = f"Set it as before. {how_to_replace(kept[0])}"
        yield Consequence(Effect.SECRET, SECRET_VARIABLE, text, remedy, stops=True)
    elif rivals:
        text = "Changes are hashed under another secret from now on. Earlier records keep their hashes."
        yield Consequence(Effect.SECRET, SECRET_VARIABLE, text)


def _reworded(found: Consequence) -> Consequence:
    """The function judges nothing, so unlike a sync it does not stop at a near miss."""
    if found.kind is not Effect.UNMET_RULE or found.stops:
        return found
    text = (
        f"The rule for {found.subject} has met no value yet. `streaming status` looks for attributes that resemble it."
    )
    return replace(found, text=text)
