"""The files of the function, and the commands that deploy them."""

import json
import os
import re
import shlex
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tailrace.backfill import firehose
from tailrace.backfill.function import archive, variables
from tailrace.backfill.function.permissions import function_statements
from tailrace.backfill.function.template import BUCKET_PARAMETER, PASSWORD_PARAMETER, Hosting, template
from tailrace.backfill.names import Spelling
from tailrace.backfill.settings import Flags, Settings
from tailrace.clients.aws.functions import object_key
from tailrace.clients.aws.session import Access
from tailrace.clients.sql.redshift import PASSWORD_VARIABLE, Address
from tailrace.errors import UsageError
from tailrace.runtime import Runtime

_NAME_LENGTH = 64


@dataclass(frozen=True)
class PlanResult:
    name: str
    """Of the stack and the function."""
    files: list[str]
    routes: list[str]
    """What the function must reach from inside its VPC. Empty if it has none."""
    commands: list[str]


def write_plan(
    folder: Path, source: str | None, address: Address, access: Access, flags: Flags, hosting: Hosting
) -> PlanResult:
    _require_login(address, hosting)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give --out a folder.")
    with closing(Runtime()) as runtime:
        stream = firehose.describe(flags.delivery_stream, access, runtime) if flags.delivery_stream else None
    settings = Settings.of(source, flags, Spelling(is_redshift=True), stream)
    name = hosting.name or re.sub(r"[^a-z0-9]+", "-", f"tailrace-backfill-{settings.table}")[:_NAME_LENGTH].rstrip("-")
    code = archive.build()
    key = f"tailrace/{object_key(code)}"
    statements = function_statements(settings, address, hosting.kms_key, in_vpc=bool(hosting.subnets))
    document = template(name, hosting, variables.written(source, address, flags), statements, key)
    folder.mkdir(parents=True, exist_ok=True)
    (template_file := folder / "template.json").write_text(f"{json.dumps(document, indent=2)}\n")
    (code_file := folder / "backfill.zip").write_bytes(code)
    bucket, region = settings.staging.bucket, ["--region", access.region] if access.region else []
    deploy = ["aws", "cloudformation", "deploy", *region, "--stack-name", name, "--template-file", str(template_file)]
    deploy += ["--capabilities", "CAPABILITY_IAM", "--parameter-overrides", f"{BUCKET_PARAMETER}={bucket}"]
    commands = [shlex.join(["aws", "s3", "cp", *region, str(code_file), f"s3://{bucket}/{key}"]), shlex.join(deploy)]
    if hosting.kms_key:
        encrypt = ["aws", "kms", "encrypt", *region, "--key-id", hosting.kms_key, "--plaintext", "fileb://password.txt"]
        encrypt += ["--encryption-context", f"LambdaFunctionName={name}", "--query=CiphertextBlob", "--output=text"]
        commands.insert(0, f"# Save the password of {address.user} as password.txt, and delete that file afterwards.")
        commands[-1] += f' {PASSWORD_PARAMETER}="$({shlex.join(encrypt)})"'
    routes = _routes(address, hosting, settings) if hosting.subnets else []
    return PlanResult(name, [str(template_file), str(code_file)], routes, commands)


def _require_login(address: Address, hosting: Hosting) -> None:
    if address.sslrootcert or address.access.role_arn:
        raise UsageError("The function has its own role and certificates. Take sslrootcert and role_arn out of DEST.")
    if hosting.kms_key:
        if address.secret or not address.user:
            raise UsageError("--kms-key is for a password. Write redshift://USER@HOST/DATABASE, with no secret.")
    elif not address.secret and (os.environ.get(PASSWORD_VARIABLE) or not (address.cluster or address.workgroup)):
        raise UsageError(
            "Say how the function logs in: --kms-key ARN for a password, or ?secret=ARN in DEST. "
            f"For IAM, name ?cluster=ID or ?workgroup=NAME, and unset {PASSWORD_VARIABLE}."
        )


def _routes(address: Address, hosting: Hosting, settings: Settings) -> list[str]:
    login = "secretsmanager" if address.secret else "redshift-serverless" if address.workgroup else "redshift"
    services = ["kms" if hosting.kms_key else login] + ["kinesis-firehose"] * bool(settings.stream)
    return [
        f"Redshift: its security group must admit port {address.port} from {', '.join(hosting.security_groups)}",
        "s3: a gateway endpoint, or a NAT gateway",
        *(f"{service}: an interface endpoint with private DNS, or a NAT gateway" for service in services),
    ]
