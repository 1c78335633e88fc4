"""The masks of the forwarder that fills a stream. A quiet stream has no record to show them, but its stack does."""

import json

import msgspec
from msgspec import Struct

from tailrace.clients.aws.client import ignoring
from tailrace.errors import TailraceError
from tailrace.sources.kinesis.records import Masks
from tailrace.sources.kinesis.stream import KinesisAddress

_LATEST_FORMAT = 2


class _Settings(Struct):
    rules: Masks = Masks()


class _Deployment(Struct):
    format: int
    table_arn: str = ""
    settings: _Settings = msgspec.field(default_factory=_Settings)
    secret_check: str | None = None


def deployed_masks(address: KinesisAddress) -> Masks | None:
    """None unless Tailrace's stack of that name forwards the table."""
    deployment = _deployment(address)
    if not (deployment and deployment.table_arn.endswith(f":table/{address.name}")):
        return None
    rules = deployment.settings.rules
    return Masks(rules.block, rules.hash, deployment.secret_check, deployment.format).up_to_date()


def forwarded_table(address: KinesisAddress) -> str | None:
    """The name of the table that Tailrace's stack of that name forwards, if there is one."""
    deployment = _deployment(address)
    return deployment.table_arn.partition(":table/")[2] or None if deployment else None


def _deployment(address: KinesisAddress) -> _Deployment | None:
    client = address.access.client("cloudformation", f"stack {address.stream}")
    template = {}
    with ignoring("ValidationError"):  # which is how CloudFormation says that there is no such stack
        template = client.attempt("get_template", StackName=address.stream)["TemplateBody"]
    # boto3 parses a template in JSON, as Tailrace's is, and leaves one in YAML as text.
    function = {} if isinstance(template, str) else template.get("Resources", {}).get("Function", {})
    if not (text := function.get("Metadata", {}).get("Tailrace")):
        return None
    try:
        deployment = msgspec.convert(json.loads(text), _Deployment)
    except (ValueError, TypeError) as error:
        raise TailraceError(
            f"The settings in stack {address.stream} are damaged ({error}).", "Deploy it again."
        ) from None
    if deployment.format > _LATEST_FORMAT:
        raise TailraceError(f"Stack {address.stream} was deployed by a newer Tailrace.", "Upgrade Tailrace.")
    return deployment
