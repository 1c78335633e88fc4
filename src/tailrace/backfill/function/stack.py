"""The function's CloudFormation template and zip, and the commands that deploy them."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tailrace.backfill.database import IdentifierRules
from tailrace.backfill.flags import DEFAULT_SCHEDULE, FunctionFlags, LoadFlags, RunFlags
from tailrace.backfill.function.handler import PASSWORD, variables_of
from tailrace.backfill.settings import BackfillSettings, describe_stream
from tailrace.clients.aws.access import AwsAccess
from tailrace.clients.aws.functions import (
    LOG_DAYS,
    PYTHON,
    RUNTIME,
    Json,
    arn_of,
    object_key,
    package_source,
    resource,
    role,
    schedule_permission,
    zipped,
)
from tailrace.clients.aws.policy import IamStatement, allow, bucket_key_statement
from tailrace.clients.sql.redshift import PASSWORD_VARIABLE, RedshiftAddress
from tailrace.declarations import checked
from tailrace.errors import TailraceError, UsageError
from tailrace.runtime import Runtime

_NAME_LENGTH = 64

_BUCKET_PARAMETER = "CodeBucket"
_PASSWORD_PARAMETER = "EncryptedPassword"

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
_ARCHITECTURE = "x86_64"

_NEWEST_GLIBC = 34  # of Amazon Linux 2023
_PLATFORMS = ("manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, _NEWEST_GLIBC + 1)))


@dataclass(frozen=True)
class FunctionPlan:
    name: str
    """Of the stack and the function."""
    files: list[str]
    routes: list[str]
    """What the function must reach from inside its VPC. Empty if it has none."""
    commands: list[str]


def write_plan(
    folder: Path, source: str | None, address: RedshiftAddress, access: AwsAccess, flags: FunctionFlags
) -> FunctionPlan:
    _check_spelling(flags)
    _require_login(address, flags)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give --out a folder.")
    with closing(Runtime()) as runtime:
        stream = describe_stream(flags["delivery_stream"], access, runtime) if flags["delivery_stream"] else None
    of_each_run: Any = {name: flags.get(name) for name in LoadFlags.__annotations__}
    settings = BackfillSettings.of(source, checked(RunFlags, of_each_run), IdentifierRules(is_redshift=True), stream)
    name = flags["name"] or re.sub(r"[^a-z0-9]+", "-", f"tailrace-backfill-{settings.table}")[:_NAME_LENGTH].rstrip("-")
    code = _function_zip()
    key = f"tailrace/{object_key(code)}"
    statements = _statements(settings, address, flags["kms_key"], in_vpc=bool(flags["subnets"]))
    document = _template(name, flags, variables_of(source, address, flags), statements, key)
    folder.mkdir(parents=True, exist_ok=True)
    (template_file := folder / "template.json").write_text(f"{json.dumps(document, indent=2)}\n")
    (code_file := folder / "backfill.zip").write_bytes(code)
    bucket, region = settings.staging.bucket, ["--region", access.region] if access.region else []
    deploy = ["aws", "cloudformation", "deploy", *region, "--stack-name", name, "--template-file", str(template_file)]
    deploy += ["--capabilities", "CAPABILITY_IAM", "--parameter-overrides", f"{_BUCKET_PARAMETER}={bucket}"]
    commands = [shlex.join(["aws", "s3", "cp", *region, str(code_file), f"s3://{bucket}/{key}"]), shlex.join(deploy)]
    if flags["kms_key"]:
        encrypt = [
            "aws",
            "kms",
            "encrypt",
            *region,
            "--key-id",
            flags["kms_key"],
            "--plaintext",
            "fileb://password.txt",
        ]
        encrypt += ["--encryption-context", f"LambdaFunctionName={name}", "--query=CiphertextBlob", "--output=text"]
        commands.insert(0, f"# Save the password of {address.user} as password.txt, and delete that file afterwards.")
        commands[-1] += f' {_PASSWORD_PARAMETER}="$({shlex.join(encrypt)})"'
    routes = _routes(address, flags, settings) if flags["subnets"] else []
    return FunctionPlan(name, [str(template_file), str(code_file)], routes, commands)


def _check_spelling(flags: FunctionFlags) -> None:
    schedule = flags["schedule"] or DEFAULT_SCHEDULE
    for flag, values, pattern, example in (
        ("--name", [flags["name"]], r"[A-Za-z][A-Za-z0-9-]{0,63}", "up to 64 letters, digits and hyphens"),
        ("--schedule", [schedule], r"rate\(\d+ (minute|hour|day)s?\)|cron\(.+\)", repr(DEFAULT_SCHEDULE)),
        ("--kms-key", [flags["kms_key"]], r"arn:[a-z-]+:kms:[^:]+:\d{12}:key/.+", "the ARN of a key, not an alias"),
        ("--subnet", flags["subnets"], r"subnet-[0-9a-f]+", "subnet-0123abcd"),
        ("--security-group", flags["security_groups"], r"sg-[0-9a-f]+", "sg-0123abcd"),
        ("--alarm-topic", [flags["alarm_topic"]], r"arn:[a-z-]+:sns:[^:]+:\d{12}:.+", "the ARN of an SNS topic"),
    ):
        for value in values:
            if value is not None and not re.fullmatch(pattern, value):
                raise UsageError(f"{flag} is {value!r}. Write it as {example}.")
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
    parameters: Json = {_BUCKET_PARAMETER: {"Type": "String", "Description": f"The bucket that holds {code_key}"}}
    environment: Json = dict(variables)
    if flags["kms_key"]:
        parameters[_PASSWORD_PARAMETER] = {"Type": "String", "NoEcho": True, "Description": "From KMS, in base64"}
        environment[PASSWORD] = {"Ref": _PASSWORD_PARAMETER}
    # Lambda would repeat a failed call twice, and five refused logins lock a Redshift user.
    no_retries = {"FunctionName": {"Ref": "Function"}, "Qualifier": "$LATEST", "MaximumRetryAttempts": 0}
    expression = flags["schedule"] or DEFAULT_SCHEDULE
    schedule = {"ScheduleExpression": expression, "Targets": [{"Id": "Backfill", "Arn": arn_of("Function")}]}
    return {
        "AWSTemplateFormatVersion": "2010-09-09",
        "Description": "Tailrace: loads what Firehose failed to deliver to Redshift",
        "Parameters": parameters,
        "Resources": {
            "Logs": resource("Logs::LogGroup", {"LogGroupName": f"/aws/lambda/{name}", "RetentionInDays": LOG_DAYS}),
            "Role": resource("IAM::Role", role(["lambda"], access)),
            "Function": resource("Lambda::Function", _function(name, flags, environment, code_key)),
            "NoRetries": resource("Lambda::EventInvokeConfig", no_retries),
            "Schedule": resource("Events::Rule", schedule),
            "Permission": schedule_permission(),
            "Alarm": resource("CloudWatch::Alarm", _alarm(flags)),
        },
    }


def _function(name: str, flags: FunctionFlags, environment: Json, code_key: str) -> Json:
    network = {"SubnetIds": list(flags["subnets"]), "SecurityGroupIds": list(flags["security_groups"])}
    return {
        "FunctionName": name,
        "Runtime": RUNTIME,
        "Architectures": [_ARCHITECTURE],
        "Handler": _HANDLER,
        "Code": {"S3Bucket": {"Ref": _BUCKET_PARAMETER}, "S3Key": code_key},
        "Role": arn_of("Role"),
        "Timeout": _TIMEOUT_SECONDS,
        "MemorySize": _MEMORY_MB,
        "Environment": {"Variables": environment},
    } | ({"VpcConfig": network} if flags["subnets"] else {})


def _alarm(flags: FunctionFlags) -> Json:
    return {
        "AlarmDescription": "The backfill failed, or set a file aside. See its log, and `tailrace backfill log`.",
        "Namespace": "AWS/Lambda",
        "MetricName": "Errors",
        "Dimensions": [{"Name": "FunctionName", "Value": {"Ref": "Function"}}],
        "Statistic": "Sum",
        "Period": 300,
        "EvaluationPeriods": 1,
        "Threshold": 0,
        "ComparisonOperator": "GreaterThanThreshold",
        "TreatMissingData": "ignore",  # between two runs it stays as it is
    } | ({"AlarmActions": [flags["alarm_topic"]]} if flags["alarm_topic"] else {})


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
        allow("WriteLogs", "logs", ["CreateLogStream", "PutLogEvents"], [_reference("${Logs.Arn}")]),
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


def _function_zip() -> bytes:
    """Tailrace, and the libraries that Lambda lacks, as they are built for its platform."""
    contents = package_source()
    with tempfile.TemporaryDirectory(prefix="tailrace-") as folder:
        _download(folder)
        for wheel in Path(folder).glob("*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                contents |= {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}
    return zipped(contents)


def _download(folder: str) -> None:
    """The versions that are installed here. Without dependencies, since pip would choose those for this host."""
    psycopg = version("psycopg")
    wanted = [f"psycopg=={psycopg}", f"psycopg-binary=={psycopg}", f"msgspec=={version('msgspec')}"]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--no-deps"]
    command += ["--only-binary=:all:", "--implementation=cp", f"--python-version={PYTHON}", f"--dest={folder}"]
    command += [f"--platform={platform}_{_ARCHITECTURE}" for platform in _PLATFORMS]
    pip = subprocess.run([*command, *wanted], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if pip.returncode:
        finding = pip.stderr.strip().rpartition("\n")[2].removeprefix("ERROR: ").rstrip(".")
        raise TailraceError(
            f"pip could not fetch {', '.join(wanted)} for Lambda: {finding}. "
            "It must be installed and reach an index, or find their wheels in the folder that PIP_FIND_LINKS names."
        )
