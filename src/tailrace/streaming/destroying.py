"""Remove what `deploy` made, except the table's masks and data that exists nowhere else."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from tailrace.clients.aws.functions import CODE_PREFIX
from tailrace.errors import StoppedError, TailraceError
from tailrace.model.consequences import Consequence, Effect, RefusedError, listed
from tailrace.streaming import protection, warehouse
from tailrace.streaming.bucket import DEPLOYMENT_KEY, SCRUB_KEY, Bucket
from tailrace.streaming.forwarder import overflow
from tailrace.streaming.forwarder.failures import LAMBDA_PREFIX
from tailrace.streaming.forwarder.masks import Masks
from tailrace.streaming.names import chosen_name
from tailrace.streaming.pipeline import Pipeline
from tailrace.streaming.register import KnownViews, Register
from tailrace.streaming.scrubbing import Scrub, deployed_masks, mask_failures, mask_overflow
from tailrace.streaming.settings import Deployment, Settings


@dataclass
class DestroyResult:
    name: str
    removed_stack: bool = False
    removed_bucket: bool = False
    kept_bucket: str | None = None
    notes: list[str] = field(default_factory=list)


def destroy(pipeline: Pipeline, dest: str | None, schema: str | None) -> DestroyResult:
    result, bucket = DestroyResult(pipeline.names.name), pipeline.bucket
    pipeline.stack.settled()
    deployed = pipeline.deployed()
    deployment = deployed or pipeline.left_behind()
    register = Register(pipeline, deployment.table_arn if deployment else pipeline.table_arn)
    register.save(register.masks)  # the stack may be all that holds them
    register.note_possible_views(deployment)
    had_views = False
    if dest:  # first, or the materialized view would be left reading a stream that is gone
        settings = (deployment.settings if deployment else Settings()).amended({"schema": schema})
        views = pipeline.views(settings)
        had_views = _remove_views(pipeline, register, views, dest, result.notes)
    if deployment or had_views:
        register.note_destroyed(result.name)  # first, since nothing else may be left to show that the name was right
    elif not register.was_destroyed(result.name):
        _require_repeat(pipeline, register)
    has_bucket, masks = bucket.exists(), None
    if deployed:
        if has_bucket:
            protection.restrict(bucket, pipeline.names, pipeline.caller_id)
        masks = _masks_if_known(pipeline, deployed)  # the secret goes with the stack
        pipeline.stack.delete()
        result.removed_stack = True
    # Only now, when the function can add nothing more.
    if deployment and has_bucket:
        result.notes += _mask(bucket, masks or _masks_if_known(pipeline, deployment))
        if reasons := _clear(bucket, deployment):
            result.kept_bucket = bucket.name
            result.notes += reasons
        else:
            result.removed_bucket = True
    if masked := register.masks.rules.masked:
        result.notes.append(f"The masks of {listed(masked)} stay in {register.url}, and hold for any later deploy.")
    return result


def _remove_views(pipeline: Pipeline, register: Register, views: warehouse.Views, dest: str, notes: list[str]) -> bool:
    """Returns whether there were any, or a note of them."""
    ours = [each for _, each in register.views() if each.pipeline == views.stream_name]
    removed = warehouse.remove(views, dest, pipeline.runtime)
    schemas = {each.schema for each in ours if each.warehouse == warehouse.name_of(dest)}
    if not removed and schemas and views.schema_name not in schemas:
        text = f"The views of {views.stream_name} are in schema {listed(sorted(schemas))}, not {views.schema_name}."
        raise RefusedError([Consequence(Effect.NOT_FOUND, views.schema_name, text, "Correct --schema.", stops=True)])
    notes += removed or [f"Schema {views.schema_name} has no views of this pipeline."]
    unknown = KnownViews(pipeline=views.stream_name, warehouse=None, schema=views.schema_name)
    for each in (unknown, replace(unknown, warehouse=warehouse.name_of(dest))):
        register.forget(each)
    return bool(removed) or any(each.schema == views.schema_name for each in ours)


def _require_repeat(pipeline: Pipeline, register: Register) -> None:
    """Nothing was found to remove. That is success only where no name can have been mistyped."""
    name, table = pipeline.names.name, pipeline.table
    if others := [each.name for each in register.pipelines]:
        remedy = f"Table {table.address.name} has {listed(others)}. Give that as --name."
    elif not pipeline.runtime.persist(table.exists):
        remedy = f"Nor is there a table {table.address.name}. Check SOURCE, the Region and the account."
    elif name != chosen_name(table.address.name, None):
        remedy = f"Table {table.address.name} has no other. If it was not destroyed before, check --name and SOURCE."
    else:
        return
    text = f"There is no pipeline {name} in {pipeline.names.region}, so nothing was removed."
    raise RefusedError([Consequence(Effect.NOT_FOUND, name, text, remedy, stops=True)])


def _masks_if_known(pipeline: Pipeline, deployment: Deployment) -> Masks | None:
    """A pipeline whose secret is out of reach can still be removed."""
    try:
        return deployed_masks(pipeline, deployment)
    except StoppedError:
        raise
    except TailraceError:
        return None


def _mask(bucket: Bucket, masks: Masks | None) -> list[str]:
    """There is no function any more that would mask Lambda's batches before they expire."""
    if masks:
        mask_failures(bucket, masks)
        if masks.description and ((scrub := Scrub.load(bucket)) is None or scrub.is_due):
            mask_overflow(bucket, masks)
    elif count := sum(1 for _ in bucket.keys(LAMBDA_PREFIX)):
        return [
            f"{count:,} failure(s) are not masked, for want of the secret, and may expire {protection.EXPIRY_DAYS} "
            "days after they were stored. Run this again with the secret, or deploy."
        ]
    return []


def _clear(bucket: Bucket, deployment: Deployment) -> list[str]:
    """Remove the bucket, or else say why not."""
    for key in [*bucket.keys(CODE_PREFIX), SCRUB_KEY]:
        bucket.remove(key)
    held = sum(key != DEPLOYMENT_KEY for key in bucket.keys(""))
    if not held:
        bucket.remove(DEPLOYMENT_KEY)
        bucket.delete()
        return []
    bucket.put(Key=DEPLOYMENT_KEY, Body=deployment.encoded().encode())  # a failed deploy may have left other settings
    failures, oversized = len(bucket.failures()), sum(1 for _ in bucket.keys(overflow.PREFIX))
    counts = {
        "failure(s) not yet sent again. Deploy, then run `tailrace streaming redrive`": failures,
        "overflow object(s), which records and rows may point to": oversized,
        "other object(s)": held - failures - oversized,
    }
    return [
        *(f"Kept {bucket.url()}, which holds {count:,} {what}." for what, count in counts.items() if count > 0),
        f"To give that up: aws s3 rb --force {bucket.url()}",
    ]
