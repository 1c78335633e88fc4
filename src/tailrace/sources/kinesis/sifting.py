"""Which of a stream's records are changes of the table, and what it means when their sender changes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tailrace.errors import InputError, TailraceError, UsageError
from tailrace.model.changes import Change
from tailrace.model.checkpoint import Checkpoint, Feed
from tailrace.model.keys import key_digest
from tailrace.model.paths import named_by_any, within_any
from tailrace.model.rules import Rules
from tailrace.model.secret import SECRET_VARIABLE
from tailrace.model.values import Item
from tailrace.sources.kinesis.records import Masks, Record, Sender, decode
from tailrace.sources.kinesis.stream import Entry


class UnmaskedError(UsageError):
    """A record has masks that the table lacks."""

    def __init__(self, masks: Masks, lacking: list[str]) -> None:
        super().__init__(
            f"The stream holds records in which the forwarder has masked {', '.join(lacking)}, and the table's own "
            "rules do not fit that. Give both the same. If you have just changed the forwarder's, wait five minutes "
            "and run `tailrace resync`."
        )
        self.masks = masks


@dataclass
class Sifted:
    changes: list[Change] = field(default_factory=list)
    senders: set[Sender] = field(default_factory=set)
    other_tables: set[str] = field(default_factory=set)
    timed_keys: dict[str, Item] = field(default_factory=dict)
    """By version, of the changes whose version is only a time."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """The reason, by sequence number."""


def sift(
    entries: Iterable[Entry], checkpoint: Checkpoint, feed: Feed, floor: float, read_overflow: Callable[[str], bytes]
) -> Sifted:
    sifted = Sifted()
    for entry in entries:
        try:
            record = decode(entry.data)
            if feed.has_snapshot and record.sender.table != feed.table:
                sifted.other_tables.add(record.sender.table)
                continue
            # Record by record, unlike in Streams: retries reorder, so there is no prefix to pass over.
            if record.time < floor or _is_outdated(record.sender, feed):
                continue
            record = record.whole(read_overflow)
            sifted.senders.add(record.sender)
            sifted.changes.append(change := _change(record, checkpoint))
        except InputError as error:
            sifted.unreadable[entry.sequence_number] = str(error)
            continue
        if record.sender.stream_label is None:
            sifted.timed_keys[change.version] = record.key
    return sifted


def require_one_sender(first: Feed, sender: Sender) -> None:
    if first.table not in (None, sender.table):
        raise UsageError(f"The stream carries both {first.table} and {sender.table}. Choose one, with ?table=.")
    if first.is_forwarded not in (None, sender.stream_label is not None):
        raise TailraceError(
            f"Both a forwarder and DynamoDB itself send table {sender.table} to this stream, and their versions "
            "cannot be compared. Turn one off, wait five minutes, and run `tailrace resync`."
        )


def require_same_masks(masks: Masks, checkpoint: Checkpoint, has_snapshot: bool) -> None:
    """Or snapshot and stream would disagree."""
    rules = checkpoint.rules
    if masks.hash and rules.hash:
        require_same_secret(masks, checkpoint.secret_check)
    if rules.split and within_any(rules.split.by, masks.block + masks.hash):
        raise UsageError(f"The forwarder blocks or hashes {rules.split.by}, so the table cannot be split by it.")
    lacking = [
        path
        for path in masks.block + masks.hash
        if not within_any(path, rules.block)
        and not (path in masks.hash and named_by_any(path, rules.hash))
        and (has_snapshot or within_any(path, rules.hash))
    ]
    if lacking:
        raise UnmaskedError(masks, lacking)


def require_same_secret(masks: Masks, check: str | None) -> None:
    if masks.secret_check != check:
        raise UsageError(f"{SECRET_VARIABLE} is not the secret that the forwarder hashes with.")


def unruled_hashes(masks: Masks, rules: Rules) -> list[str]:
    return [path for path in masks.hash if not within_any(path, rules.masked)]


def _is_outdated(sender: Sender, feed: Feed) -> bool:
    return sender.stream_label is not None and sender.stream_label < (feed.stream_label or "")


def _change(record: Record, checkpoint: Checkpoint) -> Change:
    if record.key.keys() != set(checkpoint.key):
        raise InputError(f"its key is not {','.join(checkpoint.key)}")
    key_digest(record.key, checkpoint.key)  # refuses a key of another type
    return record.change(checkpoint.generation)
