"""`deploy` between two accounts of ministack, which runs the function's zip."""

import json
import os
import re
import subprocess
import sys
import threading
import uuid
import zipfile
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs

import boto3
import pytest
from typer.testing import CliRunner

from tailrace import UsageError, migrate
from tailrace.cli.commands import app
from tailrace.demo.terminal import polls
from tailrace.errors import StoppedError
from tailrace.migrate.deployment.alarms import METRICS, NAMESPACE
from tailrace.migrate.deployment.template import CHECK, HANDLER
from tailrace.stacks.packaging import CLIENT_LIBRARIES, offline_wheels
from tests.iceberg.gateway import Gateway
from tests.migrate.moves import item, key

OLD, NEW = "1" * 12, "2" * 12
KEY = f"arn:aws:kms:us-east-1:{OLD}:key/1234"


class Accounts:
    def __init__(self):
        self.name = f"orders{uuid.uuid4().hex[:8]}"
        self.old, self.new = (boto3.Session(profile_name=name) for name in ("old", "new"))
        self.tables = [f"dynamodb://{self.name}?profile={name}" for name in ("old", "new")]
        self.journal = f"s3://{self.name}/move?profile=new"
        self.s3, self._dynamodb = self.new.client("s3"), [each.client("dynamodb") for each in (self.old, self.new)]
        self.s3.create_bucket(Bucket=self.name)

    def create_source(self, **more):
        self._dynamodb[0].create_table(
            TableName=self.name,
            KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "pk", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
            StreamSpecification={"StreamEnabled": True, "StreamViewType": "NEW_AND_OLD_IMAGES"},
            **more,
        )
        for name in "ab":
            self.write(OLD, name, 1)

    def __call__(self, job, **flags):
        return job(*self.tables, **{"journal": self.journal} | flags)

    def run(self, command, *flags):
        return CliRunner().invoke(app, ["migrate", command, *self.tables, "--journal", self.journal, *flags])

    def write(self, account, name, version):
        dynamodb = self._dynamodb[account == NEW]
        if version:
            dynamodb.put_item(TableName=self.name, Item=item(name, version))
        else:
            dynamodb.delete_item(TableName=self.name, Key=key(name))

    def await_both(self, **versions):
        expected = [[item(*each) for each in sorted(versions.items())]] * 2
        scans = [partial(each.scan, TableName=self.name) for each in self._dynamodb]
        assert any([sorted(scan()["Items"], key=str) for scan in scans] == expected for _ in polls(60, 0.2))

    def stacks(self):
        every = (each.client("cloudformation").describe_stacks()["Stacks"] for each in (self.old, self.new))
        live = (each for stacks in every for each in stacks if each["StackStatus"] != "DELETE_COMPLETE")
        return [each["StackName"] for each in live if self.name in each["StackName"]]

    def files(self, prefix=""):
        listing = self.s3.list_objects_v2(Bucket=self.name, Prefix=f"move/{prefix}")
        return [each["Key"] for each in listing.get("Contents", ())]


@pytest.fixture
def accounts(ministack, tmp_path, monkeypatch):
    profiles = (
        f"[{name}]\naws_access_key_id={id}\naws_secret_access_key=x\n" for name, id in (("old", OLD), ("new", NEW))
    )
    (credentials := tmp_path / "credentials").write_text("".join(profiles))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(credentials))
    monkeypatch.chdir(tmp_path)
    for name, value in offline_wheels(tmp_path / "wheels", *CLIENT_LIBRARIES).items():
        monkeypatch.setenv(name, value)
    return Accounts()


