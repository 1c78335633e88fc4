"""A table and a Kinesis stream on ministack, the real forwarder between them, and views on the stand-in."""

import json
import time
import uuid
from dataclasses import replace
from decimal import Decimal

from boto3.dynamodb.types import TypeSerializer

from tailrace.model.rules import Rules
from tailrace.model.types import pin
from tailrace.streaming import warehouse as redshift
from tailrace.streaming.forwarder.delivery import Forwarder
from tailrace.streaming.forwarder.items import Masker
from tests.redshift.standin.cluster import ROLE
from tests.streaming.events import record

SECRET = "a secret that is long enough"


def typed(item):
    return item and {name: TypeSerializer().serialize(value) for name, value in item.items()}


def pins(**types):
    return Rules(types={attribute: pin(text) for attribute, text in types.items()})


class Pipeline:
    """In queries, `orders_demo` stands for the table's own name, which is unique."""

    def __init__(self, clients, warehouse, runtime):
        self.table = f"orders_demo_{uuid.uuid4().int % 10**9}"
        self.warehouse, self.runtime = warehouse, runtime
        self.dynamodb, self.kinesis, self.s3 = clients
        self.stream_arn = self.dynamodb.create_table(
            TableName=self.table,
            KeySchema=[{"AttributeName": "order_id", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "order_id", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
            StreamSpecification={"StreamEnabled": True, "StreamViewType": "NEW_AND_OLD_IMAGES"},
        )["TableDescription"]["LatestStreamArn"]
        self.kinesis.create_stream(StreamName=self.table, ShardCount=2)
        source = f"dynamodb://{self.table}"
        self.views = redshift.Views(source, self.table, "us-east-1", ROLE, Rules(), staging=warehouse.staging)

    def set(self, **changes):
        self.views = replace(self.views, **changes)

    def put(self, *items):
        """Into the table alone, as before there was a trigger."""
        for item in items:
            self.dynamodb.put_item(TableName=self.table, Item=typed(item))

    def change(self, sequence, new=None, old=None, age=0, label=None, **fields):
        arn = f"{self.stream_arn.rpartition('/')[0]}/{label}" if label else self.stream_arn
        change = record(sequence, typed(new), typed(old), key=["order_id"], **{"eventSourceARN": arn} | fields)
        change["dynamodb"]["ApproximateCreationDateTime"] = time.time() - age
        return change

    def forward(self, *changes):
        masks = Masker(self.views.rules.block, self.views.rules.hash, SECRET.encode())
        forwarder = Forwarder(self.views.stream_name, "staging", masks, self.kinesis.put_records, self.s3.put_object)
        outcome = forwarder.forward(changes, lambda: 60)
        assert (outcome.malformed, outcome.stopped) == ([], None)

    def send(self, *changes):
        self.forward(*changes)
        self.refresh()

    def send_raw(self, *payloads):
        self.kinesis.put_records(StreamName=self.table, Records=[{"Data": d, "PartitionKey": "x"} for d in payloads])
        self.refresh()

    def refresh(self):
        self.query("REFRESH MATERIALIZED VIEW orders_demo_stream")

    def query(self, sql):
        """On a connection with Redshift's default settings."""
        return self.warehouse.query(sql.replace("orders_demo", self.table))

    def current(self, columns):
        return {key: rest[0] if len(rest) == 1 else tuple(rest) for key, *rest in self._current(columns)}

    def items(self):
        return {key: json.loads(item, parse_float=Decimal) for key, item in self.current("_tailrace_item").items()}

    def apply(self):
        return self._said(redshift.apply)

    def remove(self):
        return self._said(redshift.remove)

    def findings(self, dest=None):
        return {
            found.name: found for found in redshift.findings(self.views, dest or self.warehouse.location, self.runtime)
        }

    def problems(self):
        return {name: found.detail for name, found in self.findings().items() if not found.ok}

    def script(self):
        return redshift.script(self.views, self.runtime)

    def _current(self, columns):
        rows = self.query(f"SELECT order_id, {columns} FROM orders_demo_current")
        assert len(rows) == len({row[0] for row in rows})
        return rows

    def _said(self, job):
        return "\n".join(job(self.views, self.warehouse.location, self.runtime)).replace(self.table, "orders_demo")
