"""Answering a privacy request: no value of a deleted item stays, and none comes back."""

import base64
import binascii
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from itertools import product

import msgspec

from tailrace.destinations.protocol import Destination, Stored
from tailrace.engine.origins import LiveOrigin, Origin
from tailrace.engine.sync import intake_for, require_synced
from tailrace.errors import InputError, TailraceError, UsageError
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.keys import Key, key_digest
from tailrace.model.masking import hashed
from tailrace.model.numbers import canonical
from tailrace.model.pins import TIME_KINDS, as_time
from tailrace.model.rules import Rules
from tailrace.model.secret import SECRET_VARIABLE, hash_secret
from tailrace.model.staging import members_of
from tailrace.model.types import Kind
from tailrace.model.values import Item, Value, encode_json, plain
from tailrace.sources.table import NoSuchTableError

MAX_ITEMS = 5000
FORMER_SECRET_VARIABLE = "TAILRACE_FORMER_HASH_SECRET"

_SECOND_AND_MARGIN = 1.2
_KEY_KINDS = (Kind.TEXT, Kind.NUMBER, Kind.BINARY)


@dataclass(frozen=True)
class EraseResult:
    table: str
    rows: list[int]
    """For each item asked for, the current and history rows that it had."""
    other_copies: list[str]
    """Where its values may remain."""


def erase(open_origin: Callable[[], Origin], destination: Destination, texts: Sequence[str]) -> EraseResult:
    if not 1 <= len(texts) <= MAX_ITEMS:
        raise UsageError(f"Name 1 to {MAX_ITEMS:,} items to erase, each with --item KEY.")
    origin, stored = _both_ends(open_origin, destination)
    intake_for(stored)  # refuses another secret
    key, kinds = stored.checkpoint.key, _key_kinds(origin, stored)
    keys = [_parse(text, key, kinds, number) for number, text in enumerate(texts, start=1)]
    forms = [_forms(item, kinds, stored.checkpoint) for item in keys]
    present = _rows_of(destination, set().union(*forms))
    digests = [
        (others & present.keys()) | _lasting_forms(item, stored.checkpoint.rules)
        for item, others in zip(keys, forms, strict=True)
    ]
    if isinstance(origin, LiveOrigin):
        time = _time_without(origin, keys)
    elif origin is None:
        time = datetime.now(UTC).timestamp()
    else:
        time = origin.now()
        _refuse([place for place, own in enumerate(digests) if any(map(present.get, own))])
    rows = destination.erase(set().union(*digests), time)
    counts = [sum(rows.get(digest, 0) for digest in own) for own in digests]
    return EraseResult(stored.table, counts, _other_copies(origin, destination, stored.checkpoint))


def _both_ends(open_origin: Callable[[], Origin], destination: Destination) -> tuple[Origin | None, Stored]:
    """The origin is None if its table has been deleted, and every item with it."""
    try:
        origin = open_origin()
    except NoSuchTableError as error:
        stored = destination.peek()
        if stored is None or not fnmatchcase(stored.checkpoint.source, error.arn_pattern):
            raise
        return None, stored
    return origin, require_synced(origin, destination)


def _forms(item: Item, kinds: Mapping[str, Kind], checkpoint: Checkpoint) -> set[bytes]:
    """Each digest under which the item may have rows. When a hashed key is revealed or hashed anew, old rows stay."""
    secret, former = (os.fsencode(os.environ.get(name, "")) for name in (SECRET_VARIABLE, FORMER_SECRET_VARIABLE))
    choices = {}
    for name, value in item.items():
        values = [value] if name in kinds else _readings(value)
        if (pin := checkpoint.rules.types.get(name)) and pin.kind in TIME_KINDS:  # all that a scrub found of it
            values += [Value(S=time) for each in values if (time := as_time(pin, plain(each)))]
        if checkpoint.generation > 1:
            values += [hashed(each, old) for each in values for old in (secret, former) if old]
        if checkpoint.rules.masks(name):
            values += [hashed(each, secret) for each in values]
        choices[name] = values
    return _digests(choices)


def _lasting_forms(item: Item, rules: Rules) -> set[bytes]:
    """Those under which its changes could arrive, also once more of a hashed key is hashed. None of these is plain."""
    key = tuple(item)
    if not rules.hashed_part(key):
        return {key_digest(item, key)}
    secret = hash_secret(rules)
    return _digests({name: [value, hashed(value, secret)] for name, value in item.items()}) - {key_digest(item, key)}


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


def _rows_of(destination: Destination, digests: set[bytes]) -> dict[bytes, bool]:
    """Whether each row that there is stands for a live item."""
    listed = list(digests)
    chunks = (listed[start : start + MAX_ITEMS] for start in range(0, len(listed), MAX_ITEMS))
    return {row.key: row.fingerprint() is not None for chunk in chunks for row in destination.read(chunk)}


def _time_without(origin: LiveOrigin, keys: Sequence[Item]) -> float:
    """A second that began and ended without the items. Only then has every later write a later record time."""
    digests = [key_digest(item, origin.info.key) for item in keys]

    def require_absent() -> None:
        _refuse(list(map(digests.index, origin.fetcher().fetch(dict(zip(digests, keys, strict=True)).values()))))

    require_absent()
    time = origin.now()
    origin.runtime.sleep(_SECOND_AND_MARGIN)
    require_absent()
    return time


def _refuse(existing: list[int]) -> None:
    if existing:
        raise TailraceError(
            f"Item {min(existing) + 1} of those named still exists at the source, so a sync would bring it back. "
            "Delete it there first. Nothing was erased."
        )


def _key_kinds(origin: Origin | None, stored: Stored) -> Mapping[str, Kind]:
    """As far as they are known. A column that is empty, pinned or of several types does not tell."""
    columns = (pair for table in stored.tables for pair in table.layout.columns.items())
    shapes = (origin and origin.key_shapes.items()) or ((attribute, column.shape) for attribute, column in columns)
    return {attribute: shape.kind for attribute, shape in shapes if shape.kind in _KEY_KINDS and not shape.pin}


def _parse(text: str, key: Key, kinds: Mapping[str, Kind], number: int) -> Item:
    """An error does not repeat the key, which may be what is to be forgotten."""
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
    raise UsageError(f"--item number {number} is not a key of this table. Write {','.join(key)} or JSON: {{{form}}}.")


def _text_of(member: msgspec.Raw) -> str:
    text = bytes(member).decode()
    return msgspec.json.decode(text, type=str) if text.startswith('"') else canonical(text)


def _value(text: str, kind: Kind | None) -> Value:
    if kind is Kind.NUMBER:
        return Value(N=canonical(text.strip()))
    return Value(B=base64.b64decode(text, validate=True)) if kind is Kind.BINARY else Value(S=text)


def _other_copies(origin: Origin | None, destination: Destination, checkpoint: Checkpoint) -> list[str]:
    at_source = "The files or exports that the table was loaded from."
    if isinstance(origin, LiveOrigin | None):
        at_source = "DynamoDB's stream for 24 hours, point-in-time recovery for up to 35 days, backups and exports."
    places = [
        at_source,
        destination.remaining_copies,
        "Whatever was made from these tables, such as dbt models and extracts, and other destinations of this source.",
    ]
    is_rehashable = checkpoint.generation > 1 and checkpoint.rules.hashed_part(checkpoint.key)
    if is_rehashable and not os.environ.get(FORMER_SECRET_VARIABLE):
        places.append(f"Rows from before a change of the secret, if any. Set {FORMER_SECRET_VARIABLE} to erase them.")
    return places