@contextmanager
def proxy():
    with Gateway(os.environ["AWS_ENDPOINT_URL"]) as gateway:
        threading.Thread(target=gateway.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield gateway
        finally:
            gateway.shutdown()


def properties_of(file, resource):
    return json.loads(Path("migrate-stack", file).read_text())["Resources"][resource]["Properties"]


def statements_of(file):
    return properties_of(file, "Role")["Policies"][0]["PolicyDocument"]["Statement"]


def test_a_dry_run_writes_sound_templates_and_a_zip_that_needs_only_boto3(accounts, tmp_path):
    accounts.create_source(SSESpecification={"Enabled": True, "SSEType": "KMS", "KMSMasterKeyId": KEY})
    assert "run `tailrace migrate start` first" in accounts.run("deploy").stderr
    accounts(migrate.start, journal="folder")
    with pytest.raises(UsageError, match="is a folder, which a function cannot reach"):
        accounts(migrate.deploy, journal="folder")
    for file in filter(Path.is_file, Path("folder").rglob("*")):  # as the error advises
        accounts.s3.upload_file(str(file), accounts.name, f"move/{file.relative_to('folder')}")
    for flags, message in (
        (["--alarm-topic", "pager"], "the ARN of an SNS topic"),
        (["--alarm-topic", f"arn:aws:sns:eu-west-1:{NEW}:pager"], "must be in us-east-1"),
        (["--source-role", f"arn:aws:iam::{NEW}:role/ours"], "must be in the account of the source"),
        (["--memory", "64"], "--memory is 64"),
        (["--out", "plan"], "Add --dry-run"),
        (["--dry-run", "--out", "s3://plans/move"], "Only a local folder"),
    ):
        refused = accounts.run("deploy", *flags)
        assert (refused.exit_code, message in refused.stderr) == (2, True), refused.output

    before = accounts.files()
    plan = accounts.run("deploy", "--dry-run", "--alarm-topic", f"arn:aws:sns:us-east-1:{NEW}:pager")
    assert re.search(r"Dollars +0\.1\d ", plan.stdout), plan.output
    assert (accounts.files(), accounts.stacks()) == (before, [])
    lint = [Path(sys.executable).with_name("cfn-lint"), *Path("migrate-stack").glob("*.json")]
    assert (len(lint), subprocess.run(lint, capture_output=True, text=True, check=False).stdout) == (3, "")

    with zipfile.ZipFile("migrate-stack/function.zip") as archive:
        archive.extractall("code")
    script = f"""
import sys, boto3
known = {{name.partition(".")[0] for name in sys.modules}} | sys.stdlib_module_names | {{"__mp_main__"}}
import {HANDLER.rpartition(".")[0]}
for name in sorted({{name.partition(".")[0] for name in sys.modules}} - known):
    print(name, getattr(sys.modules[name], "__file__", "").startswith({str(tmp_path / "code")!r}))
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": "code"}, text=True)
    assert set(loaded.splitlines()) - {"typing_extensions False"} == {"isal True", "msgspec True", "tailrace True"}


def test_each_key_is_usable_by_just_the_role_that_needs_it_and_only_through_its_service(accounts):
    target_key = f"arn:aws:kms:us-east-1:{NEW}:key/5678"
    accounts.create_source(SSESpecification={"Enabled": True, "SSEType": "KMS", "KMSMasterKeyId": KEY})
    accounts(migrate.start, kms_key=target_key)

    def grants(file):
        ours = (each for each in statements_of(file) if each["Action"][0].startswith("kms:"))
        return {each["Resource"]: (each["Action"], each["Condition"]["StringLike"]) for each in ours}

    for_table = (["kms:Decrypt"], {"kms:ViaService": "dynamodb.*"})
    files = [f"arn:aws:s3:::{accounts.name}{each}" for each in ("", "/*")]
    through_s3 = {"kms:ViaService": "s3.*", "kms:EncryptionContext:aws:s3:arn": files}
    journal = {"arn:aws:kms:*:*:key/*": (["kms:Decrypt", "kms:GenerateDataKey"], through_s3)}
    accounts(migrate.plan_deploy)
    assert grants("template.json") == journal | {target_key: for_table}
    assert grants("source-role.json") == {KEY: for_table}
    accounts(migrate.plan_deploy, target_role=f"arn:aws:iam::{NEW}:role/ours")
    assert (grants("template.json"), grants("target-role.json")) == (journal, {target_key: for_table})


def test_the_template_trusts_one_role_counts_errors_and_lets_no_calls_pile_up(accounts):
    accounts.create_source()
    accounts(migrate.start)
    name = accounts(migrate.plan_deploy).name
    [trust] = properties_of("source-role.json", "Role")["AssumeRolePolicyDocument"]["Statement"]
    assert trust["Condition"] == {"ArnEquals": {"aws:PrincipalArn": f"arn:aws:iam::{NEW}:role/{name}"}}
    assert properties_of("template.json", "Role")["RoleName"] == name
    errors = properties_of("template.json", "ErrorsAlarm")
    assert (errors["Namespace"], errors["MetricName"], errors["Threshold"]) == ("AWS/Lambda", "Errors", 0)
    assert errors["Dimensions"] == [{"Name": "FunctionName", "Value": {"Ref": "Function"}}]
    assert properties_of("template.json", "NoRetries")["MaximumEventAgeInSeconds"] == 60


def test_a_function_is_deployed_again_mended_removed_and_cleaned_up(accounts):
    accounts.create_source()
    accounts(migrate.start)
    first = accounts(migrate.deploy, memory=256)
    assert (first.changed, first.account, len(accounts.stacks())) == (True, NEW, 2)
    accounts.s3.put_object(Bucket=accounts.name, Key="move/code/of-an-earlier-release.zip", Body=b"")
    assert not accounts(migrate.deploy).changed
    assert len(accounts.files("code/")) == 1
    accounts.write(OLD, "a", 2)
    accounts.await_both(a=2, b=1)

    role = f"arn:aws:iam::{OLD}:role/ours"
    assert accounts(migrate.deploy, source_role=role).roles == {"source": role}
    assert accounts.stacks() == [first.name]
    assert accounts.new.client("lambda").get_function_configuration(FunctionName=first.name)["MemorySize"] == 256
    status = accounts.run("status")
    assert (status.exit_code, f"{first.name} is healthy" in status.stdout) == (0, True), status.output

    accounts.new.client("cloudformation").delete_stack(StackName=first.name)
    assert any(not accounts.stacks() for _ in polls(60, 0.1))
    status = accounts.run("status")
    assert (status.exit_code, "The function's stack is gone" in status.stdout) == (3, True), status.output
    assert accounts.run("undeploy").exit_code == 0
    assert (accounts(migrate.status).function, accounts.files("code/"), accounts.files("function")) == (None, [], [])

    accounts.write(OLD, "b", None)
    accounts(migrate.deploy)
    accounts.await_both(a=2)
    stop = threading.Event()
    with proxy() as gateway, pytest.MonkeyPatch.context() as patch:
        gateway.answer = lambda call: (b"DeleteStack" in call.body and stop.set()) or gateway.forward(call)
        patch.setenv("AWS_ENDPOINT_URL", gateway.url)
        with pytest.raises(StoppedError):
            accounts(migrate.cleanup, stop=stop)
    assert "cleanup` again" in accounts(migrate.status).next_step
    accounts(migrate.cleanup)
    assert (accounts.stacks(), accounts.files()) == ([], ["move/state.json"])


def test_status_names_what_was_turned_off_or_deleted_by_hand_and_deploy_mends_it(accounts):
    accounts.create_source()
    accounts(migrate.start)
    name = accounts(migrate.deploy).name
    functions, events, stacks = map(accounts.new.client, ("lambda", "events", "cloudformation"))

    def id_of(part):
        resources = stacks.describe_stack_resources(StackName=name)["StackResources"]
        return next(each["PhysicalResourceId"] for each in resources if each["LogicalResourceId"] == part)

    def delete_role_stack():
        roles = accounts.old.client("cloudformation")
        roles.delete_stack(StackName=f"{name}-source")
        assert any(accounts.stacks() == [name] for _ in polls(60, 0.1))

    harms = {
        "schedule was disabled": lambda: events.disable_rule(Name=id_of("Schedule")),
        "trigger was disabled": lambda: functions.update_event_source_mapping(UUID=id_of("Trigger"), Enabled=False),
        "throttled": lambda: functions.put_function_concurrency(FunctionName=name, ReservedConcurrentExecutions=0),
        "role for the source is gone": delete_role_stack,
        "function was deleted": lambda: functions.delete_function(FunctionName=name),
    }
    for fault, harm in harms.items():
        harm()
        status = accounts.run("status")
        assert (status.exit_code, fault in status.stdout, "deploy` again" in status.stdout) == (3, True, True), fault
        assert accounts(migrate.deploy).changed
        assert accounts(migrate.status).problems == []
    accounts.write(OLD, "a", 2)
    accounts.await_both(a=2, b=1)
    accounts(migrate.undeploy)


def test_a_topic_that_does_not_exist_is_refused_before_anything_is_made(accounts):
    accounts.create_source()
    accounts(migrate.start)
    topic = accounts.new.client("sns").create_topic(Name=accounts.name)["TopicArn"]
    refused = accounts.run("deploy", "--alarm-topic", topic[:-1])
    assert (refused.exit_code, "no SNS topic" in refused.stderr) == (2, True), refused.output
    assert (accounts.stacks(), accounts(migrate.status).function) == ([], None)
    assert accounts(migrate.deploy, alarm_topic=topic).notes == []
    accounts(migrate.undeploy)


def permission_for(call):
    """The action and resource that IAM would judge."""
    service = re.search(r"Credential=[^/]+/\d+/[\w-]+/(\w+)/", call.headers["Authorization"])[1]
    operation = call.headers.get("X-Amz-Target", "").rpartition(".")[2]
    if service == "s3":
        return f"s3:{call.method.title()}Object", f"arn:aws:s3:::{call.path[1:]}"
    if service == "sts":
        form = parse_qs(call.body.decode())
        return f"sts:{form['Action'][0]}", form["RoleArn"][0]
    if service == "monitoring":
        assert NAMESPACE.encode() in call.body
        return f"cloudwatch:{operation or call.path.rpartition('/')[2]}", "*"
    if service == "sqs":
        return f"sqs:{operation.removesuffix('Batch')}", None
    is_stream = "Streams" in call.headers["X-Amz-Target"]
    request = json.loads(call.body)
    name = request.get("TableName") or next(iter(request.get("RequestItems", ())), None)
    return f"dynamodb:{operation}", request.get("StreamArn") if is_stream else name


def covers(statement, action, resource, account):
    if resource and not resource.startswith(("arn:", "*")):
        resource = f"arn:aws:dynamodb:us-east-1:{account}:table/{resource}"
    patterns = statement["Resource"] if isinstance(statement["Resource"], list) else [statement["Resource"]]
    return action in statement["Action"] and (not resource or any(fnmatchcase(resource, each) for each in patterns))


def test_the_roles_allow_just_the_calls_that_the_function_makes_in_a_shift_and_after(accounts):
    accounts.create_source()
    accounts(migrate.start)
    accounts(migrate.verify)
    accounts(migrate.plan_deploy)
    name, functions, calls = accounts(migrate.deploy).name, accounts.new.client("lambda"), []
    with proxy() as gateway:
        gateway.answer = lambda call: calls.append(call) or gateway.forward(call)
        variables = functions.get_function_configuration(FunctionName=name)["Environment"]["Variables"]
        environment = {"Variables": variables | {"AWS_ENDPOINT_URL": gateway.url}}
        functions.update_function_configuration(FunctionName=name, Environment=environment)
        for event in (CHECK, {}):
            assert "FunctionError" not in functions.invoke(FunctionName=name, Payload=json.dumps(event))
        assert accounts(migrate.cutover, version_attribute="v").ready
        accounts.write(OLD, "a", 2)
        accounts.write(NEW, "b", None)
        accounts.await_both(a=2)
        assert accounts(migrate.cutover).ready
        accounts.write(OLD, "late", 1)
        assert any(accounts(migrate.status).stragglers for _ in polls(60, 0.5))
        assert "FunctionError" not in functions.invoke(FunctionName=name, Payload="{}")
        assert "SetAside" in accounts(migrate.status).function.alarms
        off = {"StreamEnabled": False}
        accounts.new.client("dynamodb").update_table(TableName=accounts.name, StreamSpecification=off)
        replies = (functions.invoke(FunctionName=name, Payload="{}") for _ in polls(90, 2))
        assert b"The function fails" in next(each["Payload"].read() for each in replies if "FunctionError" in each)
        accounts(migrate.undeploy)

    metrics = accounts.new.client("cloudwatch").list_metrics(Namespace=NAMESPACE)["Metrics"]
    assert {each["MetricName"] for each in metrics if each["Dimensions"][0]["Value"] == name} == set(METRICS)
    # Lambda itself takes the ticks and writes the log, and S3 asks for ListBucket to say that a file is missing.
    implicit = re.compile("logs:|kms:|s3:ListBucket|sqs:(?!Send)")
    for account, file in ((NEW, "template.json"), (OLD, "source-role.json")):
        made = {permission_for(call) for call in calls if (NEW in call.headers["Authorization"]) == (account == NEW)}
        statements = statements_of(file)
        assert {each for each in made if not any(covers(one, *each, account) for one in statements)} == set()
        allowed = {action for each in statements for action in each["Action"] if not implicit.match(action)}
        assert allowed == {action for action, _ in made}
