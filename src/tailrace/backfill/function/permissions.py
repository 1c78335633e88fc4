"""The least that the function's role needs."""

from typing import Any

from tailrace.backfill.settings import Settings
from tailrace.clients.aws.policy import Statement, allow, bucket_key_statement
from tailrace.clients.sql.redshift import Address

_NETWORK_ACTIONS = [
    "CreateNetworkInterface",
    "DeleteNetworkInterface",
    "DescribeNetworkInterfaces",
    "DescribeSubnets",
    "AssignPrivateIpAddresses",
    "UnassignPrivateIpAddresses",
]


def function_statements(settings: Settings, address: Address, kms_key: str | None, *, in_vpc: bool) -> list[Statement]:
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
