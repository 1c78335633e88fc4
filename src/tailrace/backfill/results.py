"""What a run tells when it ends. The fields are those of --json."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Problem:
    manifest: str
    file: str | None
    """None if the manifest itself is at fault."""
    reason: str


@dataclass(frozen=True)
class PlannedFile:
    url: str
    bytes: int


@dataclass
class RunResult:
    """In a dry run, what would have been done."""

    table: str
    dry_run: bool
    manifests: int = 0
    """All that were found."""
    done_before: int = 0
    """Manifests that an earlier run had finished."""
    was_empty: bool = False
    """The table was known to have no rows when the run began."""
    remaining: int = 0
    """Manifests that were not reached before a stop or the time limit."""
    stopped: bool = False
    moved: int = 0
    files: int = 0
    """Loaded by this run."""
    bytes: int = 0
    rows: int = 0
    duplicate_rows: int = 0
    """Left out for their --dedupe-key, which was in the table or in another row of the files."""
    files_loaded_before: int = 0
    files_emptied: int = 0
    """Loaded before a run found the table empty, and not since. Not counted with --reload."""
    files_assumed_loaded: int = 0
    """They were in doubt, and --assume-loaded was given."""
    delivered: list[str] = field(default_factory=list)
    """Files that were skipped, since the load logs prove that another COPY committed them."""
    adopted: int = 0
    """Manifests that were taken over from an earlier script's history table."""
    passed_over: dict[str, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    planned: list[PlannedFile] = field(default_factory=list)
    sql: list[str] = field(default_factory=list)
    """This and `planned` are filled only by a dry run."""

    @property
    def is_complete(self) -> bool:
        return not (self.problems or self.stopped)


def legible(text: str) -> str:
    """A key may hold line breaks and a terminal's control codes, which are shown and not obeyed."""
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
