"""Answering a privacy request: no value of a deleted item stays in any table of its source, and none comes back."""

import base64
import binascii
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from hashlib import sha256
from itertools import product

import msgspec

from tailrace.decode.masks import hashed
from tailrace.decode.rows import members_of
from tailrace.engine.preview import require_same_source
from tailrace.engine.sync import not_synced, transform_for
from tailrace.errors import InputError, TailraceError, UsageError
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.keys import DIGEST_BYTES, Key, key_digest, part_digest
from tailrace.model.numbers import canonical
from tailrace.model.paths import covers
from tailrace.model.secret import FORMER_SECRET_VARIABLE, SECRET_VARIABLE, Secrets
from tailrace.model.sequences import batches
from tailrace.model.types import TIME_KINDS, Kind, as_time
from tailrace.model.values import Item, Value, encode_json, plain
from tailrace.replica.replica import Replica
from tailrace.replica.view import Stored
from tailrace.sources.source import Source
from tailrace.sources.table import Fetcher, NoSuchTableError
from tailrace.wording import Front, caller, job, say

MAX_KEYS = 5000

_SECOND_AND_MARGIN = 1.2
_KEY_KINDS = (Kind.TEXT, Kind.NUMBER, Kind.BINARY)


@dataclass(frozen=True)
class EraseResult:
    table: str
    tables: list[str]
    """All that are filled from the source."""
    rows: list[int]
    """For each item asked for and then each partition, the current, history and child rows that it had."""
    items: int
    """That had a row."""
    dry_run: bool
    unfinished: list[str]
    """What was asked for and is not sure to be done."""
    other_copies: list[str]
    """Where its values may remain."""


@dataclass(frozen=True)
class _Subject:
    """An item, or every item of a partition."""

    label: str
    """It does not repeat the key, which may be what is to be forgotten."""
    key: Item
    is_partition: bool

    @property
    def digest(self) -> bytes:
        return self._named(key_digest(self.key, tuple(self.key)))

    @property
    def lasting_digests(self) -> set[bytes]:
        """Those under which its changes can arrive: plain, or as a forwarder hashes them."""
        secret = Secrets.of_environment().current
        forms = {name: [value, *([hashed(value, secret)] if secret else [])] for name, value in self.key.items()}
        return set(map(self._named, _digests(forms)))

    @property
    def proof(self) -> bytes:
        """Remembered if it had a row, which tells a repeated request from a mistyped one."""
        return sha256(b"found" + self.digest).digest()[:DIGEST_BYTES]

    def _named(self, digest: bytes) -> bytes:
        return part_digest(next(iter(self.key)), digest) if self.is_partition else digest


def erase(
    open_source: Callable[[], Source],
    replica: Replica,
    beside: Callable[[str], Replica],
    items: Sequence[str] = (),
    partitions: Sequence[str] = (),
    dry_run: bool = False,
) -> EraseResult:
    """`beside` gives the destination of another table in the schema."""
    if not 1 <= len(items) + len(partitions) <= MAX_KEYS:
        raise UsageError(
            f"Name 1 to {MAX_KEYS:,} keys to erase, each with {say('item', 'KEY')} or {say('partition', 'KEY')}."
        )
    source, uri = _open(open_source, replica)
    with ExitStack() as stack:
        others = (stack.enter_context(closing(beside(each.table))) for each in replica.inventory(uri).siblings)
        copies = [_Copy(each, stored, source) for each in (replica, *others) if (stored := each.peek())]
        if not copies:
            raise not_synced()
        first = copies[0]
        transform_for(first.stored)  # refuses another secret
        subjects = _subjects(items, partitions, first.stored.checkpoint.key, first.kinds)
        time = _time_without(subjects, source, first)
        found = [copy.find(subjects) for copy in copies]
        known = first.replica.erasures()
        if not dry_run:
            had_rows = [each for each in subjects if any(rows[each.label] for rows in found)]
            digests = {digest for each in subjects for digest in each.lasting_digests}
            # First, so that no sync stores such a row once its table has been searched.
            first.replica.remember_erasures(digests | {each.proof for each in had_rows}, time)
            found = [copy.erase(subjects) for copy in copies]
        rows = [sum(sum(keys[each.label].values()) for keys in found) for each in subjects]
        unfinished = [
            f"No row was found for {each.label}. Check the key."
            for each, count in zip(subjects, rows, strict=True)
            if not count and not known.covers(0, [each.proof])
        ]
        unfinished += [problem for copy in copies for problem in copy.blind_spots()]
        row_keys = {digest for keys in found for digests in keys.values() for digest in digests}
        unfinished += [
            f"Table {name} looks like a renamed or copied table of this source, and has rows of these keys. "
            "No erasure reaches it, so delete them there, or drop it."
            for name in first.replica.strays_with(row_keys.union(*(each.lasting_digests for each in subjects)))
        ]
        fetcher = source.fetcher if source and not dry_run else None
        if fetcher and (back := next(_existing(subjects, fetcher), None)):
            unfinished.append(
                f"{back.label} was written again meanwhile. {job('verify', repair=True)} brings its new row."
            )
        return EraseResult(
            first.stored.table,
            [table.name for copy in copies for table in copy.stored.tables],
            rows,
            len(row_keys),
            dry_run,
            unfinished,
            _other_copies(source, copies),
        )


