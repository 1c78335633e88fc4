"""Finding out whether a table may be written to, by writes that change nothing."""

from functools import partial

from tailrace.clients.aws.client import AwsError
from tailrace.clients.aws.limiter import Limiter
from tailrace.model.changes import Change
from tailrace.model.values import Value
from tailrace.runtime import Runtime
from tailrace.sources.table import Table
from tailrace.sources.wire import for_request
from tailrace.transfer.definition import Definition
from tailrace.transfer.writer import Writer

_DIGITS = 38  # as many as a number may have


def try_writes(table: Table, definition: Definition, runtime: Runtime) -> None:
    """A batch takes no condition, so it deletes a random key. The other two have one that cannot hold."""
    key = {name: _random_value(definition.types[name], runtime) for name in definition.key}
    Writer(table, definition.key, Limiter(0, runtime.now), runtime).write([Change(key, "", deleted=True)])
    request = {
        "TableName": table.address.reference,
        "ConditionExpression": "attribute_exists(#k) AND attribute_not_exists(#k)",
        "ExpressionAttributeNames": {"#k": definition.key[0]},
        "ReturnConsumedCapacity": "TOTAL",
    }
    for operation, subject in (("put_item", "Item"), ("delete_item", "Key")):
        try:
            runtime.persist(partial(table.client.call, operation, **request, **{subject: for_request(key)}))
        except AwsError as error:
            if error.code != "ConditionalCheckFailedException":
                raise


def _random_value(kind: str, runtime: Runtime) -> Value:
    digits = str(runtime.random.randrange(10 ** (_DIGITS - 1), 10**_DIGITS))
    return Value(S=digits) if kind == "S" else Value(N=digits) if kind == "N" else Value(B=digits.encode())
