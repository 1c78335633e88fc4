"""What the API answers."""

from datetime import UTC, datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, PlainSerializer

from tailrace.engine.progress import Phase
from tailrace.errors import End
from tailrace.model.checkpoint import Mode
from tailrace.model.consequences import Effect
from tailrace.server.api.requests import SyncMode
from tailrace.server.events import Topic
from tailrace.server.messages import Cause
from tailrace.server.table_state import HealthStatus

T = TypeVar("T")


def _as_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(seconds, 3), UTC)


Moment = Annotated[float, PlainSerializer(_as_datetime)]


class Model(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, from_attributes=True, defer_build=True)

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        """The suffix `View` tells a reply from the class that it shows. OpenAPI's names do without it."""
        cls.__name__ = cls.__qualname__ = cls.__name__.removesuffix("View")


class Done(Model):
    code: Literal["Success"] = "Success"
    message: str


# Not a `Model`: pydantic would search every module for the docstrings of each parametrized class.
class Reply(BaseModel, Generic[T]):
    code: Literal["Success"] = "Success"
    data: T


class Page(BaseModel, Generic[T]):
    items: list[T]
    next_cursor: str | None = None


class ConsequenceView(Model):
    table: str
    kind: Effect
    subject: str
    """The rule, attribute or table that it is about."""
    text: str
    remedy: str | None
    stops: bool
    """The table does not run until this is settled."""


class Unchecked(Model):
    table: str | None
    message: str


class DryRun(Model):
    accepted: bool
    """False if the request would be refused, because it brings about a consequence that stops."""
    consequences: list[ConsequenceView]
    unchecked: list[Unchecked]
    """What could not be looked at, so that the list may be short. The run itself still looks first."""


class Refusal(Model):
    code: str
    message: str
    remedy: str | None = None
    """The end of the message, which says what to do."""
    setting: str | None = None
    consequences: list[ConsequenceView] | None = None
    """With the code `Refused`."""


class TaskView(Model):
    """A failure that stands."""

    code: Cause | Literal["scrub_failed"]
    table: str | None
    end: End | None
    """None if neither is to blame."""
    message: str
    remedy: str
    setting: str | None = None
    since: Moment


class Snapshot(Model):
    items: int
    expected_items: int | None
    """The source's estimate, which DynamoDB refreshes about every six hours."""


class GapView(Model):
    cause: str
    since: Moment
    until: Moment


class TableStatus(Model):
    name: str
    name_in_destination: str | None
    phase: Phase | Literal["starting", "paused", "taken-over"]
    health: HealthStatus
    snapshot: Snapshot | None
    is_resync_pending: bool
    lag_seconds: float | None
    retention_seconds: int | None
    """How long its stream keeps a change."""
    retention_left_seconds: float | None
    rows_per_second: float
    rows: int
    """Items and changes committed. Like the other counts, since the service started."""
    rescued_rows: int
    schema_changes: int
    gaps: int
    last_gap: GapView | None
    committed_at: Moment | None
    unmet_rules: list[str]
    """The masks that have met no value yet."""
    plain_copies: list[str]
    """Of each other table from this source that still holds what is masked here, a sentence with the remedy."""


class PendingScrub(Model):
    table: str
    rules: list[str]
    """The masks that its stored rows do not follow yet."""


class StatusView(Model):
    setup_state: Literal["incomplete", "connected", "broken"]
    sync_state: Literal["syncing", "scheduled", "rescheduled", "paused", "idle"]
    """`rescheduled` waits to try again after a failure. `idle` waits for a person."""
    update_state: Literal["on_schedule", "delayed"]
    health: HealthStatus
    is_historical_sync: bool
    next_run_at: Moment | None
    tasks: list[TaskView]
    pending_scrubs: list[PendingScrub]
    """Of disabled tables too."""
    idle_patterns: list[str]
    """The entries of `include` and `exclude` that match no table."""
    tables: list[TableStatus]


class ConnectionView(Model):
    id: str
    service: Literal["dynamodb"] = "dynamodb"
    paused: bool
    sync_frequency: int | None
    succeeded_at: Moment | None
    """When every table was last up to date."""
    failed_at: Moment | None
    """When the oldest failure that stands began."""
    config: dict[str, Any]
    """Its keys as the file has them. Variables are not filled in."""
    status: StatusView


class TableView(Model):
    name: str
    name_in_destination: str | None
    enabled: bool
    sync_mode: SyncMode
    mode: Mode


class ColumnView(Model):
    name: str
    """The attribute, or the path of a member."""
    path: str
    """As a rule spells it, which puts a name with signs in double quotes."""
    parent: str | None
    """The `name` of the map that holds it."""
    name_in_destination: str | None
    type: str | None
    is_primary_key: bool
    enabled: bool
    hashed: bool
    rule: str | None
    """The one that masks it. It may cover other columns too."""
    is_inside_mask: bool
    """That rule is for a map that holds it, so it cannot be changed by itself."""
    optional: bool


class Columns(Model):
    items: list[ColumnView]
    next_cursor: None = None
    sample_error: str | None
    """Why no sample could be read, so that attributes may be missing."""


class EventView(Model):
    id: int
    time: Moment
    type: Topic
    table: str | None
    message: str
    remedy: str | None


class Series(Model):
    """Three lists of one length."""

    times: list[float]
    """Epoch seconds."""
    lag_seconds: list[float | None]
    rows_per_second: list[float]


class SetupTest(Model):
    table: str | None
    title: str
    status: Literal["PASSED", "FAILED"]
    message: str


class Tested(Model):
    passed: bool
    setup_tests: list[SetupTest]
    iam_policies: dict[str, dict[str, Any]]
    """The least that each table needs."""
    decoder: Literal["compiled", "python"]
    """The Python one gives the same rows more slowly. It runs where Tailrace was installed without a C compiler."""


class About(Model):
    version: str
    file: str
    read_only: bool
    file_error: str | None
    """Why the file is not in force as it stands."""
    can_hash: bool


class OutageView(Model):
    end: End | None
    code: str
    """As of a connection's task, which also has the message."""
    since: Moment


class Wellbeing(Model):
    status: Literal["ok", "failing"]
    stalled: int
    """Tables, and connections that have failed as a whole."""
    stale: int
    outages: list[OutageView]
