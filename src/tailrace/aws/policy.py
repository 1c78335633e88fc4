"""The least IAM policy for each source."""

from typing import Any

Statement = dict[str, Any]


def policy(statements: list[Statement]) -> dict[str, Any]:
    return {"Version": "2012-10-17", "Statement": statements}


def table_statements(table_arn: str, *, scan: bool, stream: bool, enable_stream: bool) -> list[Statement]:
    # BatchGetItem serves the rechecks of verify, and streams without new images.
    actions = ["DescribeTable", "BatchGetItem"] + ["Scan"] * scan + ["UpdateTable"] * enable_stream
    statements = [allow("ReadTable", "dynamodb", actions, table_arn)]
    if stream:
        actions = ["DescribeStream", "GetShardIterator", "GetRecords"]
        statements.append(allow("ReadStream", "dynamodb", actions, f"{table_arn}/stream/*"))
    return statements


def kinesis_statement(stream_arn: str) -> Statement:
    actions = ["DescribeStreamSummary", "ListShards", "GetShardIterator", "GetRecords"]
    return allow("ReadKinesis", "kinesis", actions, stream_arn)


def forwarder_statement(stream_arn: str) -> Statement:
    """A forwarder's stack has its stream's name, and says what it masks."""
    stack_arn = stream_arn.replace(":kinesis:", ":cloudformation:").replace(":stream/", ":stack/")
    return allow("ReadForwarder", "cloudformation", ["GetTemplate"], f"{stack_arn}/*")


def listing_statement() -> Statement:
    return allow("ListTables", "dynamodb", ["ListTables"], "*")  # it cannot be narrowed to some tables


def export_statements(bucket: str, prefix: str, name: str = "Exports") -> list[Statement]:
    # Incremental exports keep their data beside the export's own folder, not in it.
    root = prefix.partition("AWSDynamoDB/")[0]
    listing = allow(f"List{name}", "s3", ["ListBucket"], f"arn:aws:s3:::{bucket}")
    listing["Condition"] = {"StringLike": {"s3:prefix": f"{root}*"}}
    return [listing, allow(f"Read{name}", "s3", ["GetObject"], f"arn:aws:s3:::{bucket}/{root}*")]


def ordering_statements(table_arn: str, bucket: str, prefix: str) -> list[Statement]:
    """DynamoDB writes an export with the permissions of whoever requests it."""
    root = f"{prefix}/" if prefix else ""
    writing = ["PutObject", "PutObjectAcl", "AbortMultipartUpload"]
    return [
        allow("RequestExport", "dynamodb", ["DescribeContinuousBackups", "ExportTableToPointInTime"], table_arn),
        allow("AwaitExport", "dynamodb", ["DescribeExport"], f"{table_arn}/export/*"),
        allow("FindExport", "dynamodb", ["ListExports"], "*"),
        allow("WriteOwnExports", "s3", writing, f"arn:aws:s3:::{bucket}/{root}*"),
        *export_statements(bucket, root, "OwnExports"),
    ]


def key_statement(key_arn: str, name: str = "DecryptTable") -> Statement:
    return allow(name, "kms", ["Decrypt"], key_arn)


def allow(name: str, service: str, actions: list[str], resource: str | list[str]) -> Statement:
    return {
        "Sid": name,
        "Effect": "Allow",
        "Action": [f"{service}:{action}" for action in actions],
        "Resource": resource,
    }
