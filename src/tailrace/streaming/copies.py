"""Where a table's masks do not hold yet: its other pipelines, the buckets that they left, and its views."""

from collections.abc import Iterator

from tailrace.model.consequences import Consequence, Effect, listed
from tailrace.model.revision import added_masks
from tailrace.model.rules import Rules
from tailrace.model.secret import SECRET_VARIABLE, how_to_replace
from tailrace.streaming.register import KnownPipeline, Register, TableMasks


def plain_copies(register: Register, masks: TableMasks, but: str | None = None) -> list[Consequence]:
    """`but` is a pipeline that is about to be deployed."""
    others = (pipeline for pipeline in register.pipelines if pipeline.name != but)
    return [*(found for pipeline in others for found in _of_pipeline(pipeline, masks)), *_of_views(register, masks)]


def _of_pipeline(pipeline: KnownPipeline, masks: TableMasks) -> Iterator[Consequence]:
    name, bucket, check = pipeline.name, pipeline.bucket, pipeline.deployment.secret_check
    deploy = f"`tailrace streaming deploy SOURCE --name {name}`"
    if lacking := _lacking(pipeline.deployment.settings.rules, masks):
        if pipeline.has_stack:
            text = f"Pipeline {name} does not mask {lacking} as the table's masks ask."
            yield Consequence(Effect.PLAIN_COPY, name, text, f"Run {deploy}, which takes them over, or destroy it.")
        elif bucket.has_overflow() or bucket.failures():
            text = f"{bucket.url()}, which pipeline {name} left behind, may still hold {lacking}."
            remedy = f"Scrub it with {deploy}, or give it up: aws s3 rb --force {bucket.url()}"
            yield Consequence(Effect.PLAIN_COPY, bucket.name, text, remedy)
    if pipeline.has_stack and check and masks.secret_check not in (None, check):
        text = f"Pipeline {name} hashes under another secret than the table's, so joins with it find nothing."
        remedy = f"Run {deploy} with the table's secret in {SECRET_VARIABLE}. {how_to_replace(check)}"
        yield Consequence(Effect.SECRET, name, text, remedy)


def _of_views(register: Register, masks: TableMasks) -> Iterator[Consequence]:
    for url, views in register.views():
        if lacking := _lacking(views.masks, masks):
            which = f"The views of pipeline {views.pipeline} in schema {views.schema}"
            which += f" of {views.warehouse}" if views.warehouse else ", if it has any,"
            yield Consequence(
                Effect.PLAIN_COPY,
                views.schema,
                f"{which} may still hold {lacking}.",
                f"Scrub them with `tailrace streaming deploy SOURCE DEST --name {views.pipeline}` and their --schema. "
                f"If they are gone, say so: aws s3 rm {url}",
            )


def _lacking(rules: Rules, masks: TableMasks) -> str:
    return listed(added_masks(rules, masks.rules).masked)
