"""One table's pipeline in an AWS account, whether or not it is deployed, and its CloudFormation stack."""

import json
import logging
import uuid
from dataclasses import replace
from typing import Any

from tailrace.clients.aws.client import AwsClient, AwsError, Reply, ignoring
from tailrace.errors import TailraceError, UsageError
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime
from tailrace.sources.table import LiveTable, TableAddress
from tailrace.streaming.bucket import DEPLOYMENT_KEY, PipelineBucket
from tailrace.streaming.settings import Deployment, PipelineSettings, ResourceNames, chosen_name
from tailrace.streaming.template import stored_deployment
from tailrace.streaming.warehouse import Views

log = logging.getLogger(__name__)


WORKING = ("CREATE_COMPLETE", "UPDATE_COMPLETE", "UPDATE_ROLLBACK_COMPLETE")

_NEVER_MADE = "ROLLBACK_COMPLETE"
_UNEXECUTED = "REVIEW_IN_PROGRESS"  # it waits for a person, not for CloudFormation
_FIRST_POLL_SECONDS = 0.1
_LONGEST_POLL_SECONDS = 5


class Pipeline:
    def __init__(self, source: str, name: str | None, runtime: Runtime) -> None:
        if not TableAddress.matches(source):
            # Not quoted, since a DEST in its place may hold a password.
            raise UsageError("SOURCE must be a live table. Write dynamodb://TABLE or the table's ARN.")
        self._source = source
        self._address = TableAddress.parse(source)
        name = chosen_name(self._address.name, name)
        self.runtime = runtime
        self.table = LiveTable(self._address, runtime)
        sts = self._address.access.client("sts", f"pipeline {name}", runtime)
        caller = sts.within(FIRST_CONTACT_SECONDS).call("get_caller_identity")
        self.caller_id: str = caller["UserId"]
        self.names = ResourceNames(name, caller["Arn"].split(":")[1], self.table.client.region, caller["Account"])
        self.stack = Stack(self, name)
        self.bucket = PipelineBucket(self.service("s3"), self.names)

    @property
    def table_arn(self) -> str:
        """Without asking for the table, which may be gone."""
        reference = self._address.reference
        return reference if reference.startswith("arn:") else self.names.arn("dynamodb", f"table/{reference}")

    def service(self, service: str) -> AwsClient:
        client = self._address.access.client(service, f"pipeline {self.names.name}", self.runtime)
        # The usual advice is the policy of `tailrace check`, which covers only a sync.
        return replace(client, denial_advice="docs/streaming.md lists the permissions that are needed.")

    def deployed(self) -> Deployment | None:
        """What the stack holds, if there is one."""
        if self.stack.describe() is None:
            return None
        name = self.names.name
        if (text := stored_deployment(self.stack.template())) is None:
            raise TailraceError(f"Stack {name} was not made by Tailrace, which leaves it alone. Choose another --name.")
        return self._of_this_table(Deployment.decode(text, f"Stack {name}"))

    def required(self) -> Deployment:
        if deployment := self.deployed():
            return deployment
        raise TailraceError(
            f"There is no stack {self.names.name} in {self.names.region}. "
            "Run `tailrace streaming deploy` first, or give the --name that it was deployed with."
        )

    def left_behind(self) -> Deployment | None:
        """What a bucket that outlived its stack holds."""
        text = self.bucket.read(DEPLOYMENT_KEY)
        return None if text is None else self._of_this_table(Deployment.decode(text, self.bucket.url(DEPLOYMENT_KEY)))

    def views(self, settings: PipelineSettings, secret_check: str | None = None) -> Views:
        names = self.names
        return Views(
            self._source,
            names.name,
            names.region,
            names.redshift_role_arn,
            settings.rules,
            settings.schema,
            settings.staging,
            secret_check,
        )

    def _of_this_table(self, deployment: Deployment) -> Deployment:
        if deployment.table_arn != self.table_arn:
            raise TailraceError(f"Pipeline {self.names.name} belongs to {deployment.table_arn}. Choose another --name.")
        return deployment


