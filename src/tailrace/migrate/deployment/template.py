"""The templates: the function's, and one for a role in each other account that has a table."""

import json
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from importlib.metadata import version

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tailrace.clients.aws.policy import (
    IamStatement,
    allow,
    bucket_arn,
    bucket_key_statement,
    key_statement,
    policy,
    table_statements,
)
from tailrace.clients.aws.s3 import S3Location
from tailrace.migrate.deployment.alarms import ALARMS, NAMESPACE
from tailrace.migrate.state import Deployment, Side
from tailrace.sources.table import TableInfo
from tailrace.stacks import templates
from tailrace.stacks.packaging import CLIENT_LIBRARIES, imported_source, libraries, object_key, zipped
from tailrace.stacks.templates import Json, arn_of, resource

HANDLER = "tailrace.migrate.function.handler.handler"
SETTINGS_VARIABLE = "TAILRACE_MOVE"
QUEUE_VARIABLE = "TAILRACE_QUEUE"
CHECK = {"tailrace": "check"}
"""The event with which `deploy` has the function try its permissions."""

DESCRIPTION = "Tailrace: carries the changes of a DynamoDB table that is being moved"
ROLE_DESCRIPTION = "Tailrace: lets the function of a move reach a table in this account"

_TIMEOUT_SECONDS = 900
_TICK_LIFE_SECONDS = 120  # from when it is sent. A late tick is of no use, since more have followed
_CALL_LIFE_SECONDS = 60  # or Lambda keeps six hours of throttled calls, and each then sends its ticks
_CONCURRENCY = 2  # the least that Lambda allows: one may have the lease, and the other then only empties the queue


class Assignment(Struct, frozen=True):
    """What the function is told. Its URLs name no profile, which would mean nothing there."""

    name: str
    tables: dict[Side, str]
    journal: str
    version: str
    revision: str = ""


def function_zip() -> bytes:
    return zipped(imported_source(HANDLER.rpartition(".")[0]) | libraries(*CLIENT_LIBRARIES))


def role_stack_name(deployment: Deployment, side: Side) -> str:
    """Of the role too."""
    return f"{deployment.name}-{side}"


def account_of(arn: str) -> str:
    return arn.split(":")[4]


def region_of(arn: str) -> str:
    return arn.split(":")[3]


