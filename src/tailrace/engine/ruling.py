"""From the rules that a user asks for to those of the checkpoint."""

import logging

from msgspec.structs import replace

from tailrace.errors import TailraceError, UsageError
from tailrace.model.checkpoint import Checkpoint, Doubts, Mode
from tailrace.model.keys import Key
from tailrace.model.layout import MAX_COLUMNS
from tailrace.model.revision import added_masks, former_hashes
from tailrace.model.rules import Rules
from tailrace.model.secret import SECRET_VARIABLE, check_of_secret, hash_secret
from tailrace.replica.replica import Replica
from tailrace.replica.view import Stored
from tailrace.settings import Options

log = logging.getLogger(__name__)

_SHORTEST_GOOD_SECRET = 16


def wanted_rules(options: Options, previous: Checkpoint | None) -> Rules:
    if isinstance(options.rules, Rules):
        return options.rules
    return options.rules.applied_to(previous.rules if previous else Rules())


def require_workable(rules: Rules, key: Key, mode: Mode | None) -> None:
    rules.check_key(key)
    columnless = sorted((rules.types.keys() | rules.rename.keys()) - set(key))
    if columnless and mode is Mode.PACKED:
        raise UsageError(f"In a packed table only the key has columns, so {columnless[0]} cannot be pinned or renamed.")


def under_rules(checkpoint: Checkpoint, rules: Rules, doubts: Doubts) -> Checkpoint:
    require_workable(rules, checkpoint.key, checkpoint.wanted_mode)
    check = check_of_secret(rules)
    if check and check != checkpoint.secret_check and len(hash_secret(rules)) < _SHORTEST_GOOD_SECRET:
        log.warning("%s is short enough to be guessed, and hashed values with it.", SECRET_VARIABLE)
    admitted = None
    if checkpoint.admitted is not None and not rules.allow_new_attributes:
        admitted = checkpoint.admitted.union(rules.attributes)
    if (rules.block, rules.hash) != (checkpoint.rules.block, checkpoint.rules.hash):
        checkpoint = checkpoint.without_glimpsed_values()
    baseline = checkpoint.baseline if rules.history else None
    return replace(
        checkpoint,
        rules=rules,
        secret_check=check,
        doubts=doubts,
        whole_entities=checkpoint.whole_entities if rules.split == checkpoint.rules.split else (),
        former_hashes=former_hashes(checkpoint, rules),
        admitted=admitted,
        baseline=baseline,
    )


def require_scrubbed(stored: Stored, options: Options) -> None:
    """Jobs other than a sync follow the stored rules, and would show or write what the user has masked since."""
    if unscrubbed := added_masks(stored.checkpoint.rules, wanted_rules(options, stored.checkpoint)).masked:
        raise TailraceError(
            f"Table {stored.table} still holds {min(unscrubbed)} in plain form. Run `tailrace sync` first, to scrub it."
        )


def with_attributes_admitted(checkpoint: Checkpoint, replica: Replica) -> Checkpoint:
    """The attributes that are stored now are those that are synced from here on."""
    stored = replica.peek()
    layouts = [table.layout for table in stored.tables] if stored else []
    names = {*checkpoint.key, *checkpoint.rules.attributes}.union(*(layout.columns for layout in layouts))
    if any(layout.packed or len(layout.columns) >= MAX_COLUMNS for layout in layouts):
        for row in replica.read():
            names.update(row.item())
    return replace(checkpoint, admitted=frozenset(names))
