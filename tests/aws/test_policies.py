"""Printed policies suit the partition, and buckets that are encrypted with a key of the user's."""

import json
import re

import pytest

import tailrace
from tailrace import migrate

REDSHIFT = "redshift://127.0.0.1:{port}/shop?cluster=warehouse"


def keys_allowed(policy, bucket):
    (statement,) = (each for each in policy["Statement"] if f":s3:::{bucket}" in str(each.get("Condition")))
    assert statement["Condition"]["StringLike"]["kms:ViaService"] == "s3.*"
    return statement["Action"]


def partitions(policy):
    return set(re.findall(r"arn:([\w-]+):", json.dumps(policy)))


@pytest.fixture(params=[("us-east-1", "aws"), ("us-gov-west-1", "aws-us-gov"), ("cn-north-1", "aws-cn")])
def partition(request, sim, monkeypatch):
    """No table exists, so only the Region tells."""
    region, partition = request.param
    monkeypatch.setenv("AWS_DEFAULT_REGION", region)
    return partition


@pytest.mark.parametrize("source", ["dynamodb://orders", "kinesis://changes?table=orders"])
def test_the_policy_of_a_sync(source, partition, sim):
    dest = REDSHIFT.format(port=sim.url.rpartition(":")[2])
    policy = tailrace.check(source, dest, staging="s3://staging/files", export_to="s3://exports/own").iam_policy
    assert partitions(policy) == {partition}
    for bucket in ("staging", "exports"):
        assert keys_allowed(policy, bucket) == ["kms:Decrypt", "kms:GenerateDataKey"]


def test_an_export_is_only_decrypted(partition, tmp_path):
    policy = tailrace.check("s3://exports/orders", tmp_path / "shop.duckdb").iam_policy
    assert (partitions(policy), keys_allowed(policy, "exports")) == ({partition}, ["kms:Decrypt"])


def test_the_policies_of_a_move(partition):
    policies = migrate.plan("dynamodb://orders", "dynamodb://target", journal="s3://journal/move").iam_policies
    assert partitions(policies) == {partition}
    assert keys_allowed(policies["journal"], "journal") == ["kms:Decrypt", "kms:GenerateDataKey"]
