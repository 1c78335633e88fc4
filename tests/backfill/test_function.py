"""The Lambda function, its zip and its template."""

import base64
import json
import os
import subprocess
import sys
import uuid
import zipfile
from functools import partial
from importlib.metadata import distribution, version
from types import SimpleNamespace

import pytest

from tailrace import backfill
from tailrace.backfill.function.handler import handler
from tailrace.backfill.function.stack import LIBRARIES
from tailrace.clients.sql.redshift import PASSWORD_VARIABLE, RedshiftAddress
from tailrace.errors import TailraceError, UsageError
from tailrace.stacks.packaging import offline_wheels
from tests.redshift.login_api import running_login_api
from tests.redshift.standin.cluster import ADMIN, PASSWORD, ROLE

NAME = "tailrace-backfill-orders"
KEY = "arn:aws:kms:us-east-1:123456789012:key/1234abcd-12ab-34cd-56ef-1234567890ab"
WAREHOUSE = "redshift://loader@shop.abc.us-east-1.redshift.amazonaws.com/dev"
_IN_LAMBDA = ("boto3", "botocore", "dateutil", "jmespath", "s3transfer", "six", "urllib3", "typing_extensions")
_INVOKE = """
import importlib, json, sys, types
sys.path[:0] = sys.argv[2:]
module, _, name = sys.argv[1].rpartition(".")
context = types.SimpleNamespace(get_remaining_time_in_millis=lambda: 900_000)
print(json.dumps(getattr(importlib.import_module(module), name)({}, context)))
"""


def invoke(milliseconds=900_000):
    return handler({}, SimpleNamespace(get_remaining_time_in_millis=lambda: milliseconds))


def encrypted(ministack, password=PASSWORD, **context):
    kms = ministack.client("kms")
    key = kms.create_key()["KeyMetadata"]["KeyId"]
    return base64.b64encode(kms.encrypt(KeyId=key, Plaintext=password, **context)["CiphertextBlob"]).decode()


@pytest.fixture
def function(redshift, monkeypatch):
    """With the variables of an existing replay function, and one manifest."""
    address = RedshiftAddress.parse(redshift.dest)
    monkeypatch.delenv(PASSWORD_VARIABLE)
    for name, value in {
        "AWS_LAMBDA_FUNCTION_NAME": NAME,
        "REDSHIFT_DATABASE": address.database,
        "REDSHIFT_TABLE": "public.orders",
        "REDSHIFT_USER": ADMIN,
        "REDSHIFT_PORT": str(address.port),
        "REDSHIFT_ENDPOINT": address.host,
        "REDSHIFT_CLUSTER": "shop",
        "REDSHIFT_IAMROLE": ROLE,
        "REDSHIFT_SSLMODE": "require",
        "SOURCE_BUCKET": redshift.bucket,
        "SOURCE_PREFIX": "p/errors/",
        "TARGET_PREFIX": "p/processed/",
    }.items():
        monkeypatch.setenv(name, value)
    redshift.manifest(redshift.file("a", 1))
    return redshift


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    for name, value in offline_wheels(tmp_path / "wheels", *LIBRARIES).items():
        monkeypatch.setenv(name, value)


def test_the_zip_runs_alone_with_the_templates_variables(redshift, ministack, wheels, run, tmp_path, monkeypatch):
    key, dest = redshift.manifest(redshift.file("a", 1)), f"{redshift.dest.partition('?')[0]}?sslmode=require"
    flags = "--dest-table=orders", "--done-prefix=done/", f"--kms-key={KEY}", "--out=plan"
    assert "aws cloudformation deploy" in run("backfill", "plan", redshift.source, dest, *flags).stdout
    function = json.loads((tmp_path / "plan/template.json").read_text())["Resources"]["Function"]["Properties"]
    with zipfile.ZipFile(tmp_path / "plan/backfill.zip") as archive:
        archive.extractall(tmp_path / "task")
    (runtime := tmp_path / "runtime").mkdir()
    for path in distribution("boto3").locate_file("").iterdir():
        if path.name.removesuffix(".py") in _IN_LAMBDA:
            (runtime / path.name).symlink_to(path)
    monkeypatch.delenv(PASSWORD_VARIABLE)
    variables = function["Environment"]["Variables"] | {
        "AWS_LAMBDA_FUNCTION_NAME": function["FunctionName"],
        "REDSHIFT_PASSWD": encrypted(ministack, EncryptionContext={"LambdaFunctionName": NAME}),
    }
    command = [sys.executable, "-I", "-S", "-c", _INVOKE, function["Handler"], tmp_path / "task", runtime]
    assert json.loads(subprocess.check_output(command, env=os.environ | variables))["rows"] == 1
    assert (redshift.ids(), redshift.keys("done/")) == ([1], [f"done/{key}.done"])