class Stack:
    """A CloudFormation stack. Its methods wait until CloudFormation is done."""

    def __init__(self, pipeline: Pipeline, name: str) -> None:
        self._service = pipeline.service("cloudformation")
        self._runtime = pipeline.runtime
        self._name = name

    def describe(self) -> Reply | None:
        try:
            stack: Reply = self._service.call("describe_stacks", StackName=self._name)["Stacks"][0]
        except AwsError as error:
            if "does not exist" not in str(error):  # its code is only ValidationError
                raise
            return None
        return None if stack["StackStatus"] == "DELETE_COMPLETE" else stack

    def template(self) -> dict[str, Any]:
        """Empty unless it is JSON, as ours is."""
        body = self._service.call("get_template", StackName=self._name)["TemplateBody"]
        return body if isinstance(body, dict) else {}

    def settled(self) -> Reply | None:
        """The stack, once nothing is being done to it."""
        delay, shown = _FIRST_POLL_SECONDS, None
        while (stack := self.describe()) and (status := stack["StackStatus"]).endswith("_IN_PROGRESS"):
            if status == _UNEXECUTED:
                break
            if status != shown:
                log.info("Waiting for stack %s, which is %s.", self._name, shown := status)
            self._runtime.sleep(delay)
            delay = min(_LONGEST_POLL_SECONDS, delay * 1.5)
        return stack

    def apply(self, template: dict[str, Any], parameters: dict[str, str | None]) -> bool:
        """Whether anything changed. A parameter of None keeps its value."""
        stack = self.settled()
        if stack and stack["StackStatus"] == _NEVER_MADE:
            self.delete()  # CloudFormation cannot update it
            stack = None
        if stack and stack["StackStatus"] not in WORKING:
            raise TailraceError(
                f"Stack {self._name} is {stack['StackStatus']}. Resolve that in CloudFormation, then deploy again."
            )
        try:
            self._request(
                "update_stack" if stack else "create_stack",
                TemplateBody=json.dumps(template),
                Parameters=[
                    {"ParameterKey": key} | ({"UsePreviousValue": True} if value is None else {"ParameterValue": value})
                    for key, value in parameters.items()
                ],
                Capabilities=["CAPABILITY_NAMED_IAM"],
            )
        except AwsError as error:
            if "No updates are to be performed" not in str(error):
                raise
            return False
        stack = self.settled()
        if stack is None or stack["StackStatus"] not in ("CREATE_COMPLETE", "UPDATE_COMPLETE"):
            cause = self.cause() if stack else "it was deleted meanwhile"
            raise TailraceError(f"Stack {self._name} could not be deployed: {cause}. Mend that, then deploy again.")
        return True

    def delete(self) -> None:
        self._request("delete_stack")
        if self.settled():
            raise TailraceError(f"Stack {self._name} could not be deleted: {self.cause()}. Mend that and run again.")

    def cause(self) -> str:
        """The first failure of the latest operation. Those after it are mostly its effects."""
        cause = "CloudFormation gives no reason"
        pages = self._service.pages("describe_stack_events", "NextToken", "NextToken", StackName=self._name)
        for event in (event for page in pages for event in page["StackEvents"]):  # the newest first
            resource, status = event["LogicalResourceId"], event["ResourceStatus"]
            if resource == self._name and status in ("CREATE_IN_PROGRESS", "UPDATE_IN_PROGRESS", "DELETE_IN_PROGRESS"):
                break
            if status.endswith("_FAILED") and (reason := event.get("ResourceStatusReason")):
                cause = f"{resource} is {status} ({reason.rstrip('.')})"
        return cause

    def _request(self, operation: str, **arguments: Any) -> None:
        with ignoring("TokenAlreadyExistsException"):  # an earlier attempt worked, and its reply was lost
            self._service.call(operation, StackName=self._name, ClientRequestToken=f"t{uuid.uuid4().hex}", **arguments)


def parameters_of(stack: Reply) -> dict[str, str]:
    return {each["ParameterKey"]: each["ParameterValue"] for each in stack.get("Parameters", ())}


def outputs_of(stack: Reply) -> dict[str, str]:
    return {each["OutputKey"]: each["OutputValue"] for each in stack.get("Outputs", ())}
