"""Send the bucket's failures to Kinesis, with the function's own code and the deployed masks."""

import math
from dataclasses import dataclass, field
from functools import partial

from tailrace.clients.aws.client import AwsError
from tailrace.errors import TailraceError
from tailrace.streaming.bucket import FAILURE_PREFIXES
from tailrace.streaming.forwarder.failures import LAMBDA_PREFIX, Failure
from tailrace.streaming.forwarder.forwarding import Forwarder
from tailrace.streaming.forwarder.masks import Masks
from tailrace.streaming.pipeline import Pipeline
from tailrace.streaming.protection import MASKING_MINUTES
from tailrace.streaming.scrubbing import deployed_masks
from tailrace.streaming.stack import WORKING

_NOT_MASKED_YET = (
    "only the function and whoever deployed last may read it before it is masked, which takes up to "
    f"{MASKING_MINUTES} minutes"
)


@dataclass
class RedriveResult:
    name: str
    batches: int = 0
    records: int = 0
    left: dict[str, str] = field(default_factory=dict)
    """Why each object that is still in the bucket was not sent, by URL."""


def redrive(pipeline: Pipeline) -> RedriveResult:
    stack, deployment = pipeline.stack.settled(), pipeline.required()  # an update may be adding masks
    if stack is None or stack["StackStatus"] not in WORKING:
        raise TailraceError(f"Stack {pipeline.names.name} is not up. Run `tailrace streaming deploy` first.")
    return send_failures(pipeline, deployed_masks(pipeline, deployment))


def send_failures(pipeline: Pipeline, masks: Masks) -> RedriveResult:
    """An object is removed only after Kinesis has its records. Repeats and late arrivals lose to higher versions."""
    bucket, names, result = pipeline.bucket, pipeline.names, RedriveResult(pipeline.names.name)
    put_records = partial(pipeline.service("kinesis").call, "put_records")
    for key in (key for prefix in FAILURE_PREFIXES for key in list(bucket.keys(prefix))):
        pipeline.runtime.raise_if_stopped()
        try:
            content = bucket.read(key)
        except AwsError as error:
            if not (error.is_denial and key.startswith(LAMBDA_PREFIX)):
                raise
            result.left[bucket.url(key)] = _NOT_MASKED_YET
            continue
        if content is None:
            continue  # another redrive has sent it, or the function has moved it
        records, earlier, _ = Failure.decode(content)
        if records is None:
            result.left[bucket.url(key)] = "it holds no event. Look at it, then delete it"
            continue
        forwarder = Forwarder(names.name, names.bucket, masks.after(earlier), put_records, bucket.put)
        outcome = forwarder.forward(records, lambda: math.inf)
        if outcome.stopped:
            raise TailraceError(f"Cannot send {bucket.url(key)}: {outcome.stopped}. It is kept, so run this again.")
        for kept in outcome.malformed:
            result.left[bucket.url(kept)] = "its record is malformed. Look at it, then delete it"
        if key not in outcome.malformed:
            bucket.remove(key)
        if len(records) > len(outcome.malformed):
            result.batches += 1
            result.records += len(records) - len(outcome.malformed)
    return result
