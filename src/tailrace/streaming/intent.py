"""What `plan` shows and `deploy` applies: the deployed settings, amended by the flags and checked against the table."""

import logging
import os
from dataclasses import dataclass
from typing import Any

from tailrace.aws.functions import object_key
from tailrace.errors import TailraceError, UsageError
from tailrace.model.secret import SECRET_VARIABLE, check_of_secret
from tailrace.sources.table import TableInfo
from tailrace.streaming import archive
from tailrace.streaming.pipeline import Pipeline
from tailrace.streaming.settings import NO_TOPIC, Deployment, Flags, Settings
from tailrace.streaming.template import template

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Intent:
    table: TableInfo
    previous: Deployment | None
    deployment: Deployment
    code: bytes

    @property
    def changes_masks(self) -> bool:
        return self.previous is not None and self.previous.settings.masks_json != self.deployment.settings.masks_json

    def template(self, pipeline: Pipeline) -> dict[str, Any]:
        return template(pipeline.names, self.table, self.deployment, object_key(self.code))


def intent_of(pipeline: Pipeline, flags: Flags, enable_stream: bool) -> Intent:
    """It changes nothing."""
    table = pipeline.runtime.persist(pipeline.table.describe)
    deployed = pipeline.deployed()
    previous = deployed or pipeline.left_behind()
    if previous and not deployed:
        log.info("Starting from the earlier settings that %s holds.", pipeline.bucket.url())
    settings = (previous.settings if previous else Settings()).amended(flags)
    settings.rules.check_key(table.key)
    _require_topic_in(pipeline.names.region, settings.alarm_topic)
    _require_stream(table, pipeline.table.address.name, enable_stream)
    deployment = Deployment(table_arn=table.arn, settings=settings, secret_check=_secret_check(settings, deployed))
    return Intent(table, previous, deployment, archive.build())


def has_secret() -> bool:
    return bool(os.environ.get(SECRET_VARIABLE, "").strip())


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


def _secret_check(settings: Settings, deployed: Deployment | None) -> str | None:
    if not settings.rules.hash:
        return None
    before = deployed.secret_check if deployed else None
    check = check_of_secret(settings.rules) if has_secret() else before
    if before and check != before:
        raise UsageError(
            f"{SECRET_VARIABLE} is not the deployed secret, so new hashes would not match those already sent. "
            "Set it as before, or destroy the pipeline and deploy it anew."
        )
    return check
