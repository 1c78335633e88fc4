"""Bring the bucket, the stack and the views to what is intended. Every step can be repeated."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tailrace.aws.functions import object_key
from tailrace.model.secret import hash_secret
from tailrace.streaming import roles, warehouse
from tailrace.streaming.bucket import DEPLOYMENT_KEY
from tailrace.streaming.intent import Intent, has_secret
from tailrace.streaming.pipeline import Pipeline
from tailrace.streaming.service import Reply
from tailrace.streaming.settings import Settings
from tailrace.streaming.stack import WORKING, parameters_of
from tailrace.streaming.template import SECRET_PARAMETER, STREAM_PARAMETER
from tailrace.streaming.warehouse.statements import CLOCK_MARGIN_SECONDS

log = logging.getLogger(__name__)

_MASKS_SECONDS = 3 * CLOCK_MARGIN_SECONDS  # also for calls of the function that are under way


@dataclass(frozen=True)
class DeployResult:
    name: str
    """Of the stack, the function and the Kinesis stream."""
    bucket: str
    redshift_role_arn: str
    settings: Settings
    changed: bool
    """Whether the stack did."""
    notes: list[str]


def deploy(pipeline: Pipeline, intent: Intent, dest: str | None, before: Reply | None) -> DeployResult:
    """`before` is the stack as it was."""
    names, bucket, settings = pipeline.names, pipeline.bucket, intent.deployment.settings
    parameters = _secret_parameter(settings, before)
    if dest:
        warehouse.require_staging(pipeline.views(settings))
    if before and before["StackStatus"] not in WORKING:
        before = None  # its first deploy was rolled back, or else the stack refuses this one
    if intent.table.stream_arn is None:
        intent = replace(intent, table=pipeline.table.enable_stream(pipeline.runtime))
    bucket.create()
    bucket.put(Key=DEPLOYMENT_KEY, Body=intent.deployment.encoded().encode())
    bucket.put(Key=object_key(intent.code), Body=intent.code)
    changed = pipeline.stack.apply(intent.template(pipeline), parameters | {STREAM_PARAMETER: intent.table.stream_arn})
    if before and intent.changes_masks:  # a record that has only just arrived would outrank the next snapshot
        log.info("Waiting %d seconds for the last records with the earlier masks.", _MASKS_SECONDS)
        pipeline.runtime.sleep(_MASKS_SECONDS)
    notes = list(_consequences(pipeline, intent, before))
    if dest:
        log.info("Stack %s is up. Going on to Redshift.", names.name)
        notes += warehouse.apply(pipeline.views(settings, intent.deployment.secret_check), dest, pipeline.runtime)
    elif before is None:
        notes += roles.how_to_attach(names)
    return DeployResult(names.name, names.bucket, names.redshift_role_arn, settings, changed, notes)


def _secret_parameter(settings: Settings, stack: Reply | None) -> dict[str, str | None]:
    if not settings.rules.hash:
        return {}
    if stack and stack["StackStatus"] in WORKING and SECRET_PARAMETER in parameters_of(stack) and not has_secret():
        return {SECRET_PARAMETER: None}
    return {SECRET_PARAMETER: hash_secret(settings.rules).hex()}  # a secret is bytes, and a parameter is text


def _consequences(pipeline: Pipeline, intent: Intent, before: Reply | None) -> Iterator[str]:
    if before and parameters_of(before).get(STREAM_PARAMETER) != intent.table.stream_arn:
        yield "The trigger now reads the table's new stream. Only a new snapshot has the changes made in between."
    if before and intent.previous:
        if intent.changes_masks:
            yield "The masks apply to changes from now on. Records already in Kinesis or the bucket stay as they are."
        if (schema := intent.previous.settings.schema) != intent.deployment.settings.schema:
            yield f"Any views in schema {schema or 'public'} stay there, and destroy needs its --schema to remove them."
    if failures := pipeline.bucket.failures():
        yield f"{len(failures):,} failure(s) wait in {pipeline.bucket.url()}. Run `tailrace streaming redrive`."