def test_it_is_deployed_runs_and_is_destroyed(redshift, ministack, wheels, run, monkeypatch):
    redshift.manifest(redshift.file("a", 1))
    name, kms_key = f"backfill-{uuid.uuid4().hex[:8]}", ministack.client("kms").create_key()["KeyMetadata"]["Arn"]
    places = redshift.source, f"{redshift.dest.partition('?')[0]}?sslmode=require"
    flags = {"name": name, "dest_table": "orders", "done_prefix": "done/", "kms_key": kms_key}
    deployed = run("backfill", "deploy", *places, *(f"--{flag.replace('_', '-')}={flags[flag]}" for flag in flags))
    assert f"Stack {name} is deployed" in deployed.stdout
    assert PASSWORD not in str(ministack.client("lambda").get_function_configuration(FunctionName=name))

    monkeypatch.delenv(PASSWORD_VARIABLE)
    assert backfill.deploy(*places, **flags, schedule="rate(2 hours)").changed
    reply = json.load(ministack.client("lambda").invoke(FunctionName=name)["Payload"])
    assert (reply.get("rows"), redshift.ids()) == (1, [1]), reply

    assert backfill.destroy(f"{name}?region=us-east-1").name == name
    assert (redshift.keys("tailrace/"), redshift.ids()) == ([], [1])
    with pytest.raises(UsageError, match=f"no stack {name} in us-east-1"):
        backfill.destroy(name)


def test_a_deploy_takes_no_other_stack_and_drops_no_flag(ministack, empty_wheels, monkeypatch):
    monkeypatch.delenv(PASSWORD_VARIABLE, raising=False)
    ministack.client("s3").create_bucket(Bucket=(name := f"backfill-{uuid.uuid4().hex[:8]}"))
    deploy = partial(backfill.deploy, f"s3://{name}/p/", WAREHOUSE, dest_table="orders", name=name)
    with pytest.raises(UsageError, match=f"Set {PASSWORD_VARIABLE}"):
        deploy(kms_key=KEY)
    with pytest.raises(TailraceError, match="bucket mistyped failed with NoSuchBucket"):
        deploy(staging="s3://mistyped/p/")
    flags = {"dedupe_key": "id", "schedule": "rate(2 hours)"}
    assert (deploy(**flags).changed, deploy(**flags).changed) == (True, False)
    with pytest.raises(UsageError, match="was deployed with --schedule and --dedupe-key"):
        deploy()
    with pytest.raises(UsageError, match="another REDSHIFT_SCHEMA"):
        deploy(schema="other", **flags)
    with_role = f"{WAREHOUSE}?iam_role=arn:aws:iam::123456789012:role/copy"
    backfill.deploy(f"s3://{name}/p/", with_role, dest_table="orders", name=name, **flags)
    with pytest.raises(UsageError, match="iam_role= in DEST"):
        deploy(**flags)
    ministack.client("s3").put_object(Bucket=name, Key=(own := f"tailrace/{name}/code/notes.txt"))
    backfill.destroy(name)
    assert [each["Key"] for each in ministack.client("s3").list_objects_v2(Bucket=name)["Contents"]] == [own]
    foreign = json.dumps({"Resources": {"Queue": {"Type": "AWS::SQS::Queue"}}})
    ministack.client("cloudformation").create_stack(StackName=name, TemplateBody=foreign)
    for job in (deploy, partial(backfill.destroy, name)):
        with pytest.raises(TailraceError, match="made for something else"):
            job()


def test_a_deploy_that_could_only_fail_each_hour_is_refused_and_no_zip_is_left(ministack, empty_wheels, monkeypatch):
    s3, name = ministack.client("s3"), f"backfill-{uuid.uuid4().hex[:8]}"
    buckets = name, f"{name}-staging"
    for bucket in buckets:
        s3.create_bucket(Bucket=bucket)
    key = ministack.client("kms").create_key()["KeyMetadata"]["Arn"]
    deploy = partial(backfill.deploy, dest_table="orders", name=name, kms_key=key)
    source, staging = f"s3://{name}/p/", f"s3://{name}-staging/p/"
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    with pytest.raises(UsageError, match="no bucket mistyped"):
        deploy("s3://mistyped/p/", WAREHOUSE, staging=staging)
    deploy(source, WAREHOUSE)
    monkeypatch.delenv(PASSWORD_VARIABLE)
    with pytest.raises(UsageError, match=f"Set {PASSWORD_VARIABLE}"):
        deploy(source, WAREHOUSE.replace("loader@", "admin@"))
    assert deploy(source, WAREHOUSE, staging=staging).changed
    assert [s3.list_objects_v2(Bucket=bucket)["KeyCount"] for bucket in buckets] == [0, 1]
    backfill.destroy(name)


@pytest.fixture
def empty_wheels(tmp_path_factory, monkeypatch):
    """Where pip finds them, with no index."""
    folder = tmp_path_factory.mktemp("wheels")
    for library in LIBRARIES:
        name, like = library.replace("-", "_"), library.removesuffix("-binary")
        stem = f"{name}-{version(like)}"
        with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(
                f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version(like)}\n"
            )
            wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))


