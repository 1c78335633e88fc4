"""The function's CloudFormation template and zip, and the commands that deploy them."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tailrace.backfill.database import IdentifierRules
from tailrace.backfill.flags import DEFAULT_SCHEDULE, FunctionFlags, LoadFlags, RunFlags
from tailrace.backfill.function.handler import PASSWORD, variables_of
from tailrace.backfill.settings import BackfillSettings, describe_stream
from tailrace.clients.aws.access import AwsAccess
from tailrace.clients.aws.policy import IamStatement, allow, bucket_key_statement
from tailrace.clients.sql.redshift import PASSWORD_VARIABLE, RedshiftAddress
from tailrace.declarations import checked
from tailrace.errors import UsageError
from tailrace.runtime import Runtime
from tailrace.stacks import spelling, templates
from tailrace.stacks.packaging import ARCHITECTURE, CLIENT_LIBRARIES, libraries, object_key, package_source, zipped
from tailrace.stacks.templates import Alarm, Json, arn_of

_NAME_LENGTH = 64

DESCRIPTION = "Tailrace: loads what Firehose failed to deliver to Redshift"
BUCKET_PARAMETER = "CodeBucket"
PASSWORD_PARAMETER = "EncryptedPassword"

_TIMEOUT_SECONDS = 900
_MEMORY_MB = 512

_NETWORK_ACTIONS = [
    "CreateNetworkInterface",
    "DeleteNetworkInterface",
    "DescribeNetworkInterfaces",
    "DescribeSubnets",
    "AssignPrivateIpAddresses",
    "UnassignPrivateIpAddresses",
]

_HANDLER = "tailrace.backfill.function.handler.handler"
LIBRARIES = ("psycopg", "psycopg-binary", *CLIENT_LIBRARIES)

_ALARM = Alarm(
    "Errors",
    "Errors",
    "The backfill failed, or set a file aside. See its log, and `tailrace backfill log`.",
    period_seconds=300,
    if_missing="ignore",  # between two runs it stays as it is
)


@dataclass(frozen=True)
class Function:
    name: str
    """Of the stack and the function."""
    template: Json
    code: bytes
    bucket: str
    key: str
    """Where the template expects the code."""
    source_bucket: str
    routes: list[str]
    """What the function must reach from inside its VPC. Empty if it has none."""


@dataclass(frozen=True)
class FunctionPlan:
    name: str
    files: list[str]
    routes: list[str]
    commands: list[str]


def function_for(source: str | None, address: RedshiftAddress, access: AwsAccess, flags: FunctionFlags) -> Function:
    _check_spelling(flags)
    _require_login(address, flags)
    with closing(Runtime()) as runtime:
        stream = describe_stream(flags["delivery_stream"], access, runtime) if flags["delivery_stream"] else None
    of_each_run: Any = {name: flags.get(name) for name in LoadFlags.__annotations__}
    settings = BackfillSettings.of(source, checked(RunFlags, of_each_run), IdentifierRules(is_redshift=True), stream)
    name = flags["name"] or re.sub(r"[^a-z0-9]+", "-", f"tailrace-backfill-{settings.table}")[:_NAME_LENGTH].rstrip("-")
    code = zipped(package_source() | libraries(*LIBRARIES))
    key = f"{code_folder(name)}{object_key(code)}"
    statements = _statements(settings, address, flags["kms_key"], in_vpc=bool(flags["subnets"]))
    document = _template(name, flags, variables_of(source, address, flags), statements, key)
    routes = _routes(address, flags, settings) if flags["subnets"] else []
    return Function(name, document, code, settings.staging.bucket, key, settings.source.bucket, routes)


def code_folder(name: str) -> str:
    """Each function has its own, so that its destroy takes no other's code."""
    return f"tailrace/{name}/"


def write_plan(
    folder: Path, source: str | None, address: RedshiftAddress, access: AwsAccess, flags: FunctionFlags
) -> FunctionPlan:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give --out a folder.")
    function = function_for(source, address, access, flags)
    name, bucket, key = function.name, function.bucket, function.key
    folder.mkdir(parents=True, exist_ok=True)
    (template_file := folder / "template.json").write_text(f"{json.dumps(function.template, indent=2)}\n")
    (code_file := folder / "backfill.zip").write_bytes(function.code)
    region = ["--region", access.region] if access.region else []
    deploy = ["aws", "cloudformation", "deploy", *region, "--stack-name", name, "--template-file", str(template_file)]
    deploy += ["--capabilities", "CAPABILITY_IAM", "--parameter-overrides", f"{BUCKET_PARAMETER}={bucket}"]
    commands = [shlex.join(["aws", "s3", "cp", *region, str(code_file), f"s3://{bucket}/{key}"]), shlex.join(deploy)]
    if flags["kms_key"]:
        encrypt = ["aws", "kms", "encrypt", *region, "--key-id", flags["kms_key"]]
        encrypt += ["--plaintext", "fileb://password.txt"]
        encrypt += ["--encryption-context", f"LambdaFunctionName={name}", "--query=CiphertextBlob", "--output=text"]
        commands.insert(0, f"# Save the password of {address.user} as password.txt, and delete that file afterwards.")
        commands[-1] += f' {PASSWORD_PARAMETER}="$({shlex.join(encrypt)})"'
    return FunctionPlan(name, [str(template_file), str(code_file)], function.routes, commands)


