"""From what is stored and what is asked to the rules that would hold, and the consequences. It touches nothing."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from tailrace.model.checkpoint import Mode
from tailrace.model.consequences import Consequence, Effect, Voice, listed
from tailrace.model.erasures import locked_out
from tailrace.model.inventory import Inventory, MaskRecord, may_hold
from tailrace.model.judging import judged, wrong_units
from tailrace.model.keys import Key
from tailrace.model.lookalikes import are_alike, folded
from tailrace.model.paths import covers, is_same, is_within, named_by_any, within_any
from tailrace.model.revision import added_masks, reason_to_resync
from tailrace.model.rules import REST, Amendments, Rules
from tailrace.model.sample import Sample
from tailrace.model.secret import SECRET_VARIABLE, Secrets, how_to_replace
from tailrace.model.types import Kind


@dataclass(frozen=True)
class Request:
    rules: Rules | Amendments
    """A configuration file states all of them. A command changes only those that it names."""
    key: Key
    secrets: Secrets = field(default_factory=Secrets)
    mode: Mode | None = None
    resync: bool = False
    forwarded: Rules = field(default_factory=Rules)
    """The masks that a forwarder applies before the changes get here."""
    objection: str | None = None
    """Why the source cannot go on without a resync."""
    turned_off: frozenset[str] = frozenset()
    """The switches that a configuration file sets to false, and does not merely leave out."""


@dataclass(frozen=True)
class Evidence:
    """What had to be asked of the source."""

    sample: Sample = field(default_factory=Sample)
    met_elsewhere: frozenset[str] = frozenset()
    """Rules that have met a value in the stored rows, or in another table of their connection."""
    full_read: str | None = None
    """Why it would be read in full whatever is asked."""
    cost: str = ""
    """Of reading it in full."""


class Doubts(NamedTuple):
    """The rules that no sample has borne out, so that they are judged as items arrive."""

    unmet: tuple[str, ...]
    unproven_pins: tuple[str, ...]


class Plan:
    """`rules` and `watched` say what to gather evidence for, and `consequences` then says what would happen."""

    def __init__(self, inventory: Inventory, request: Request) -> None:
        self.inventory = inventory
        self.request = request
        self.voice = Voice.FILE if isinstance(request.rules, Rules) else Voice.FLAGS
        self._table = inventory.table
        self._stored = inventory.checkpoint if inventory.tables else None
        self._before = _remembered(inventory)

    @cached_property
    def rules(self) -> Rules:
        asked, forwarded = self.request.rules, self.request.forwarded
        rules = asked if isinstance(asked, Rules) else asked.applied_to(self._before)
        if self.voice is Voice.FLAGS:
            rules = rules.with_masks(*self._inherited(rules))
        rules = replace(rules, hash=tuple(rule for rule in rules.hash if not within_any(rule, forwarded.block)))
        return rules.with_masks(forwarded.block, forwarded.hash)

    @cached_property
    def watched(self) -> list[str]:
        """The masks that are still to be held against a sample."""
        known = [rule for record in self._records if record.unmet is not None for rule in record.rules.masked]
        known += self.request.forwarded.masked
        return [rule for rule in self.rules.masked if not any(is_same(rule, other) for other in known)]

    @cached_property
    def accepted(self) -> list[str]:
        """Those of them that are no news to the user, and so need not meet a value."""
        known = [rule for record in self._records for rule in record.rules.masked]
        return [rule for rule in self.watched if named_by_any(rule, known)]

    @cached_property
    def needs_sample(self) -> bool:
        return bool(self.watched or self._unexplained_reveals or self._new_timestamps)

    @cached_property
    def objection(self) -> str | None:
        """Why the stored rows cannot follow without a resync."""
        if (checkpoint := self.inventory.checkpoint) is None:
            return None
        if (mode := self.request.mode) and mode is not checkpoint.wanted_mode:
            return f"it is {checkpoint.wanted_mode}, not {mode}"
        return self.request.objection or reason_to_resync(checkpoint, self.rules, self._secret_check)

    def doubts(self, evidence: Evidence) -> Doubts:
        met = evidence.sample.met | evidence.met_elsewhere | {*self.request.forwarded.masked}
        unmet = tuple(rule for rule in self.rules.masked if rule not in met and rule in self.waiting + self.watched)
        earlier = self.inventory.checkpoint.unproven_pins if self.inventory.checkpoint else ()
        pinned = (name for name in self._timestamps if name in earlier or name in self._new_timestamps)
        return Doubts(unmet, tuple(name for name in pinned if name not in evidence.sample.units))

    def consequences(self, evidence: Evidence) -> list[Consequence]:
        judgement = judged(
            self.watched,
            self.rules,
            self.request.key,
            evidence.sample,
            self.voice,
            accepted=self.accepted,
            met_elsewhere=evidence.met_elsewhere,
        )
        found = [
            *self._lost_masks(),
            *self._idle_words(evidence.sample),
            *judgement,
            *wrong_units(self._new_timestamps, self.rules, evidence.sample),
            *self._switches(),
            *self._rounding(),
            *self._secrets(),
            *self._seals(),
            *self._reveals(evidence.sample),
            *self._new_masks(),
            *self._dropped_columns(),
            *self._left_behind(),
            *plain_copies(self.inventory, self.rules, self.watched),
            *self._full_read(evidence),
        ]
        return sorted(dict.fromkeys(found), key=lambda consequence: not consequence.stops)

    @cached_property
    def _records(self) -> list[MaskRecord]:
        return [*self.inventory.own_records, *self.inventory.other_records]

    @cached_property
    def waiting(self) -> list[str]:
        """The rules that were accepted before, and have met no value in any table."""
        unmet = [rule for record in self._records for rule in record.unmet or ()]
        met = [rule for record in self._records for rule in record.rules.masked if rule not in (record.unmet or ())]
        return [rule for rule in self.rules.masked if named_by_any(rule, unmet) and not named_by_any(rule, met)]

    @cached_property
    def _new_reveals(self) -> list[str]:
        return [rule for rule in self.rules.reveal if not named_by_any(rule, self._before.reveal)]

    @cached_property
    def _unexplained_reveals(self) -> list[str]:
        """Those that lift no mask. They keep a copy or a near miss, or else they are mistyped."""
        masked = [rule for record in self._records for rule in record.rules.masked]
        idle = [word for word in self._new_reveals if not any(named_by_any(rule, [word]) for rule in masked)]
        if self.voice is Voice.FILE:  # which may also serve a destination that has never had the mask
            masks = self.rules.masked
            return [word for word in idle if any(_corrects(mask, word) and not is_same(mask, word) for mask in masks)]
        return [] if self.waiting else idle

    @property
    def _timestamps(self) -> list[str]:
        return [name for name, shape in self.rules.types.items() if shape.kind is Kind.TIMESTAMP]

    @property
    def _new_timestamps(self) -> list[str]:
        old = {name: shape.pin for name, shape in self._before.types.items()}
        return [name for name in self._timestamps if old.get(name) != self.rules.types[name].pin]

    @property
    def _secret_check(self) -> str | None:
        return self.request.secrets.check if self.rules.hash else None

    def _holds(self, rule: str) -> bool:
        return any(may_hold(table, rule) for table in self.inventory.tables)

    def _inherited(self, rules: Rules) -> tuple[list[str], list[str]]:
        """The masks of the source's other tables, unless they would scrub this one unasked."""
        block, hashed = (
            [
                rule
                for record in self.inventory.other_records
                for rule in getattr(record.rules, kind)
                if not (named_by_any(rule, rules.reveal) or self._holds(rule))
            ]
            for kind in ("block", "hash")
        )
        return block, hashed

    def _lost_masks(self) -> Iterator[Consequence]:
        rules, say, reported = self.rules, self.voice.say, set()
        for record in self._records:
            for rule in record.rules.masked:
                if within_any(rule, rules.masked) or named_by_any(rule, rules.reveal) or rule in reported:
                    continue
                if rule in (record.unmet or ()) and any(_corrects(new, rule) for new in rules.masked):
                    continue
                reported.add(rule)
                kind = "block" if rule in record.rules.block else "hash"
                place = "" if record.table == self._table else f" in table {record.table}, of the same source"
                fate = "holds" if place and self._holds(rule) else "would get"
                yield Consequence(
                    Effect.REVEAL,
                    rule,
                    f"{rule} is {kind}ed{place}, but table {self._table} {fate} it plain, and nothing asks for that.",
                    f"Mask it with {say(kind, rule)}. To store it plain, say so with {say('reveal', rule)}.",
                    stops=True,
                )

    def _idle_words(self, sample: Sample) -> Iterator[Consequence]:
        """A word that would do nothing must not seem to have worked."""
        rules, forwarded = self.rules, self.request.forwarded
        for rule in rules.reveal:
            is_new = rule in self._new_reveals
            outer = [mask for mask in rules.masked if is_within(rule, mask) and not is_same(rule, mask)]
            if within_any(rule, forwarded.masked) and (is_new or not within_any(rule, self._before.masked)):
                text = f"The forwarder masks {rule} before it reaches Kinesis, so it cannot be revealed here."
                remedy = "Reveal it there with `tailrace streaming deploy` and wait five minutes, or mask it here too."
            elif outer and is_new:
                text = f"{rule} cannot be revealed by itself, since the rule for {outer[0]} covers it."
                remedy = f"Reveal {outer[0]}, and mask by name what is to stay hidden."
            elif rule in self._unexplained_reveals and not any(covers(rule, path) for path in sample.paths):
                text = f"{rule} is neither blocked nor hashed, so there is nothing to reveal."
                remedy = f"The masks are {listed(rules.masked)}." if rules.masked else "Leave it out."
            else:
                continue
            yield Consequence(Effect.REVEAL, rule, text, remedy, stops=True)
        for rule in rules.optional:
            is_of_a_mask = any(named_by_any(mask, [rule]) for mask in rules.masked) or within_any(rule, rules.masked)
            if not (is_of_a_mask or rule in self._before.optional or named_by_any(rule, rules.reveal)):
                text = f"{rule} is marked optional, but is neither blocked nor hashed."
                remedy = f"Add {self.voice.say('block', rule)} or {self.voice.say('hash', rule)} as well."
                yield Consequence(Effect.UNMET_RULE, rule, text, remedy, stops=True)

    def _secrets(self) -> Iterator[Consequence]:
        secrets, check, others = self.request.secrets, self._secret_check, self.inventory.secrets
        own = self._stored.secret_check if self._stored else None
        if not self.rules.hash:
            return
        if check is None:
            text = f"Hashing {self.rules.hash[0]} needs a secret, and {SECRET_VARIABLE} is not set."
            is_in_use = own or others or self.request.forwarded.hash
            fresh = "Set it to a long random text, as from `openssl rand -hex 32`, and keep that."
            yield _about_secret(
                text, "Set it to the one that the existing hashes were made with." if is_in_use else fresh
            )
        elif check == own or check in others:
            pass
        elif secrets.has_stray_space:
            yield _about_secret(
                f"{SECRET_VARIABLE} begins or ends with a space or a line break, so its hashes would match no others.",
                "Remove that. A file saved on Windows leaves a carriage return.",
            )
        elif rivals := [rival for rival in others if not secrets.replaces(rival)]:
            yield _about_secret(
                f"{SECRET_VARIABLE} is not the secret that table {others[rivals[0]]} is hashed under, so joins "
                "between the two would find nothing.",
                f"Set it to that one. {how_to_replace(rivals[0])}",
            )
        if check and own and check != own:
            text = "Live items are hashed anew under another secret. Deleted rows and past versions keep their hashes."
            yield Consequence(Effect.SECRET, SECRET_VARIABLE, text)

    def _seals(self) -> Iterator[Consequence]:
        secrets = self.request.secrets
        for check in sorted(self.inventory.erasure_checks):
            if secrets.is_lost(check):
                text = "The erasures of this source are forgotten, so unread records or an old export may restore them."
                yield Consequence(Effect.SECRET, SECRET_VARIABLE, text, "Erase those items again.")
            elif not secrets.with_check(check):
                yield _about_secret(*locked_out(check, secrets))

    def _reveals(self, sample: Sample) -> Iterator[Consequence]:
        rules = self.rules
        lifted = [
            rule for record in self._records for rule in record.rules.masked if not within_any(rule, rules.masked)
        ]
        for word in self._new_reveals:
            if named := [rule for rule in lifted if named_by_any(rule, [word])]:
                yield from map(self._reveal, named)
            elif not within_any(word, rules.masked) and any(covers(word, path) for path in sample.paths):
                yield Consequence(Effect.REVEAL, word, f"{word} is kept plain, whatever masked values it repeats.")
        for rule in self._before.masked:
            if rule in lifted and named_by_any(rule, rules.reveal):
                yield self._reveal(rule)
            elif rule in self._before.block and not within_any(rule, rules.block) and within_any(rule, rules.hash):
                yield Consequence(Effect.REVEAL, rule, f"{rule} is no longer blocked, and its hash is stored.")

    def _reveal(self, rule: str) -> Consequence:
        kept = [mask for mask in self.rules.masked if is_within(mask, rule)]
        but = f", except {listed(kept)}" if kept else ""
        return Consequence(Effect.REVEAL, rule, f"{rule} is revealed: table {self._table} gets its plain values{but}.")

    def _new_masks(self) -> Iterator[Consequence]:
        added = added_masks(self._stored.rules if self._stored else Rules(), self.rules)
        for rule in added.masked:
            done = "blocked" if rule in added.block else "hashed"
            if self._holds(rule):
                text = f"{rule} is {done}, and scrubbed for good from the stored rows, deleted ones and history too."
                yield Consequence(Effect.SCRUB, rule, text)
            else:
                yield Consequence(Effect.MASK, rule, f"{rule} is {done}{self._on_whose_word(rule)}.")

    def _on_whose_word(self, rule: str) -> str:
        if rule in self.request.rules.block + self.request.rules.hash:
            return ""
        if rule in self.request.forwarded.masked:
            return ", as the forwarder does it"
        record = next((record for record in self._records if rule in record.rules.masked), None)
        return f", as it was in table {record.table}" if record else ""

    def _switches(self) -> Iterator[Consequence]:
        old, new = self._stored.rules if self._stored else self.rules, self.rules
        for table in self.inventory.tables if old.history and not new.history else ():
            if table.layout.history:
                text = f"The history in table {table.name} ends, and its active versions are closed."
                yield self._turning_off("history", Consequence(Effect.CLOSED_HISTORY, table.name, text))
        if old.keep_expired and not new.keep_expired:
            text = f"The rows that table {self._table} has kept of expired items are flagged as deleted."
            yield self._turning_off("keep_expired", Consequence(Effect.ENDED_ARCHIVE, self._table, text))

    def _turning_off(self, switch: str, consequence: Consequence) -> Consequence:
        if self.voice is Voice.FLAGS or switch in self.request.turned_off:
            return consequence
        text = f"{switch} is no longer in the file, which would have this effect: {consequence.text}"
        remedy = f"Put {switch} = true back, or if that is meant, write {switch} = false."
        return Consequence(consequence.kind, consequence.subject, text, remedy, stops=True)

    def _rounding(self) -> Iterator[Consequence]:
        for name, shape in self.rules.types.items():
            if shape.rounds and shape != self._before.types.get(name):
                stored = ", for good in the stored rows too" if self._stored else ""
                yield Consequence(Effect.ROUNDING, name, f"{name} is rounded to {shape.pin}{stored}.")

    def _dropped_columns(self) -> Iterator[Consequence]:
        mode = self.request.mode
        for table in self.inventory.tables:
            layout = table.layout
            columns = {attribute: column.name for attribute, column in layout.columns.items()}
            dropped = [name for attribute, name in columns.items() if Rules(block=self.rules.block).masks(attribute)]
            if mode is Mode.PACKED:
                dropped = [name for attribute, name in columns.items() if attribute not in self.request.key]
            elif mode is Mode.UNPACKED and layout.packed:
                dropped.append(layout.packed)
            if dropped:
                text = f"Table {table.name} loses its column{'s' * (len(dropped) > 1)} {listed(dropped)}."
                yield Consequence(Effect.DROPPED_COLUMN, table.name, text)

    def _left_behind(self) -> Iterator[Consequence]:
        if self._stored is None:
            for sibling in self.inventory.siblings:
                text = (
                    f"Table {sibling.table} is of the same source. It stays as it is, and this run does not update it."
                )
                yield Consequence(Effect.LEFT_BEHIND, sibling.table, text)
            return
        old, new = self._stored.rules, self.rules
        for table in self.inventory.tables:
            if old.split != new.split and table.entity not in (REST, *(new.split.prefixes if new.split else ())):
                text = f"Table {table.name} is of the old split. It stays behind unless the new one fills it."
                yield Consequence(Effect.LEFT_BEHIND, table.name, text)

    def _full_read(self, evidence: Evidence) -> Iterator[Consequence]:
        asked = "a resync is asked for" if self.request.resync else None
        reason = (self.objection or asked) if self._stored else "it has not been synced yet"
        if reason := reason or evidence.full_read:
            remedy = "That takes `tailrace resync`." if self.needs_resync else None
            text = f"The source is read in full, since {reason}{f': {evidence.cost}' if evidence.cost else ''}."
            yield Consequence(Effect.FULL_READ, self._table, text, remedy)

    @property
    def needs_resync(self) -> bool:
        """Whether a mere sync would be refused."""
        return bool(self._stored and self.objection and not self.request.resync)


