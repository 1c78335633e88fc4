"""The bodies that the API takes. Keys are named as in the file, and null removes one from it."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from tailrace.project.config import LONGEST_SYNC_FREQUENCY

_NO_CONTROLS = r"^[^\x00-\x1f\x7f]+$"

Text = Annotated[str, StringConstraints(max_length=255, pattern=_NO_CONTROLS)]
Location = Annotated[str, StringConstraints(max_length=1024, pattern=_NO_CONTROLS)]
Texts = Annotated[list[Text], Field(max_length=1000)]
Frequency = Annotated[int, Field(ge=1, le=LONGEST_SYNC_FREQUENCY)]
SyncMode = Literal["SOFT_DELETE", "HISTORY"]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)

    def given(self, *but: str) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True, exclude=set(but), by_alias=True)


class TableKeys(Body):
    mode: Literal["unpacked", "packed"] | None = None
    dest_table: Text | None = None
    max_rcu: Annotated[float, Field(ge=0, le=1e9)] | None = None
    interval: Annotated[float, Field(ge=0, le=3600)] | None = None
    on_gap: Literal["resync", "fail"] | None = None
    on_type_change: Literal["widen", "rescue", "fail"] | None = None
    keep_expired: bool | None = None
    enable_stream: bool | None = None
    reveal: Texts | None = None
    """What is to be plain, although it was masked or repeats a masked value. Nothing else lifts a stored mask."""
    optional: Texts | None = None
    """The rules that need not meet a value in the sample."""


class ConfigKeys(TableKeys):
    source: Location | None = None
    """`dynamodb://?region=…` for an account's tables, or any source of one table."""
    destination: Location | None = None
    """A DuckDB file in the data folder, or a server that the operator has configured."""
    schema_: Annotated[Text | None, Field(alias="schema")] = None
    staging: Location | None = None
    include: Texts | None = None
    exclude: Texts | None = None
    allow_new: Literal["all", "attributes", "none"] | None = None
    snapshot_order: Texts | None = None
    parallel_snapshots: Annotated[int, Field(ge=1, le=64)] | None = None
    key: Annotated[list[Text], Field(max_length=2)] | None = None
    history: bool | None = None
    block: Texts | None = None
    hash: Texts | None = None


class ConnectionChange(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"paused": True}]})

    paused: bool | None = None
    sync_frequency: Frequency | None = None
    """Minutes between runs. With null, it runs continuously."""
    config: ConfigKeys = ConfigKeys()

    def keys(self) -> dict[str, Any]:
        own = self.given("id", "config")
        return self.config.given() | own | ({"paused": self.paused or None} if "paused" in own else {})


class NewConnection(ConnectionChange):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "id": "sales",
                    "paused": True,
                    "config": {"source": "dynamodb://", "destination": "sales.duckdb", "include": ["orders"]},
                }
            ]
        }
    )

    id: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$")]


class ColumnChange(Body):
    enabled: bool | None = None
    """False blocks it, and scrubs it from the stored rows. True reveals one that is blocked."""
    hashed: bool | None = None
    """False reveals one that is hashed, or keeps plain one that repeats a masked value."""
    optional: bool | None = None
    """Its rule need not meet a value in the sample."""


class TableUpdate(TableKeys):
    enabled: bool | None = None
    sync_mode: SyncMode | None = None
    columns: Annotated[dict[Text, ColumnChange], Field(max_length=1000)] = {}
    """By attribute, or by a path such as `address.street`."""


class TablesUpdate(Body):
    tables: Annotated[dict[Text, TableUpdate], Field(max_length=1000)]