class _Copy:
    """One of the source's tables, with those of its entities and its history."""

    def __init__(self, replica: Replica, stored: Stored, source: Source | None) -> None:
        self.replica = replica
        self.stored = stored
        # As far as they are known. A column that is empty, pinned or of several types does not tell.
        columns = (pair for table in stored.tables for pair in table.layout.columns.items())
        column_types = (source and source.key_types.items()) or (
            (attribute, column.type) for attribute, column in columns
        )
        self.kinds = {
            attribute: column_type.kind
            for attribute, column_type in column_types
            if column_type.kind in _KEY_KINDS and not column_type.pin
        }

    def find(self, subjects: Sequence[_Subject]) -> dict[str, dict[bytes, int]]:
        """By label, how many rows each key has."""
        keys = self._keys(subjects)
        return _by_label(keys, self.replica.count_rows(set().union(*keys.values())))

    def erase(self, subjects: Sequence[_Subject]) -> dict[str, dict[bytes, int]]:
        keys = self._keys(subjects)
        return _by_label(keys, self.replica.erase(set().union(*keys.values())))

    def live(self, subjects: Sequence[_Subject]) -> Iterator[_Subject]:
        """Those with a row that stands for a live item."""
        found = self.find(subjects)
        listed = [digest for digests in found.values() for digest in digests]
        chunks = batches(listed, MAX_KEYS)
        live = {row.key for chunk in chunks for row in self.replica.read(chunk) if row.fingerprint() is not None}
        return (each for each in subjects if not live.isdisjoint(found[each.label]))

    def blind_spots(self) -> Iterator[str]:
        checkpoint = self.stored.checkpoint
        is_hashed = checkpoint.rules.hashed_part(checkpoint.key) or _was_hashed(checkpoint)
        secrets = Secrets.of_environment()
        if is_hashed and not (
            secrets.with_check(checkpoint.secret_check) if checkpoint.secret_check else secrets.current
        ):
            yield (
                f"Table {self.stored.table} has rows under hashes of their keys, which cannot be found without their "
                f"secret. Run this again with that in {SECRET_VARIABLE} or {FORMER_SECRET_VARIABLE}."
            )

        base, is_snapshot, _ = self.stored.table.rpartition("_snapshot")
        if is_snapshot and all(map(self.replica.has_table, (f"{base}_stream", f"{base}_changes"))):
            yield (
                f"The changes stay in {base}_changes and in the pipeline's bucket until you run `tailrace streaming "
                "deploy SOURCE DEST`, and in Kinesis until they expire."
            )

    def _keys(self, subjects: Sequence[_Subject]) -> dict[str, set[bytes]]:
        keys: dict[str, set[bytes]] = {}
        partitions: dict[str, dict[bytes, list[tuple[Value, str]]]] = defaultdict(lambda: defaultdict(list))
        for each in subjects:
            forms = {name: self._forms(name, value) for name, value in each.key.items()}
            keys[each.label] = set() if each.is_partition else _digests(forms)
            for name, values in forms.items() if each.is_partition else ():
                for value in values:
                    partitions[name][encode_json(plain(value))].append((value, each.label))
        for name, wanted in partitions.items():
            values = [value for forms in wanted.values() for value, _ in forms]
            for row in self.replica.read_where(name, values):
                for _, label in wanted.get(encode_json(row.attributes.get(name)), ()):
                    keys[label].add(row.key)
        return keys

    def _forms(self, name: str, value: Value) -> list[Value]:
        """Each under which it may be stored. When a hashed key is revealed or hashed anew, old rows stay."""
        values = [value] if name in self.kinds else _readings(value)
        if (pin := self.stored.checkpoint.rules.types.get(name)) and pin.kind in TIME_KINDS:  # all that a scrub found
            values += [Value(S=time) for each in values if (time := as_time(pin, plain(each)))]
        secrets = Secrets.of_environment()
        return values + [
            hashed(each, secret) for each in values for secret in (secrets.current, secrets.former) if secret
        ]


def _open(open_source: Callable[[], Source], replica: Replica) -> tuple[Source | None, str]:
    """The source is None if its table has been deleted, and every item with it."""
    try:
        source = open_source()
    except NoSuchTableError as error:
        stored = replica.peek()
        if stored is None or not fnmatchcase(stored.checkpoint.source, error.arn_pattern):
            raise
        return None, stored.checkpoint.source
    if stored := replica.peek():
        require_same_source(stored.table, stored.checkpoint, source.uri)
    return source, stored.checkpoint.source if stored else source.uri


