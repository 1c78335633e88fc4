"""The CloudFormation template."""

import json

from tailrace.clients.aws.functions import LOG_DAYS, RUNTIME, Json, resource
from tailrace.sources.table import TableInfo
from tailrace.streaming import archive, roles
from tailrace.streaming.alarms import ALARMS
from tailrace.streaming.forwarder import environment
from tailrace.streaming.names import Names
from tailrace.streaming.protection import MASKING_MINUTES
from tailrace.streaming.settings import Deployment, Settings

STREAM_PARAMETER = "TableStreamArn"
SECRET_PARAMETER = "HashSecretHex"
SECRET_OUTPUT = "HashSecretArn"
TRIGGER_OUTPUT = "TriggerId"

_RETRIES = 10  # by default a batch that always fails holds its shard until it expires
_SECRET = {"Ref": "HashSecret"}
_SCHEDULE_PERMISSION = {
    "FunctionName": {"Ref": "Function"},
    "Action": "lambda:InvokeFunction",
    "Principal": "events.amazonaws.com",
    "SourceArn": {"Fn::GetAtt": ["Schedule", "Arn"]},
}


def template(names: Names, table: TableInfo, deployment: Deployment, code_key: str) -> Json:
    settings = deployment.settings
    secret = _SECRET if settings.rules.hash else None
    # A parameter, since a plan is made before --enable-stream has turned a stream on.
    stream = {"Type": "String", "Description": "The ARN of the table's stream"}
    parameters: Json = {STREAM_PARAMETER: stream | ({"Default": table.stream_arn} if table.stream_arn else {})}
    resources = {
        "Stream": resource("Kinesis::Stream", _stream(names, settings)),
        "FunctionRole": resource("IAM::Role", roles.function_role(names, table, secret)),
        "RedshiftRole": resource("IAM::Role", roles.redshift_role(names, settings.staging)),
        "Logs": resource("Logs::LogGroup", {"LogGroupName": names.log_group, "RetentionInDays": LOG_DAYS}),
        "Function": resource(
            "Lambda::Function",
            _function(names, deployment, code_key),
            DependsOn="Logs",
            # On a resource, because CloudFormation takes a change of the template's own metadata for no change.
            Metadata={"Tailrace": deployment.encoded()},
        ),
        "Trigger": resource("Lambda::EventSourceMapping", _trigger(names, settings)),
        "Schedule": resource("Events::Rule", _schedule(names)),
        "SchedulePermission": resource("Lambda::Permission", _SCHEDULE_PERMISSION),
    }
    for alarm in ALARMS:
        resources[f"{alarm.id}Alarm"] = resource(
            "CloudWatch::Alarm", alarm.properties(names.name, settings.alarm_topic)
        )
    outputs: Json = {
        "StreamName": {"Value": {"Ref": "Stream"}},
        "RedshiftRoleArn": {"Value": {"Fn::GetAtt": ["RedshiftRole", "Arn"]}},
        TRIGGER_OUTPUT: {"Value": {"Ref": "Trigger"}},
    }
    if secret:
        parameters[SECRET_PARAMETER] = {"Type": "String", "NoEcho": True, "Description": "The hash secret, in hex"}
        resources["HashSecret"] = resource("SecretsManager::Secret", {"SecretString": {"Ref": SECRET_PARAMETER}})
        outputs[SECRET_OUTPUT] = {"Value": secret}
    return {
        "AWSTemplateFormatVersion": "2010-09-09",
        "Description": description(table.arn),
        "Parameters": parameters,
        "Resources": resources,
        "Outputs": outputs,
    }


def description(table_arn: str) -> str:
    """A table's stacks are found by it."""
    return f"Tailrace: forwards the changes of {table_arn} to Kinesis"


def stored_variables(deployed: Json) -> Json:
    variables: Json = deployed["Resources"]["Function"]["Properties"]["Environment"]["Variables"]
    return variables


def stored_deployment(deployed: Json) -> str | None:
    text: str | None = deployed.get("Resources", {}).get("Function", {}).get("Metadata", {}).get("Tailrace")
    return text


def _stream(names: Names, settings: Settings) -> Json:
    return {
        "Name": names.name,
        "RetentionPeriodHours": settings.retention_days * 24,
        "StreamEncryption": {"EncryptionType": "KMS", "KeyId": "alias/aws/kinesis"},
        "StreamModeDetails": {"StreamMode": "PROVISIONED" if settings.shards else "ON_DEMAND"},
    } | ({"ShardCount": settings.shards} if settings.shards else {})


def _function(names: Names, deployment: Deployment, code_key: str) -> Json:
    settings = deployment.settings
    variables: Json = {
        environment.STREAM_VARIABLE: {"Ref": "Stream"},
        environment.BUCKET_VARIABLE: names.bucket,
        environment.MASKS_VARIABLE: settings.masks_json,
    }
    if settings.rules.hash:
        variables[environment.SECRET_ID_VARIABLE] = _SECRET
        # A running function keeps the secret that it has read, until its variables change.
        variables[environment.SECRET_CHECK_VARIABLE] = deployment.secret_check or ""
    return {
        "FunctionName": names.name,
        "Runtime": RUNTIME,
        "Handler": archive.HANDLER,
        "Code": {"S3Bucket": names.bucket, "S3Key": code_key},
        "Role": {"Fn::GetAtt": ["FunctionRole", "Arn"]},
        "Timeout": settings.timeout,
        "MemorySize": settings.memory,
        "Environment": {"Variables": variables},
    }


def _schedule(names: Names) -> Json:
    function = {"Id": "function", "Arn": {"Fn::GetAtt": ["Function", "Arn"]}}
    return {
        "Name": names.name,
        "Description": "Tailrace: masks the batches that Lambda has given up on",
        "ScheduleExpression": f"rate({MASKING_MINUTES} minutes)",
        "State": "ENABLED",
        "Targets": [function | {"Input": json.dumps(environment.MASK_FAILURES)}],
    }


def _trigger(names: Names, settings: Settings) -> Json:
    return {
        "EventSourceArn": {"Ref": STREAM_PARAMETER},
        "FunctionName": {"Ref": "Function"},
        "StartingPosition": "TRIM_HORIZON",  # LATEST can miss what is written while the trigger starts
        "Enabled": True,
        "BatchSize": settings.batch_size,
        "ParallelizationFactor": settings.parallelization,
        "FunctionResponseTypes": ["ReportBatchItemFailures"],
        "BisectBatchOnFunctionError": True,
        "MaximumRetryAttempts": _RETRIES,
        "DestinationConfig": {"OnFailure": {"Destination": names.bucket_arn}},
        "MetricsConfig": {"Metrics": ["EventCount"]},  # for the alarm on failed batches
    }
