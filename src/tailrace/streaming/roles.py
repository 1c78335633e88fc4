"""The two roles of a stack, each with the least that it needs."""

from typing import Any

from tailrace.clients.aws.functions import CODE_PREFIX, role
from tailrace.clients.aws.policy import Statement, allow, key_statement
from tailrace.destinations.redshift.bucket import Staging
from tailrace.sources.table import TableInfo
from tailrace.streaming.bucket import DEPLOYMENT_KEY, SCRUB_KEY
from tailrace.streaming.forwarder.failures import LAMBDA_PREFIX
from tailrace.streaming.names import Names


def function_role(names: Names, table: TableInfo, secret: Any | None) -> dict[str, Any]:
    """`secret` is the template's reference to it."""
    in_account = {"Condition": {"StringEquals": {"s3:ResourceAccount": names.account}}}
    own_files = [f"{names.bucket_arn}/{key}" for key in (f"{CODE_PREFIX}*", DEPLOYMENT_KEY, SCRUB_KEY)]
    log_streams = names.arn("logs", f"log-group:{names.log_group}:*")
    statements = [
        allow("ReadStream", "dynamodb", ["DescribeStream", "GetShardIterator", "GetRecords"], f"{table.arn}/stream/*"),
        allow("ListStreams", "dynamodb", ["ListStreams"], "*"),  # it cannot be narrowed
        allow("WriteKinesis", "kinesis", ["PutRecords"], _stream_arn(names)),
        _through_kinesis("EncryptKinesis", "GenerateDataKey", names),
        # Lambda checks a failure destination against the whole bucket, so the exceptions are denied instead.
        allow("KeepRecords", "s3", ["PutObject"], f"{names.bucket_arn}/*") | in_account,
        allow("ListBucket", "s3", ["ListBucket"], names.bucket_arn) | in_account,
        allow("MaskFailures", "s3", ["GetObject", "DeleteObject"], f"{names.bucket_arn}/{LAMBDA_PREFIX}*") | in_account,
        allow("LeaveCodeAndSettings", "s3", ["PutObject"], own_files) | {"Effect": "Deny"},
        allow("WriteLogs", "logs", ["CreateLogStream", "PutLogEvents"], log_streams),
    ]
    if table.kms_key_arn:
        statements.append(key_statement(table.kms_key_arn))
    if secret:
        statements.append(allow("ReadHashSecret", "secretsmanager", ["GetSecretValue"], secret))
    return {"RoleName": names.function_role} | role(["lambda"], statements)


def redshift_role(names: Names, staging: str | None) -> dict[str, Any]:
    reading = ["DescribeStream", "DescribeStreamSummary", "GetShardIterator", "GetRecords", "ListShards"]
    statements = [
        allow("ReadKinesis", "kinesis", reading, _stream_arn(names)),
        allow("ListStreams", "kinesis", ["ListStreams"], "*"),  # it cannot be narrowed
        _through_kinesis("DecryptKinesis", "Decrypt", names),
    ]
    if staging:
        place = Staging.parse(staging)
        bucket_arn = f"arn:{names.partition}:s3:::{place.bucket}"
        statements += [
            allow("ListSnapshot", "s3", ["ListBucket"], bucket_arn),  # COPY is documented to need all of it
            allow("ReadSnapshot", "s3", ["GetObject"], f"{bucket_arn}/{place.prefix}*"),
        ]
    return {"RoleName": names.redshift_role} | role(["redshift", "redshift-serverless"], statements)


def how_to_attach(names: Names) -> list[str]:
    arn, region = names.redshift_role_arn, f"--region {names.region}"
    return [
        "Redshift can use the role only once it is attached. For a provisioned cluster:",
        f"  aws redshift modify-cluster-iam-roles {region} --cluster-identifier CLUSTER --add-iam-roles {arn}",
        "For Serverless, where the list replaces the attached roles, so name those too:",
        f"  aws redshift-serverless update-namespace {region} --namespace-name NAMESPACE --iam-roles ATTACHED… {arn}",
    ]


def _stream_arn(names: Names) -> str:
    return names.arn("kinesis", f"stream/{names.name}")


def _through_kinesis(name: str, action: str, names: Names) -> Statement:
    """The id of AWS's key for Kinesis is not known, so the grant is narrowed to this stream's data instead."""
    condition = {"StringEquals": {"kms:EncryptionContext:aws:kinesis:arn": _stream_arn(names)}}
    return allow(name, "kms", [action], names.arn("kms", "key/*")) | {"Condition": condition}