def plain_copies(inventory: Inventory, rules: Rules, new: Collection[str] = ()) -> Iterator[Consequence]:
    """A table in which the user has revealed a value is named only once, for a mask that is `new`."""
    say = Voice.FLAGS.say
    for sibling in inventory.siblings:
        plain = [
            rule
            for rule in rules.masked
            if not within_any(rule, sibling.rules.masked)
            and (rule in new or not named_by_any(rule, sibling.rules.reveal))
            and any(may_hold(table, rule) for table in sibling.tables)
        ]
        if plain:
            names = [table.name for table in sibling.tables if any(may_hold(table, rule) for rule in plain)]
            masks = " ".join(say("hash" if rule in rules.hash else "block", rule) for rule in plain)
            yield Consequence(
                Effect.PLAIN_COPY,
                sibling.table,
                f"{listed(plain)} is still plain in {listed(names)}, of the same source.",
                f"Drop that, or run `tailrace scrub SOURCE DEST {say('dest-table', sibling.table)} {masks}`. "
                f"To keep it plain, run that with {say('reveal', *plain)} instead.",
            )


def _remembered(inventory: Inventory) -> Rules:
    """A drop forgets every rule but the masks."""
    if inventory.checkpoint:
        return inventory.checkpoint.rules
    rules = Rules()
    for record in inventory.own_records:
        rules = rules.with_masks(record.rules.block, record.rules.hash)
        rules = replace(
            rules, reveal=rules.reveal + record.rules.reveal, optional=rules.optional + record.rules.optional
        )
    return rules


def _corrects(new: str, old: str) -> bool:
    return are_alike(folded(new), folded(old))


def _about_secret(text: str, remedy: str) -> Consequence:
    return Consequence(Effect.SECRET, SECRET_VARIABLE, text, remedy, stops=True)
