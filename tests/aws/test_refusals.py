"""Which of AWS's refusals may pass, and for how long they are waited out."""

import pytest

from tailrace.clients.aws.client import AwsError
from tailrace.errors import TailraceError, TransientError
from tailrace.sources.table import LiveTable, TableAddress
from tailrace.transfer.definition import create_like, read_definition
from tests.engine.virtual import VirtualRuntime
from tests.sim.server import cut, from_proxy


def table_named(name):
    return LiveTable(TableAddress.parse(f"dynamodb://{name}"), None)


def refusal(code, status=400):
    return from_proxy(f"<Error><Code>{code}</Code><Message>No</Message></Error>".encode(), 0, status=status)


@pytest.mark.parametrize(
    "reply",
    [
        *map(refusal, ["RequestTimeout", "RequestTimeoutException", "PriorRequestNotComplete", "RequestThrottled"]),
        refusal("TooManyRequestsException", 429),
        refusal("OperationAborted", 409),
        from_proxy(b"", 0, status=408),
        cut(refusal("RequestTimeout"), 15),
    ],
)
def test_a_passing_refusal_of_s3_may_be_tried_again(reply, answered_by):
    with pytest.raises(TransientError):
        answered_by("s3", reply).call("put_object", Bucket="bucket", Key="key")


def test_another_refusal_is_final(answered_by):
    with pytest.raises(AwsError, match="InvalidArgument"):
        answered_by("s3", refusal("InvalidArgument")).call("put_object", Bucket="bucket", Key="key")


def test_a_stream_is_turned_on_once_the_table_is_free(sim, replica):
    table = sim.create_table("orders", stream=None)
    sim.fail_next("UpdateTable", "ResourceInUseException", times=20)
    replica.sync(enable_stream=True)
    assert replica.checkpoint.stream.arn == table.stream_arn


def test_a_stream_that_someone_else_has_just_turned_on_is_used(sim, replica):
    table = sim.create_table("orders", stream=None)
    sim.before_request = lambda operation, _: operation == "UpdateTable" and table.enable_stream()
    replica.sync(enable_stream=True)
    assert replica.checkpoint.stream.arn == table.stream_arn


@pytest.mark.parametrize("code", ["ValidationException", "LimitExceededException", "ResourceInUseException"])
def test_a_stream_that_cannot_be_turned_on_ends_the_run(code, sim):
    sim.create_table("orders", stream=None)
    sim.fail_next("UpdateTable", code, times=10**4)
    with pytest.raises(TailraceError, match=f"UpdateTable on table orders failed with {code}"):
        table_named("orders").enable_stream(VirtualRuntime(sim))


def test_a_limit_on_new_tables_is_waited_for_but_a_quota_is_not(sim):
    sim.create_table("orders")
    runtime = VirtualRuntime(sim)
    definition = read_definition(table_named("orders"), runtime)
    sim.fail_next("CreateTable", "LimitExceededException", times=8)
    assert create_like(table_named("first"), definition, runtime)
    sim.fail_next("CreateTable", "LimitExceededException", times=10**4)
    with pytest.raises(AwsError, match=r"CreateTable on table second .* raise it in Service Quotas"):
        create_like(table_named("second"), definition, runtime)
    assert runtime.now() < 120
