"""What `plan` shows and `deploy` applies: the table's masks and the deployed settings, amended by the flags."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from tailrace.clients.aws.functions import object_key
from tailrace.errors import TailraceError, UsageError
from tailrace.model.consequences import Consequence, Effect, listed
from tailrace.model.revision import added_masks
from tailrace.model.rules import Rules
from tailrace.model.secret import Secrets
from tailrace.sources.table import TableInfo
from tailrace.streaming import archive
from tailrace.streaming.judging import judge_masks, judge_secret
from tailrace.streaming.pipeline import Pipeline
from tailrace.streaming.register import Register, TableMasks, strictest
from tailrace.streaming.settings import NO_TOPIC, Deployment, Flags, Settings, amendments
from tailrace.streaming.template import template

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Intent:
    table: TableInfo
    previous: Deployment | None
    deployment: Deployment
    register: Register
    masks: TableMasks
    """For the register."""
    consequences: list[Consequence]
    code: bytes

    @property
    def changes_masks(self) -> bool:
        return self.previous is not None and self.previous.masking != self.deployment.masking

    @property
    def adds_masks(self) -> bool:
        return bool(self.previous and added_masks(self.previous.settings.rules, self.deployment.settings.rules).masked)

    def template(self, pipeline: Pipeline) -> dict[str, Any]:
        return template(pipeline.names, self.table, self.deployment, object_key(self.code))


def intent_of(pipeline: Pipeline, flags: Flags, enable_stream: bool) -> Intent:
    """It changes nothing."""
    table = pipeline.runtime.persist(pipeline.table.describe)
    deployed = pipeline.deployed()
    previous = deployed or pipeline.left_behind()
    if previous and not deployed:
        log.info("Starting from the earlier settings that %s holds.", pipeline.bucket.url())
    register = Register(pipeline, table.arn)
    shared, start = register.masks, previous.settings if previous else Settings()
    # A reveal through another pipeline lifts nothing in this one, which has readers of its own.
    inputs = [deployed.settings.rules, shared.rules] if deployed else [shared.rules]
    amended = [replace(start, rules=rules).amended(flags) for rules in inputs]
    settings = replace(amended[0], rules=strictest(each.rules for each in amended)).amended({})
    settings.rules.check_key(table.key)
    _require_topic_in(pipeline.names.region, settings.alarm_topic)
    _require_stream(table, pipeline.table.address.name, enable_stream)

    judgement = judge_masks(pipeline, strictest(inputs), shared.met, amendments(flags))
    secrets, own_check = Secrets.of_environment(), deployed.secret_check if deployed else None
    of_secret: list[Consequence] = []
    if settings.rules.hash and secrets.current:
        of_secret += judge_secret(secrets, list(dict.fromkeys(filter(None, (own_check, shared.secret_check)))))
    check = (secrets.check or own_check) if settings.rules.hash else None
    rules = amended[-1].rules
    masks = TableMasks(
        rules=rules,
        met=tuple(rule for rule in rules.masked if rule in judgement.met),
        secret_check=(secrets.check or shared.secret_check or check) if rules.hash else None,
    )
    found = [*judgement.consequences, *of_secret, *_new_masks(deployed, settings, shared.rules)]
    deployment = Deployment(table_arn=table.arn, settings=settings, secret_check=check)
    consequences = sorted(found, key=lambda consequence: not consequence.stops)
    return Intent(table, previous, deployment, register, masks, consequences, archive.build())


def _new_masks(deployed: Deployment | None, settings: Settings, shared: Rules) -> Iterator[Consequence]:
    added = added_masks(deployed.settings.rules if deployed else Rules(), settings.rules)
    for rule in added.masked:
        whose = ", as the table's masks ask" if rule in shared.masked else ""
        yield Consequence(Effect.MASK, rule, f"{rule} is {'blocked' if rule in added.block else 'hashed'}{whose}.")
    if deployed and added.masked:
        names = listed(added.masked)
        text = (
            f"The bucket is scrubbed of {names} for good. With DEST, the table is read in full for a new snapshot, and "
            f"the changes that hold {names} are deleted from the views. Kinesis keeps what it has for "
            f"{settings.retention_days} day(s)."
        )
        yield Consequence(Effect.SCRUB, added.masked[0], text)


def _require_topic_in(region: str, topic: str) -> None:
    if topic != NO_TOPIC and topic.split(":")[3] != region:
        raise UsageError(f"--alarm-topic must be in {region}, as CloudWatch notifies no topic of another Region.")


def _require_stream(table: TableInfo, name: str, enable_stream: bool) -> None:
    if table.stream_arn is None and not enable_stream:
        raise TailraceError(f"Table {name} has no stream. Add --enable-stream to turn one on.")
    if table.stream_arn and not table.has_new_images:
        raise TailraceError(
            f"The stream of table {name} has no new images, and a stream's view type cannot change. "
            "Once nothing else needs that stream, turn it off and deploy with --enable-stream."
        )
