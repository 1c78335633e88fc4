"""Bring the register, the bucket, the stack and the views to what is intended. Every step can be repeated."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import msgspec

from tailrace.clients.aws.functions import object_key
from tailrace.model.consequences import Consequence, Effect, require_allowed
from tailrace.model.rules import Rules
from tailrace.model.secret import Secrets, hash_secret
from tailrace.streaming import protection, roles, warehouse
from tailrace.streaming.bucket import DEPLOYMENT_KEY
from tailrace.streaming.copies import plain_copies
from tailrace.streaming.forwarder.failures import LAMBDA_PREFIX
from tailrace.streaming.intent import Intent
from tailrace.streaming.pipeline import Pipeline
from tailrace.streaming.redriving import send_failures
from tailrace.streaming.register import KnownViews, Register
from tailrace.streaming.scrubbing import Scrub, deployed_masks, erase_overflow, mask_failures, mask_overflow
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
    plain_copies: list[str]
    """Where the table's masks do not hold yet. Empty if the job is complete."""


def deploy(pipeline: Pipeline, intent: Intent, dest: str | None, before: Reply | None) -> DeployResult:
    """`before` is the stack as it was."""
    names, bucket, settings = pipeline.names, pipeline.bucket, intent.deployment.settings
    views = pipeline.views(settings, intent.deployment.secret_check)
    require_allowed(intent.consequences)
    parameters = _secret_parameter(settings, before)
    plain_tables = []
    if dest:
        warehouse.require_staging(views)
        plain_tables = warehouse.require_agreement(views, dest, pipeline.runtime)
    _announce(intent.consequences)
    if before and before["StackStatus"] not in WORKING:
        before = None  # its first deploy was rolled back, or else the stack refuses this one
    intent.register.save(intent.masks)  # first, so that no mask is ever deployed and not remembered
    intent.register.note_possible_views(intent.previous)
    if intent.table.stream_arn is None:
        intent = replace(intent, table=pipeline.table.enable_stream(pipeline.runtime))
    bucket.create()
    protection.restrict(bucket, names, pipeline.caller_id)
    scrub = _note_scrub(pipeline, intent, is_running=before is not None)
    bucket.write(DEPLOYMENT_KEY, intent.deployment.encoded().encode())
    bucket.put(Key=object_key(intent.code), Body=intent.code)
    changed = pipeline.stack.apply(intent.template(pipeline), parameters | {STREAM_PARAMETER: intent.table.stream_arn})
    scrub = _settle_bucket(pipeline, intent, scrub, is_running=before is not None, has_dest=dest is not None)
    notes = list(_notes(pipeline, intent, before, scrub))
    if dest:
        log.info("Stack %s is up. Going on to Redshift.", names.name)
        notes += _apply_views(pipeline, intent.register, views, dest)
    elif before is None:
        notes += roles.how_to_attach(names)
    register = Register(pipeline, intent.table.arn)  # anew, as another deploy may have added a mask meanwhile
    copies = list(map(str, plain_copies(register, register.masks) + plain_tables))
    return DeployResult(names.name, names.bucket, names.redshift_role_arn, settings, changed, notes, copies)


def _announce(consequences: list[Consequence]) -> None:
    for each in consequences:
        log.log(logging.WARNING if each.kind in (Effect.REVEAL, Effect.UNMET_RULE) else logging.INFO, "%s", each)


def _secret_parameter(settings: Settings, stack: Reply | None) -> dict[str, str | None]:
    if not settings.rules.hash:
        return {}
    is_deployed = stack and stack["StackStatus"] in WORKING and SECRET_PARAMETER in parameters_of(stack)
    if is_deployed and not Secrets.of_environment().current:
        return {SECRET_PARAMETER: None}
    return {SECRET_PARAMETER: hash_secret(settings.rules).hex()}  # a secret is bytes, and a parameter is text


def _note_scrub(pipeline: Pipeline, intent: Intent, is_running: bool) -> Scrub:
    saved = Scrub.load(pipeline.bucket)
    scrub = saved or Scrub(is_due=bool(intent.deployment.settings.rules.masked))
    if intent.changes_masks:
        adds_masks = scrub.adds_masks or (is_running and intent.adds_masks)
        scrub = msgspec.structs.replace(scrub, is_due=True, adds_masks=adds_masks)
    if scrub != saved:
        scrub.save(pipeline.bucket)
    return scrub


def _settle_bucket(pipeline: Pipeline, intent: Intent, scrub: Scrub, is_running: bool, has_dest: bool) -> Scrub:
    bucket, now = pipeline.bucket, pipeline.table.client.now
    if bucket.failures():
        masks = deployed_masks(pipeline, intent.deployment)
        if scrub.is_due:
            mask_failures(bucket, masks)
        else:
            mask_failures(bucket, masks, (LAMBDA_PREFIX,))
        # Before the views lose any record, since a late one would then pass for its key's latest.
        if scrub.is_due or has_dest:
            send_failures(pipeline, masks)
    protection.expire(bucket)
    if not scrub.is_due:
        return scrub
    if is_running:  # a record that has only just arrived would outrank the next snapshot
        log.info("Waiting %d seconds for the last records with the earlier masks.", _MASKS_SECONDS)
        pipeline.runtime.sleep(_MASKS_SECONDS)
    if intent.deployment.settings.rules.masked and bucket.has_overflow():
        mask_overflow(bucket, deployed_masks(pipeline, intent.deployment))
    scrub = Scrub(masks_added_at=now() if scrub.adds_masks else scrub.masks_added_at)
    scrub.save(bucket)
    return scrub


def _apply_views(pipeline: Pipeline, register: Register, views: warehouse.Views, dest: str) -> list[str]:
    unknown = KnownViews(pipeline=views.stream_name, warehouse=None, schema=views.schema_name)
    place = msgspec.structs.replace(unknown, warehouse=warehouse.name_of(dest))
    known = register.noted(place) or place
    notes = warehouse.apply(views, dest, pipeline.runtime, on_ingest=lambda: register.note(known))
    erasures = warehouse.Erasures(views, dest, pipeline.runtime)
    if erasures.latest != known.erased_until or erasures.count_records():
        objects = erase_overflow(pipeline.bucket, erasures.time_of)  # first, as the records show that it is due
        notes.append(
            f"Deleted {erasures.delete_records():,} record(s) and {objects:,} overflow object(s) of erased items. "
            "Kinesis keeps its records until they expire."
        )
    masks = Rules(block=views.rules.block, hash=views.rules.hash)
    register.note(msgspec.structs.replace(place, masks=masks, erased_until=erasures.latest))
    register.forget(unknown)
    return notes


def _notes(pipeline: Pipeline, intent: Intent, before: Reply | None, scrub: Scrub) -> Iterator[str]:
    settings = intent.deployment.settings
    if before and parameters_of(before).get(STREAM_PARAMETER) != intent.table.stream_arn:
        yield "The trigger now reads the table's new stream. Only a new snapshot has the changes made in between."
    if before and intent.previous and (schema := intent.previous.settings.schema) != settings.schema:
        yield f"Any views in schema {schema or 'public'} stay there, and destroy needs its --schema to remove them."
    if note := scrub.in_kinesis(settings, pipeline.table.client.now()):
        yield note
    if failures := pipeline.bucket.failures():
        yield f"{len(failures):,} failure(s) wait in {pipeline.bucket.url()}. Run `tailrace streaming redrive`."
