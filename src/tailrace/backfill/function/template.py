"""The CloudFormation template."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tailrace.backfill.function.archive import ARCHITECTURE, HANDLER
from tailrace.backfill.function.variables import PASSWORD
from tailrace.clients.aws.functions import LOG_DAYS, RUNTIME, Json, resource, role
from tailrace.clients.aws.policy import Statement
from tailrace.errors import UsageError

DEFAULT_SCHEDULE = "rate(1 hour)"
BUCKET_PARAMETER = "CodeBucket"
PASSWORD_PARAMETER = "EncryptedPassword"

_TIMEOUT_SECONDS = 900
_MEMORY_MB = 512


@dataclass(frozen=True)
class Hosting:
    name: str | None
    schedule: str
    kms_key: str | None
    subnets: tuple[str, ...]
    security_groups: tuple[str, ...]
    alarm_topic: str | None

    def __post_init__(self) -> None:
        for flag, values, pattern, example in (
            ("--name", [self.name], r"[A-Za-z][A-Za-z0-9-]{0,63}", "up to 64 letters, digits and hyphens"),
            ("--schedule", [self.schedule], r"rate\(\d+ (minute|hour|day)s?\)|cron\(.+\)", repr(DEFAULT_SCHEDULE)),
            ("--kms-key", [self.kms_key], r"arn:[a-z-]+:kms:[^:]+:\d{12}:key/.+", "the ARN of a key, not an alias"),
            ("--subnet", self.subnets, r"subnet-[0-9a-f]+", "subnet-0123abcd"),
            ("--security-group", self.security_groups, r"sg-[0-9a-f]+", "sg-0123abcd"),
            ("--alarm-topic", [self.alarm_topic], r"arn:[a-z-]+:sns:[^:]+:\d{12}:.+", "the ARN of an SNS topic"),
        ):
            for value in values:
                if value is not None and not re.fullmatch(pattern, value):
                    raise UsageError(f"{flag} is {value!r}. Write it as {example}.")
        if bool(self.subnets) != bool(self.security_groups):
            raise UsageError("A function in a VPC needs both --subnet and --security-group. Add the other.")


def template(name: str, hosting: Hosting, variables: Mapping[str, str], access: list[Statement], code_key: str) -> Json:
    parameters: Json = {BUCKET_PARAMETER: {"Type": "String", "Description": f"The bucket that holds {code_key}"}}
    environment: Json = dict(variables)
    if hosting.kms_key:
        parameters[PASSWORD_PARAMETER] = {"Type": "String", "NoEcho": True, "Description": "From KMS, in base64"}
        environment[PASSWORD] = {"Ref": PASSWORD_PARAMETER}
    function = {"FunctionName": {"Ref": "Function"}}
    # Lambda would repeat a failed call twice, and five refused logins lock a Redshift user.
    no_retries = function | {"Qualifier": "$LATEST", "MaximumRetryAttempts": 0}
    schedule = {"ScheduleExpression": hosting.schedule, "Targets": [{"Id": "Backfill", "Arn": _arn("Function")}]}
    permission = {"Action": "lambda:InvokeFunction", "Principal": "events.amazonaws.com", "SourceArn": _arn("Schedule")}
    return {
        "AWSTemplateFormatVersion": "2010-09-09",
        "Description": "Tailrace: loads what Firehose failed to deliver to Redshift",
        "Parameters": parameters,
        "Resources": {
            "Logs": resource("Logs::LogGroup", {"LogGroupName": f"/aws/lambda/{name}", "RetentionInDays": LOG_DAYS}),
            "Role": resource("IAM::Role", role(["lambda"], access)),
            "Function": resource("Lambda::Function", _function(name, hosting, environment, code_key)),
            "NoRetries": resource("Lambda::EventInvokeConfig", no_retries),
            "Schedule": resource("Events::Rule", schedule),
            "Permission": resource("Lambda::Permission", function | permission),
            "Alarm": resource("CloudWatch::Alarm", _alarm(hosting)),
        },
    }


def _function(name: str, hosting: Hosting, environment: Json, code_key: str) -> Json:
    network = {"SubnetIds": list(hosting.subnets), "SecurityGroupIds": list(hosting.security_groups)}
    return {
        "FunctionName": name,
        "Runtime": RUNTIME,
        "Architectures": [ARCHITECTURE],
        "Handler": HANDLER,
        "Code": {"S3Bucket": {"Ref": BUCKET_PARAMETER}, "S3Key": code_key},
        "Role": _arn("Role"),
        "Timeout": _TIMEOUT_SECONDS,
        "MemorySize": _MEMORY_MB,
        "Environment": {"Variables": environment},
    } | ({"VpcConfig": network} if hosting.subnets else {})


def _alarm(hosting: Hosting) -> Json:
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
    } | ({"AlarmActions": [hosting.alarm_topic]} if hosting.alarm_topic else {})


def _arn(name: str) -> Json:
    return {"Fn::GetAtt": [name, "Arn"]}