@dataclass(frozen=True)
class Blueprint:
    """All that a deploy would put in place."""

    deployment: Deployment
    tables: dict[Side, TableInfo]
    journal: S3Location
    code: bytes

    @property
    def code_key(self) -> str:
        return self.journal.prefix + object_key(self.code)

    @property
    def role_stacks(self) -> tuple[Side, ...]:
        return tuple(side for side in Side if self._is_elsewhere(side) and not self.given_role(side))

    def given_role(self, side: Side) -> str | None:
        settings = self.deployment.settings
        return settings.source_role if side is Side.SOURCE else settings.target_role

    @cached_property
    def assignment(self) -> Assignment:
        journal = f"{self.journal.url}?region={self.deployment.region}"
        told = Assignment(self.deployment.name, {side: self._url(side) for side in Side}, journal, version("tailrace"))
        revision = sha256(self.code + msgspec.json.encode([told, self.deployment.settings.memory])).hexdigest()[:16]
        return replace(told, revision=revision)

    def template(self) -> Json:
        name, settings = self.deployment.name, self.deployment.settings
        told = json.dumps(msgspec.to_builtins(self.assignment))  # in ASCII, as CloudFormation keeps nothing else intact
        variables = {SETTINGS_VARIABLE: told, QUEUE_VARIABLE: {"Ref": "Ticks"}}
        queue = {
            "QueueName": name,
            "MessageRetentionPeriod": _TICK_LIFE_SECONDS,
            "VisibilityTimeout": _TIMEOUT_SECONDS,
            "SqsManagedSseEnabled": True,
        }
        trigger = {
            "FunctionName": {"Ref": "Function"},
            "EventSourceArn": arn_of("Ticks"),
            "BatchSize": 10,
            "ScalingConfig": {"MaximumConcurrency": _CONCURRENCY},
        }
        place = (self.journal.bucket, self.code_key)
        advice = "`tailrace migrate status` says what to do."
        resources = {
            "Logs": templates.log_group(name),
            "Ticks": resource("SQS::Queue", queue),
            "Role": templates.role(["lambda"], self._own_statements(), RoleName=name),
            "Function": templates.function(
                name, HANDLER, *place, arn_of("Role"), variables, timeout=_TIMEOUT_SECONDS, memory=settings.memory
            ),
            "Trigger": resource("Lambda::EventSourceMapping", trigger),
            "Schedule": templates.schedule("rate(1 minute)", "function"),
            "SchedulePermission": templates.schedule_permission(),
            "NoRetries": templates.no_retries(MaximumEventAgeInSeconds=_CALL_LIFE_SECONDS),
            **{f"{alarm.id}Alarm": alarm.resource(name, settings.alarm_topic, advice) for alarm in ALARMS},
        }
        return templates.template(DESCRIPTION, resources)

    def role_template(self, side: Side) -> Json:
        """The trust names the function's role in a condition, so that role need not exist yet, and may be made anew."""
        account = self.deployment.account
        trust = {
            "Effect": "Allow",
            "Principal": {"AWS": self._iam_arn(account, "root")},
            "Action": "sts:AssumeRole",
            "Condition": {"ArnEquals": {"aws:PrincipalArn": self._iam_arn(account, f"role/{self.deployment.name}")}},
        }
        role = templates.role([], self._table_statements(side), RoleName=role_stack_name(self.deployment, side))
        role["Properties"]["AssumeRolePolicyDocument"] = policy([trust])
        return templates.template(ROLE_DESCRIPTION, {"Role": role}, outputs={"RoleArn": arn_of("Role")})

    def role_of(self, side: Side) -> str | None:
        """The one that the function assumes for that table, unless its own serves."""
        if side not in self.role_stacks:
            return self.given_role(side)
        return self._iam_arn(account_of(self.tables[side].arn), f"role/{role_stack_name(self.deployment, side)}")

    def _own_statements(self) -> list[IamStatement]:
        bucket = bucket_arn(self._partition, self.journal.bucket)
        files = f"{bucket}/{self.journal.prefix}"
        written = [files + name for name in ("state.json", "function.json", "pages/*", "findings/*")]
        ticks = ["SendMessage", "ReceiveMessage", "DeleteMessage", "GetQueueAttributes"]
        ours = {"Condition": {"StringEquals": {"cloudwatch:namespace": NAMESPACE}}}
        statements = [
            # Not narrowed to the prefix, or S3 would answer a read of a missing file with a denial.
            allow("ListJournal", "s3", ["ListBucket"], bucket),
            allow("ReadJournal", "s3", ["GetObject"], [*written, f"{files}request.json"]),
            allow("WriteJournal", "s3", ["PutObject"], written),
            bucket_key_statement("UseKeyOfJournal", self._partition, [self.journal.bucket], writes=True),
            allow("Tick", "sqs", ticks, "") | {"Resource": arn_of("Ticks")},
            allow("PublishMetrics", "cloudwatch", ["PutMetricData"], "*") | ours,
            templates.logs_statement(),
        ]
        for side in Side:
            role = self.role_of(side)
            own = [allow("Reach", "sts", ["AssumeRole"], role)] if role else self._table_statements(side)
            statements += (each | {"Sid": side.title() + each["Sid"]} for each in own)
        return statements

    def _table_statements(self, side: Side) -> list[IamStatement]:
        """The source is scanned only to tell whether deletes are a large share of it."""
        table = self.tables[side]
        for_dynamodb = {"Condition": {"StringLike": {"kms:ViaService": "dynamodb.*"}}}
        return [
            *table_statements(table.arn, scan=side is Side.SOURCE, stream=True, enable_stream=False),
            allow("CarryChanges", "dynamodb", ["BatchWriteItem", "PutItem", "DeleteItem"], table.arn),
            *([key_statement(table.kms_key_arn) | for_dynamodb] if table.kms_key_arn else ()),
        ]

    def _url(self, side: Side) -> str:
        arn, role = self.tables[side].arn, self.role_of(side)
        return f"dynamodb://{arn.rpartition('/')[2]}?region={region_of(arn)}" + (f"&role_arn={role}" if role else "")

    def _is_elsewhere(self, side: Side) -> bool:
        return account_of(self.tables[side].arn) != self.deployment.account

    def _iam_arn(self, account: str, name: str) -> str:
        return f"arn:{self._partition}:iam::{account}:{name}"

    @property
    def _partition(self) -> str:
        return self.tables[Side.SOURCE].arn.split(":")[1]
