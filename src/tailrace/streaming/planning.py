"""The files of a pipeline, for review."""

import json
from dataclasses import dataclass
from pathlib import Path

from tailrace.clients.aws.functions import object_key
from tailrace.model.consequences import Consequence
from tailrace.streaming import cost, roles, warehouse
from tailrace.streaming.copies import plain_copies
from tailrace.streaming.intent import Intent
from tailrace.streaming.pipeline import Pipeline
from tailrace.streaming.settings import Settings


@dataclass(frozen=True)
class PlanResult:
    name: str
    """Of the stack, the function and the Kinesis stream."""
    bucket: str
    redshift_role_arn: str
    settings: Settings
    consequences: list[Consequence]
    ok: bool
    """None of them would stop a deploy. Otherwise no file is written, since it could be applied by hand."""
    files: list[str]
    code_url: str
    """Where the template expects the zip."""
    cost: cost.Estimate
    how_to_attach: list[str]


def plan(pipeline: Pipeline, intent: Intent, folder: Path) -> PlanResult:
    names, settings = pipeline.names, intent.deployment.settings
    ok = not any(consequence.stops for consequence in intent.consequences)
    files = _write(pipeline, intent, folder) if ok else []
    return PlanResult(
        name=names.name,
        bucket=names.bucket,
        redshift_role_arn=names.redshift_role_arn,
        settings=settings,
        consequences=[*intent.consequences, *plain_copies(intent.register, intent.masks, but=names.name)],
        ok=ok,
        files=files,
        code_url=pipeline.bucket.url(object_key(intent.code)),
        cost=cost.estimate(intent.table, settings),
        how_to_attach=roles.how_to_attach(names),
    )


def _write(pipeline: Pipeline, intent: Intent, folder: Path) -> list[str]:
    views = pipeline.views(intent.deployment.settings)
    files = {
        folder / "template.json": f"{json.dumps(intent.template(pipeline), indent=2)}\n".encode(),
        folder / "forwarder.zip": intent.code,
        folder / "redshift.sql": warehouse.script(views, pipeline.runtime).encode(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        path.write_bytes(content)
    return list(map(str, files))