def _by_label(keys: Mapping[str, Collection[bytes]], rows: Mapping[bytes, int]) -> dict[str, dict[bytes, int]]:
    return {label: {digest: rows[digest] for digest in digests if digest in rows} for label, digests in keys.items()}


def _was_hashed(checkpoint: Checkpoint) -> bool:
    return any(covers(rule, [name]) for rule in checkpoint.former_hashes for name in checkpoint.key)


def _digests(choices: Mapping[str, list[Value]]) -> set[bytes]:
    key = tuple(choices)
    return {key_digest(dict(zip(key, values, strict=True)), key) for values in product(*choices.values())}


def _readings(value: Value) -> list[Value]:
    """Text as each type that spells it so."""
    values = [value]
    for kind in (Kind.NUMBER, Kind.BINARY):
        with suppress(ValueError, InputError):
            reading = _value(value.S or "", kind)
            if encode_json(plain(reading)).decode().strip('"') == value.S:
                values.append(reading)
    return values


def _time_without(subjects: Sequence[_Subject], source: Source | None, copy: _Copy) -> float:
    """A second that began and ended without the items. Only then has every later write a later record time."""
    if source is None:
        return datetime.now(UTC).timestamp()
    if not source.fetcher:
        _refuse(copy.live(subjects), "Delete it there and sync first, since only the copy shows what the source holds.")
        return source.now()
    _refuse(_existing(subjects, source.fetcher))
    time = source.now()
    source.runtime.sleep(_SECOND_AND_MARGIN)
    _refuse(_existing(subjects, source.fetcher))
    return time


def _existing(subjects: Sequence[_Subject], fetcher: Fetcher) -> Iterator[_Subject]:
    items = fetcher.fetch({each.digest: each.key for each in subjects if not each.is_partition}.values())
    return (each for each in subjects if (fetcher.has_items(each.key) if each.is_partition else each.digest in items))


def _refuse(existing: Iterator[_Subject], remedy: str = "Delete it there first.") -> None:
    if subject := next(existing, None):
        raise TailraceError(
            f"{subject.label} still {'has items' if subject.is_partition else 'exists'} at the source, so a sync "
            "would bring it back.",
            f"{remedy} Nothing was erased.",
        )


def _subjects(items: Iterable[str], partitions: Iterable[str], key: Key, kinds: Mapping[str, Kind]) -> list[_Subject]:
    subjects = []
    for setting, texts, names in (("item", items, key), ("partition", partitions, key[:1])):
        for number, text in enumerate(texts, start=1):
            label = f"Key {number} of the {setting}s" if caller() is Front.API else f"{say(setting)} number {number}"
            subjects.append(_Subject(label, _parse(text, names, kinds, label), is_partition=names != key))
    return subjects


def _parse(text: str, key: Key, kinds: Mapping[str, Kind], label: str) -> Item:
    try:
        if text.lstrip().startswith("{"):
            parts = {name: _text_of(member) for name, member in members_of(text).items()}
        else:
            parts = dict(zip(key, text.split(",") if len(key) > 1 else [text], strict=True))
        if parts.keys() == set(key) and all(parts.values()):
            return {name: _value(parts[name], kinds.get(name)) for name in key}
    except (ValueError, binascii.Error, InputError):
        pass
    form = ", ".join(f'"{name}": {kinds.get(name, Kind.TEXT).upper()}' for name in key)
    way = "list it among the partitions" if caller() is Front.API else f"use {say('partition')}"
    whole = f" To erase every item of a partition key, {way}." if len(key) > 1 else ""
    raise UsageError(f"{label} is not a key of this table.", f"Write {','.join(key)} or JSON: {{{form}}}.{whole}")


def _text_of(member: msgspec.Raw) -> str:
    text = bytes(member).decode()
    return msgspec.json.decode(text, type=str) if text.startswith('"') else canonical(text)


def _value(text: str, kind: Kind | None) -> Value:
    if kind is Kind.NUMBER:
        return Value(N=canonical(text.strip()))
    return Value(B=base64.b64decode(text, validate=True)) if kind is Kind.BINARY else Value(S=text)


def _other_copies(source: Source | None, copies: Sequence[_Copy]) -> list[str]:
    checkpoints = [copy.stored.checkpoint for copy in copies]
    places = ["The files or exports that the table was loaded from."]
    if source is None or source.fetcher:
        places = ["DynamoDB's stream for 24 hours, point-in-time recovery for up to 35 days, backups and exports."]
    if any(each.stream and each.stream.feed for each in checkpoints):
        places.append("The Kinesis stream for as long as it keeps records, and a forwarder's bucket.")
    places += [
        copies[0].replica.destination.capabilities.remaining_copies,
        "Whatever was made from these tables, such as dbt models and extracts, and other destinations of this source.",
    ]
    is_rehashable = any(each.generation > 1 and each.rules.hashed_part(each.key) for each in checkpoints)
    if is_rehashable and not Secrets.of_environment().former:
        places.append(f"Rows from before a change of the secret, if any. Set {FORMER_SECRET_VARIABLE} to erase them.")
    return places