def _check_spelling(flags: FunctionFlags) -> None:
    spelling.FUNCTION_NAME.check("--name", flags["name"])
    spelling.SCHEDULE.check("--schedule", flags["schedule"] or None)
    spelling.KEY_ARN.check("--kms-key", flags["kms_key"])
    spelling.SUBNET.check("--subnet", *flags["subnets"])
    spelling.SECURITY_GROUP.check("--security-group", *flags["security_groups"])
    spelling.TOPIC_ARN.check("--alarm-topic", flags["alarm_topic"])
    if bool(flags["subnets"]) != bool(flags["security_groups"]):
        raise UsageError("A function in a VPC needs both --subnet and --security-group. Add the other.")


def _require_login(address: RedshiftAddress, flags: FunctionFlags) -> None:
    if address.sslrootcert or address.access.role_arn:
        raise UsageError("The function has its own role and certificates. Take sslrootcert and role_arn out of DEST.")
    if flags["kms_key"]:
        if address.secret or not address.user:
            raise UsageError("--kms-key is for a password. Write redshift://USER@HOST/DATABASE, with no secret.")
    elif not address.secret and (os.environ.get(PASSWORD_VARIABLE) or not (address.cluster or address.workgroup)):
        raise UsageError(
            "Say how the function logs in: --kms-key ARN for a password, or ?secret=ARN in DEST. "
            f"For IAM, name ?cluster=ID or ?workgroup=NAME, and unset {PASSWORD_VARIABLE}."
        )


def _routes(address: RedshiftAddress, flags: FunctionFlags, settings: BackfillSettings) -> list[str]:
    login = "secretsmanager" if address.secret else "redshift-serverless" if address.workgroup else "redshift"
    services = ["kms" if flags["kms_key"] else login] + ["kinesis-firehose"] * bool(settings.stream)
    return [
        f"Redshift: its security group must admit port {address.port} from {', '.join(flags['security_groups'])}",
        "s3: a gateway endpoint, or a NAT gateway",
        *(f"{service}: an interface endpoint with private DNS, or a NAT gateway" for service in services),
    ]


def _template(
    name: str, flags: FunctionFlags, variables: Mapping[str, str], access: list[IamStatement], code_key: str
) -> Json:
    parameters: Json = {BUCKET_PARAMETER: {"Type": "String", "Description": f"The bucket that holds {code_key}"}}
    environment: Json = dict(variables)
    if flags["kms_key"]:
        parameters[PASSWORD_PARAMETER] = {"Type": "String", "NoEcho": True, "Description": "From KMS, in base64"}
        environment[PASSWORD] = {"Ref": PASSWORD_PARAMETER}
    network = {"SubnetIds": list(flags["subnets"]), "SecurityGroupIds": list(flags["security_groups"])}
    resources = {
        "Logs": templates.log_group(name),
        "Role": templates.role(["lambda"], access),
        "Function": templates.function(
            name,
            _HANDLER,
            {"Ref": BUCKET_PARAMETER},
            code_key,
            arn_of("Role"),
            environment,
            timeout=_TIMEOUT_SECONDS,
            memory=_MEMORY_MB,
            Architectures=[ARCHITECTURE],
            **({"VpcConfig": network} if flags["subnets"] else {}),
        ),
        "NoRetries": templates.no_retries(),  # five refused logins lock a Redshift user
        "Schedule": templates.schedule(flags["schedule"] or DEFAULT_SCHEDULE, "Backfill"),
        "Permission": templates.schedule_permission(),
        "Alarm": _ALARM.resource(None, flags["alarm_topic"]),
    }
    return templates.template(DESCRIPTION, resources, parameters)


def _statements(
    settings: BackfillSettings, address: RedshiftAddress, kms_key: str | None, *, in_vpc: bool
) -> list[IamStatement]:
    """The least that the function's role needs."""
    source, staging = settings.source, settings.staging
    readable = [_objects(source.bucket, settings.root)]
    buckets = sorted({source.bucket, staging.bucket})
    statements = [
        # For the whole bucket, since only then does S3 tell a missing file from a forbidden one.
        allow("List", "s3", ["ListBucket"], [_bucket(name) for name in buckets]),
        allow("Combine", "s3", ["PutObject", "DeleteObject"], [_objects(staging.bucket, staging.key)]),
        allow("Read", "s3", ["GetObject", "GetObjectTagging"], readable),
        bucket_key_statement("UseKeyOfBuckets", address.access.partition, buckets, writes=True),
        templates.logs_statement(),
    ]
    if settings.done_prefix is not None:
        done = _objects(source.bucket, settings.done_prefix + source.key)
        readable.append(done)  # where an earlier script left the manifests that are to be adopted
        failed = source.key if "errors" in source.key else f"{source.key}*errors/"  # never the data files
        statements.append(allow("KeepDone", "s3", ["PutObject", "PutObjectTagging"], [done]))
        statements.append(allow("RemoveDone", "s3", ["DeleteObject"], [_objects(source.bucket, failed)]))
    if settings.stream:
        arn = "arn:${AWS::Partition}:firehose:${AWS::Region}:${AWS::AccountId}:deliverystream/" + settings.stream.name
        statements.append(allow("DescribeStream", "firehose", ["DescribeDeliveryStream"], [_reference(arn)]))
    if kms_key:
        statements.append(allow("DecryptPassword", "kms", ["Decrypt"], kms_key))
    else:
        statements += address.iam_statements()
    if in_vpc:
        statements.append(allow("JoinVpc", "ec2", _NETWORK_ACTIONS, "*"))  # it cannot be narrowed
    return statements


def _bucket(name: str) -> Any:
    return _reference(f"arn:${{AWS::Partition}}:s3:::{name}")


def _objects(bucket: str, prefix: str) -> Any:
    return _bucket(f"{bucket}/{prefix.partition('$')[0]}*")  # both CloudFormation and IAM read ${ as a variable


def _reference(text: str) -> Any:
    return {"Fn::Sub": text}
