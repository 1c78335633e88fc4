"""Who may read what Lambda stores unmasked, and when that expires. The bucket's other statements and rules stay."""

import json
from collections.abc import Iterable

from tailrace.clients.aws.functions import Json
from tailrace.clients.aws.policy import Statement, allow, policy
from tailrace.streaming.bucket import FAILURE_PREFIXES, Bucket
from tailrace.streaming.forwarder import overflow
from tailrace.streaming.forwarder.failures import LAMBDA_PREFIX
from tailrace.streaming.names import Names

MASKING_MINUTES = 15
EXPIRY_DAYS = 30

_OURS = "Tailrace"
_READERS = f"{_OURS}ReadersOfUnmaskedFailures"
_EXPIRY = f"{_OURS}ExpireUnmaskedFailures"


def restrict(bucket: Bucket, names: Names, caller_id: str) -> None:
    """To TLS, and the unmasked failures to the function and the caller, who masks them where the function cannot."""
    role_id, is_a_session, _ = caller_id.partition(":")
    readers = {
        "ArnNotEquals": {"aws:PrincipalArn": names.function_role_arn},
        "StringNotLike": {"aws:userid": f"{role_id}:*" if is_a_session else caller_id},
    }
    # AWS may leave the transport out of a request that one of its services makes.
    in_the_clear = {"Bool": {"aws:SecureTransport": "false"}, "BoolIfExists": {"aws:PrincipalIsAWSService": "false"}}
    ours = [
        _deny(f"{_OURS}OnlyTls", ["*"], [names.bucket_arn, f"{names.bucket_arn}/*"], in_the_clear),
        _deny(_READERS, ["GetObject", "GetObjectVersion"], [f"{names.bucket_arn}/{LAMBDA_PREFIX}*"], readers),
    ]
    bucket.call("put_bucket_policy", Policy=json.dumps(policy([*_others(_statements(bucket), "Sid"), *ours])))


def expire(bucket: Bucket) -> None:
    """Only once the failures that were there have been moved, since they may be older than that."""
    ours = [_rule(_EXPIRY, LAMBDA_PREFIX, Expiration={"Days": EXPIRY_DAYS})]
    # If someone turns versioning on, what is removed or scrubbed would stay as an earlier version.
    ours += [
        _rule(f"{_OURS}ExpireVersions:{prefix}", prefix, NoncurrentVersionExpiration={"NoncurrentDays": 1})
        for prefix in (*FAILURE_PREFIXES, overflow.PREFIX)
    ]
    rules = [*_others(_rules(bucket), "ID"), *ours]
    bucket.call("put_bucket_lifecycle_configuration", LifecycleConfiguration={"Rules": rules})


def is_protected(bucket: Bucket) -> bool:
    is_restricted = any(statement.get("Sid") == _READERS for statement in _statements(bucket))
    return is_restricted and any((rule.get("ID"), rule["Status"]) == (_EXPIRY, "Enabled") for rule in _rules(bucket))


def _deny(name: str, actions: list[str], resources: list[str], condition: Json) -> Statement:
    return allow(name, "s3", actions, resources) | {"Effect": "Deny", "Principal": "*", "Condition": condition}


def _rule(name: str, prefix: str, **actions: Json) -> Json:
    return {"ID": name, "Status": "Enabled", "Filter": {"Prefix": prefix}, **actions}


def _statements(bucket: Bucket) -> list[Statement]:
    reply = bucket.optional("get_bucket_policy", "NoSuchBucketPolicy")
    statements = json.loads(reply["Policy"])["Statement"] if reply else []
    return statements if isinstance(statements, list) else [statements]


def _rules(bucket: Bucket) -> list[Json]:
    reply = bucket.optional("get_bucket_lifecycle_configuration", "NoSuchLifecycleConfiguration")
    # S3 refuses a mix of rules with a Filter and rules with the older Prefix.
    return [{"Filter": {"Prefix": rule.pop("Prefix", "")}} | rule for rule in (reply or {}).get("Rules", ())]


def _others(entries: Iterable[Json], label: str) -> list[Json]:
    return [entry for entry in entries if not entry.get(label, "").startswith(_OURS)]
