"""State as format 1 stores it. Users have this text in their databases, so it must decode for ever."""

import msgspec

from tailrace.model.checkpoint import (
    Baseline,
    Checkpoint,
    Gap,
    KinesisState,
    Mode,
    Shard,
    ShardState,
    SnapshotState,
    StreamPosition,
)
from tailrace.model.fingerprints import content_of
from tailrace.model.layout import Column, Layout, Table
from tailrace.model.rules import Rules, Split, TypeChange
from tailrace.model.state import Catalog
from tailrace.model.types import ColumnType, Kind, pin
from tests.model.oracle import item_of

CHECKPOINT = """{
    "source": "arn:orders", "source_id": "id-1", "key": ["pk", "sk"], "generation": 2, "started_at": 100.5,
    "mode": "unpacked", "next_mode": "packed",
    "loads": [{"name": "scan", "full": true, "segments": 4, "cursors": {"3": "c"}, "items": 7, "expected_items": 9}],
    "stream": {
        "arn": "arn:stream", "floor": 90.0, "listed_at": 110.0, "caught_up": true,
        "shards": {
            "a": [null, 0, "skipped", 1.0, true, null, 2.0],
            "b": ["a", 1, "finished", 2.0, false, "100", 3.0],
            "c": ["b", 2, "unfinished", 3.0, false, "200", null]
        }
    },
    "export_location": "s3://exports", "exported_until": 80.0, "shadowed_items": 1,
    "gap": {"cause": "trimmed", "since": 10.0, "until": 20.0},
    "needs_resync": true, "current_to": 105.0, "saved_at": 120.0, "commit_interval": 1.0
}"""

LAYOUT = """{
    "columns": {
        "Pk": {"name": "pk", "shape": {"kind": "text"}},
        "n": {"name": "n", "shape": {"kind": "number", "digits": 3, "scale": 2}},
        "b": {"name": "b", "shape": {"kind": "binary"}},
        "f": {"name": "f", "shape": {"kind": "boolean"}},
        "j": {"name": "j", "shape": {"kind": "json"}},
        "z": {"name": "z", "shape": {}}
    },
    "packed": "data"
}"""

RULED_CHECKPOINT = """{
    "source": "arn:orders", "source_id": "id-1", "key": ["pk"], "generation": 1, "started_at": 1.0,
    "rules": {
        "block": ["a.b"], "hash": ["email"], "history": true, "history_table": "past", "keep_expired": true,
        "types": {"n": {"kind": "number", "digits": 8, "scale": 2, "pin": "decimal(10,2)"}},
        "on_type_change": "rescue", "rename": {"n": "total"}, "system_prefix": "_fivetran",
        "split": {"by": "pk", "prefixes": {"order": "o#"}}, "allow_new_attributes": false, "attributes": ["note"]
    },
    "secret_check": "00ff", "admitted": ["pk"], "baseline": {"generation": 1, "not_before": 1.0, "complete_until": 0.5},
    "stream": {
        "arn": "arn:stream", "floor": 0.0, "listed_at": 1.0, "shards": {}, "recorded": {"a": "100"},
        "feed": {"has_snapshot": true, "table": "orders", "is_forwarded": true, "stream_label": "2025"}
    }
}"""

CATALOG = """{
    "tables": [{
        "name": "orders_order_history", "entity": "order",
        "layout": {"columns": {}, "packed": "data", "unpacked": false, "system_prefix": "_fivetran", "history": true}
    }],
    "erasures": 2, "has_remnants": true, "recorded_gap": {"cause": "trimmed", "since": 10.0, "until": 20.0}
}"""


def test_a_stored_checkpoint_decodes():
    shards = {
        "a": Shard(parent=None, depth=0, state=ShardState.SKIPPED, since=1, in_prefix=True, ended_at=2),
        "b": Shard(
            parent="a", depth=1, state=ShardState.FINISHED, since=2, in_prefix=False, sequence="100", ended_at=3
        ),
        "c": Shard(parent="b", depth=2, state=ShardState.UNFINISHED, since=3, in_prefix=False, sequence="200"),
    }
    assert msgspec.json.decode(CHECKPOINT, type=Checkpoint) == Checkpoint(
        source="arn:orders",
        source_id="id-1",
        key=("pk", "sk"),
        generation=2,
        started_at=100.5,
        mode=Mode.UNPACKED,
        next_mode=Mode.PACKED,
        loads=(SnapshotState(name="scan", full=True, segments=4, cursors={"3": "c"}, items=7, expected_items=9),),
        stream=StreamPosition(arn="arn:stream", floor=90, listed_at=110, shards=shards, caught_up=True),
        export_location="s3://exports",
        exported_until=80,
        shadowed_items=1,
        gap=Gap(cause="trimmed", since=10, until=20),
        needs_resync=True,
        current_to=105,
        saved_at=120,
        commit_interval=1,
    )


def test_a_stored_layout_decodes():
    assert msgspec.json.decode(LAYOUT, type=Layout) == Layout(
        columns={
            "Pk": Column("pk", ColumnType(Kind.TEXT)),
            "n": Column("n", ColumnType(Kind.NUMBER, digits=3, scale=2)),
            "b": Column("b", ColumnType(Kind.BINARY)),
            "f": Column("f", ColumnType(Kind.BOOLEAN)),
            "j": Column("j", ColumnType(Kind.JSON)),
            "z": Column("z", ColumnType(Kind.NULL)),
        },
        packed="data",
    )


def test_stored_rules_decode():
    checkpoint = msgspec.json.decode(RULED_CHECKPOINT, type=Checkpoint)
    assert checkpoint.rules == Rules(
        block=("a.b",),
        hash=("email",),
        history=True,
        history_table="past",
        keep_expired=True,
        types={"n": pin("decimal(10,2)")},
        on_type_change=TypeChange.RESCUE,
        rename={"n": "total"},
        system_prefix="_fivetran",
        split=Split("pk", prefixes={"order": "o#"}),
        allow_new_attributes=False,
        attributes=("note",),
    )
    assert (checkpoint.secret_check, checkpoint.admitted) == ("00ff", {"pk"})
    assert (checkpoint.baseline, checkpoint.stream.recorded) == (Baseline(1, 1, 0.5), {"a": "100"})
    assert checkpoint.stream.feed == KinesisState(
        has_snapshot=True, table="orders", is_forwarded=True, stream_label="2025"
    )


def test_a_stored_catalog_decodes():
    layout = Layout(packed="data", unpacked=False, system_prefix="_fivetran", history=True)
    table = Table("orders_order_history", layout, "order")
    assert msgspec.json.decode(CATALOG, type=Catalog) == Catalog((table,), 2, True, Gap("trimmed", 10, 20))


def test_the_digest_of_a_versions_content_stays():
    assert (
        content_of(item_of({"id": "a", "n": 1, "m": {"b": b"a"}, "z": None}), {}) == "c5ed22b9948f65cc38ada2e5c80c8926"
    )
