"""Blocking and hashing with the results of `model.masking`, which needs msgspec and so cannot be packed."""

import hmac
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from tailrace.model.paths import Path, named_by_any, path_of, remainder, widened, within_any
from tailrace.streaming.forwarder.values import Item, Value, value_json

VERSION = 2
"""Of how rules are spelled."""

Description = dict[str, Any]
"""What a record says of its masks, so that a reader can treat a snapshot alike. Empty without masks."""

_SECRET_CHECK = b"\xff tailrace secret check"
_REMEMBERED_NAMES = 2_000


class Masks:
    def __init__(
        self,
        block: Sequence[str] = (),
        hashed: Sequence[str] = (),
        secret: bytes = b"",
        earlier: Description | None = None,
    ) -> None:
        """`earlier` describes the masks that the items have been through already."""
        self._block, self._hashed_rules, self._secret = block, hashed, secret
        was_blocked, was_hashed = rules_of(earlier or {})
        self._top = _Level(*(list(map(path_of, rules)) for rules in (block, hashed, was_hashed)))
        # What has been revealed since is still missing from those items.
        blocked = [*block, *(rule for rule in was_blocked if not within_any(rule, block))]
        hashes = [rule for rule in hashed if not within_any(rule, blocked[len(block) :])]
        hashes += [rule for rule in was_hashed if not (within_any(rule, blocked) or named_by_any(rule, hashes))]
        check = (earlier or {}).get("secret_check") or hmac.digest(secret, _SECRET_CHECK, "sha256")[:8].hex()
        self.description: Description = {}
        if blocked or hashes:
            self.description = {"version": VERSION, "block": blocked, "hash": hashes}
            self.description["secret_check"] = check if hashes else None

    def after(self, earlier: Description) -> "Masks":
        return Masks(self._block, self._hashed_rules, self._secret, earlier)

    def apply(self, item: Item) -> Item:
        return self._members(item, self._top) if self.description else item

    def _members(self, members: Item, level: "_Level") -> Item:
        masked = {}
        for name, value in members.items():
            if (inner := level.inside(name)) is None:
                masked[name] = value
            elif not inner.is_blocked:
                masked[name] = self._hashed(value) if inner.is_hashed else self._within(value, inner)
        return masked

    def _within(self, value: Value, level: "_Level") -> Value:
        if "M" in value:
            return {"M": self._members(value["M"], level)}
        if "L" in value:
            return {"L": [self._within(element, level) for element in value["L"]]}
        return value

    def _hashed(self, value: Value) -> Value:
        if "NULL" in value:
            return {"NULL": True}
        content = value["S"] if "S" in value else value_json(value).strip('"')  # binary is hashed as its base64
        return {"S": hmac.digest(self._secret, content.encode(), "sha256").hex()}


def rules_of(description: Description) -> tuple[list[str], list[str]]:
    """What it blocks and what it hashes, as rules are spelled today."""
    spell = str if "version" in description else widened
    return list(map(spell, description.get("block", ()))), list(map(spell, description.get("hash", ())))


class _Level:
    """What is left of the rules' paths at one depth of an item."""

    def __init__(self, block: list[Path], hashed: list[Path], was_hashed: list[Path]) -> None:
        self._paths = (block, hashed, was_hashed)
        self.is_blocked = () in block
        self.is_hashed = () in hashed and () not in was_hashed
        self.inside = lru_cache(_REMEMBERED_NAMES)(self._inside)

    def _inside(self, name: str) -> "_Level | None":
        block, hashed, was_hashed = (_remainders(paths, name) for paths in self._paths)
        return _Level(block, hashed, was_hashed) if block or hashed else None


def _remainders(paths: Iterable[Path], name: str) -> list[Path]:
    return [rest for path in paths if path and (rest := remainder(path, name)) is not None]
