"""Streaming ingestion: external schemas, and materialized views that read Kinesis over the wire.

Nothing refreshes by itself, so that a test decides when records arrive.
"""

import re

from botocore.exceptions import ClientError
from psycopg.types.json import Jsonb

from tests.redshift.standin.dialect import NAME, TABLE
from tests.redshift.standin.names import without_aliases
from tests.redshift.standin.wire import RefusalError

_BATCH = """kinesis_batch (
    approximate_arrival_timestamp timestamp, partition_key varchar(256), shard_id char(20),
    sequence_number varchar(128), kinesis_data redshift.varbyte(1048576), refresh_time timestamp
)"""
_NOT_INCREMENTAL = re.compile(r"\b(join|over|distinct|order by|limit|union)\b|\( ?select\b")
_CASE = "redshift.enable_case_sensitive_super_attribute"


class Ingestion:
    def __init__(self, cluster, connection, settings):
        self._cluster = cluster
        self._connection = connection
        self._settings = settings

    def run(self, statement, in_transaction):
        """Returns whether the statement was one of streaming ingestion's."""
        for pattern, action in {
            rf"create external schema ({NAME}) from kinesis (?:region ('\d+') )?iam_role ('\d+')": self._create_schema,
            rf"create materialized view ({TABLE}) (auto refresh yes )?as (select .*) from ({NAME})\.({NAME})(.*)": (
                self._create_view
            ),
            rf"create materialized view ({TABLE}) as (select .*)": self._create_view_on_tables,
            rf"alter materialized view ({TABLE}) auto refresh (yes|no)": self._alter,
            rf"refresh materialized view ({TABLE})": self._refresh,
            rf"drop materialized view ({TABLE})": self._drop_view,
            rf"drop schema ({NAME})": self._drop_schema,
        }.items():
            if match := re.fullmatch(pattern, re.sub(" +", " ", statement.shape)):
                if in_transaction and action == self._refresh:
                    raise RefusalError("REFRESH cannot run inside a transaction block", "25001")
                action(statement, *match.groups())
                return True
        return False

    def _create_schema(self, statement, name, region, role):
        name, region = statement.spelled(name), statement.literal(region) if region else "us-east-1"
        self._execute(f"CREATE SCHEMA {name}")
        insert = "INSERT INTO redshift.external_schemas VALUES (%s::regnamespace, %s, %s)"
        self._execute(insert, name, region, statement.literal(role))

    def _create_view(self, statement, name, automatic, select, schema, stream, condition):
        is_ordinary = "SELECT 1 FROM pg_namespace WHERE oid = to_regnamespace(%s) "
        is_ordinary += "AND oid NOT IN (SELECT schema FROM redshift.external_schemas)"
        if self._execute(is_ordinary, statement.spelled(schema)).fetchone():
            self._create_view_on_tables(statement, name, f"{select} from {schema}.{stream}{condition}")
            return
        if _NOT_INCREMENTAL.search(select + condition):
            raise RefusalError("a materialized view on a stream must be incrementally maintainable", "0A000")
        name, schema = statement.spelled(name), statement.spelled(schema)
        stream = without_aliases(statement.spelled(stream).strip('"').encode()).decode()
        self._shards(schema, stream)
        query = statement.respelled(f"{select} from kinesis_batch{condition}")
        with self._connection.transaction():
            self._execute(f"CREATE TEMP TABLE {_BATCH} ON COMMIT DROP")
            self._execute(f"CREATE TABLE {name} AS {query}")
            self._execute(
                "INSERT INTO redshift.streaming_views VALUES (%s::regclass, %s::regnamespace, %s, %s, %s, %s)",
                *(name, schema, stream, query, "enable_case_sensitive_super_attribute" in self._settings),
                bool(automatic),
            )

    def _create_view_on_tables(self, statement, name, select):
        name, select = statement.spelled(name), statement.respelled(select)
        self._execute(f"CREATE TABLE {name} AS {select}")
        definition = f"create materialized view {name} as {select};"
        self._execute("INSERT INTO redshift.table_views VALUES (%s::regclass, %s)", name, definition)

    def _alter(self, statement, name, automatic):
        update = "UPDATE redshift.streaming_views SET autorefresh = %s WHERE relation = %s::regclass"
        self._execute(update, automatic == "yes", statement.spelled(name))

    def _refresh(self, statement, name):
        name = statement.spelled(name)
        try:
            with self._connection.transaction():
                self._ingest(name)
        except RefusalError:
            self._log(name, "Refresh failed due to an internal error")
            raise
        self._log(name, "Refresh successfully updated MV incrementally")

    def _ingest(self, name):
        schema, stream, query, keeps_case, positions = self._execute(
            "SELECT external_schema::regnamespace::text, stream, query, keeps_case, positions "
            "FROM redshift.streaming_views WHERE relation = %s::regclass FOR UPDATE",
            name,
        ).fetchone()
        if "enable_case_sensitive_identifier" not in self._settings:
            stream = stream.lower()
        self._execute(f"CREATE TEMP TABLE {_BATCH} ON COMMIT DROP")
        for shard in self._shards(schema, stream):
            for record in self._records(stream, shard, positions.get(shard)):
                positions[shard] = record["SequenceNumber"]
                self._take(name, schema, shard, record)
        self._execute("SELECT set_config(%s, %s, true)", _CASE, str(keeps_case))
        self._execute(f"INSERT INTO {name} {query}")
        update = "UPDATE redshift.streaming_views SET positions = %s WHERE relation = %s::regclass"
        self._execute(update, Jsonb(positions), name)

    def _take(self, name, schema, shard, record):
        if len(record["Data"]) > self._cluster.record_bytes:
            self._execute(
                "INSERT INTO redshift.sys_stream_scan_errors SELECT %s, relname, %s, 'The record is too large' "
                "FROM pg_class WHERE oid = %s::regclass",
                *(schema, record["SequenceNumber"], name),
            )
            return
        self._execute(
            "INSERT INTO kinesis_batch VALUES (%s AT TIME ZONE 'UTC', %s, %s, %s, %s, redshift.getdate())",
            *(record["ApproximateArrivalTimestamp"], record["PartitionKey"], shard, record["SequenceNumber"]),
            rf"\x{record['Data'].hex()}",
        )

    def _shards(self, schema, stream):
        select = "SELECT region, role FROM redshift.external_schemas WHERE schema = %s::regnamespace"
        region, role = self._execute(select, schema).fetchone()
        if role not in self._cluster.roles:
            raise RefusalError(f"The cluster is not authorized to assume IAM Role {role}")
        try:
            if region == self._cluster.kinesis.meta.region_name:
                return [shard["ShardId"] for shard in self._cluster.kinesis.list_shards(StreamName=stream)["Shards"]]
        except ClientError as error:
            raise RefusalError(str(error)) from None
        raise RefusalError(f"Stream {stream} not found in {region}")

    def _records(self, stream, shard, position):
        kinesis, start = self._cluster.kinesis, {"ShardIteratorType": "TRIM_HORIZON"}
        if position:
            start = {"ShardIteratorType": "AFTER_SEQUENCE_NUMBER", "StartingSequenceNumber": position}
        iterator = kinesis.get_shard_iterator(StreamName=stream, ShardId=shard, **start)["ShardIterator"]
        while iterator and (reply := kinesis.get_records(ShardIterator=iterator))["Records"]:
            yield from reply["Records"]
            iterator = reply.get("NextShardIterator")

    def _log(self, name, status):
        self._execute(
            "INSERT INTO redshift.sys_mv_refresh_history "
            "SELECT current_database(), nspname, relname, %s, clock_timestamp() AT TIME ZONE 'UTC' "
            "FROM pg_class JOIN pg_namespace ON relnamespace = pg_namespace.oid WHERE pg_class.oid = %s::regclass",
            *(status, name),
        )

    def _drop_view(self, statement, name):
        name = statement.spelled(name)
        with self._connection.transaction():
            deletes = (
                f"DELETE FROM redshift.{kind}_views WHERE relation = %s::regclass" for kind in ("streaming", "table")
            )
            if not any(self._execute(delete, name).rowcount for delete in deletes):
                raise RefusalError(f"{name} is not a materialized view", "42809")
            self._execute(f"DROP TABLE {name}")

    def _drop_schema(self, statement, name):
        name = statement.spelled(name)
        if self._execute(
            "SELECT FROM redshift.streaming_views WHERE external_schema = %s::regnamespace", name
        ).rowcount:
            raise RefusalError(f"cannot drop schema {name} because other objects depend on it", "2BP01")
        self._execute(f"DROP SCHEMA {name}")

    def _execute(self, sql, *values):
        return self._connection.execute(sql, values or None)