def test_the_template_passes_cfn_lint_and_may_not_delete_data(tmp_path, firehose, empty_wheels):
    s3 = {"BucketARN": "arn:aws:s3:::lake", "Prefix": "p/"}
    firehose["orders"] = {"CopyCommand": {"DataTableName": "orders"}, "S3DestinationDescription": s3}
    backfill.plan("s3://lake/p/", WAREHOUSE, dest_table="orders", done_prefix="done/", out=tmp_path / "usual")
    full = backfill.plan(
        None,
        WAREHOUSE,
        delivery_stream="orders",
        kms_key=KEY,
        subnets=["subnet-0123abcd"],
        security_groups=["sg-0123abcd"],
        schedule="cron(0 3 * * ? *)",
        alarm_topic="arn:aws:sns:us-east-1:123456789012:ops",
        out=tmp_path / "full",
    )
    assert [route.partition(":")[0] for route in full.routes] == ["Redshift", "s3", "kms", "kinesis-firehose"]
    templates = [tmp_path / name / "template.json" for name in ("usual", "full")]
    lint = subprocess.run(
        [sys.executable, "-c", "from cfnlint.runner import main; main()", *templates], capture_output=True, text=True
    )
    assert (lint.returncode, lint.stdout) == (0, "")
    [policy] = json.loads(templates[0].read_text())["Resources"]["Role"]["Properties"]["Policies"]
    deleting = [each for each in policy["PolicyDocument"]["Statement"] if "s3:DeleteObject" in each["Action"]]
    arns = [arn["Fn::Sub"].rpartition(":")[2] for each in deleting for arn in each["Resource"]]
    assert arns == ["lake/p/tailrace-backfill/*", "lake/p/*errors/*"]


@pytest.mark.parametrize(
    ("dest", "settings", "message"),
    [
        ("postgresql://127.0.0.1/db", {}, "schedule `tailrace backfill run`"),
        ("redshift://me@127.0.0.1/db", {}, "how the function logs in"),
        (WAREHOUSE, {"subnets": ["subnet-1"]}, "both --subnet and --security-group"),
        (WAREHOUSE, {"out": __file__}, "Give --out a folder"),
        (WAREHOUSE, {"schedule": "hourly"}, "--schedule is 'hourly'"),
        (WAREHOUSE, {"copy_options": "MAXERROR 1"}, "MAXERROR is refused"),
    ],
)
def test_a_plan_that_could_not_work_is_refused(tmp_path, dest, settings, message):
    with pytest.raises(UsageError, match=message):
        backfill.plan("s3://lake/p/", dest, dest_table="orders", **{"out": tmp_path} | settings)
    assert list(tmp_path.iterdir()) == []


def test_a_password_with_no_context_and_the_ones_that_cannot_be_used(function, ministack, cluster, monkeypatch):
    for unusable in (PASSWORD, encrypted(ministack, EncryptionContext={"LambdaFunctionName": "renamed"})):
        monkeypatch.setenv("REDSHIFT_PASSWD", unusable)
        with pytest.raises(TailraceError, match="Encrypt the password again") as failure:
            invoke()
        assert unusable not in str(failure.value)
    monkeypatch.setenv("REDSHIFT_PASSWD", encrypted(ministack, f"\ufeff{PASSWORD}\r\n"))  # as Notepad saves it
    assert (invoke()["moved"], invoke()["manifests"], function.ids()) == (1, 0, [1])
    assert not cluster.failed_logins


def test_iam_or_a_secret_in_place_of_the_password(function, ministack, cluster, monkeypatch):
    with running_login_api(cluster) as (url, calls):
        monkeypatch.setenv("AWS_ENDPOINT_URL_REDSHIFT", url)
        assert (invoke()["rows"], [name for name, _ in calls]) == (1, ["GetClusterCredentials"])
    secret = json.dumps({"username": ADMIN, "password": PASSWORD})
    ministack.client("secretsmanager").create_secret(Name=function.bucket, SecretString=secret)
    monkeypatch.setenv("REDSHIFT_SECRET", function.bucket)
    function.manifest(function.file("b", 2), missing := function.url("p/missing"))
    with pytest.raises(TailraceError, match=missing):  # for the alarm
        invoke()
    assert function.ids() == [1, 2]


def test_it_stops_before_its_time_is_up_and_the_next_call_goes_on(function, ministack, cluster, monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr("tailrace.runtime.Runtime.now", lambda _: clock.now)
    monkeypatch.setattr("tailrace.backfill.runner._MANIFESTS_AT_ONCE", 1)
    monkeypatch.setenv("REDSHIFT_PASSWD", encrypted(ministack))
    function.manifest(function.file("b", 2))
    cluster.once("after", "COPY", lambda: setattr(clock, "now", 850))
    result = invoke()
    assert (result["stopped"], result["remaining"], result["moved"], function.ids()) == (True, 1, 1, [1])
    assert (invoke()["stopped"], function.ids(), function.keys("p/errors/")) == (False, [1, 2], [])
