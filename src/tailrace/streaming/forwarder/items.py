"""An item as a Lambda event spells it: its exact JSON text, the digest of its key, and its masks."""

import hmac
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from hashlib import sha256
from json.encoder import encode_basestring as quoted
from operator import itemgetter
from typing import Any

from tailrace.errors import InputError
from tailrace.model.numbers import canonical, is_short_canonical
from tailrace.model.paths import Path, named_by_any, path_of, remainder, widened, within_any

Value = dict[str, Any]
Item = dict[str, Value]

_DIGEST_BYTES = 16
_KEPT_FORMS = 256
_LONGEST_KEPT_FORM = 4_000

_Form = tuple[str, Callable[[list[str]], object]]

_forms: dict[tuple[str, ...], _Form] = {}
"""Most maps of a table have the same few sets of names, which are then sorted and quoted only once."""

_RULES_VERSION = 2
"""Of how rules are spelled."""

MaskDescription = dict[str, Any]
"""What a record says of its masks, so that a reader can treat a snapshot alike. Empty without masks."""

_SECRET_CHECK = b"\xff tailrace secret check"
_REMEMBERED_NAMES = 2_000


def item_json(item: Item) -> str:
    """Written as text, because the json module could give a number only by way of a float."""
    texts = []
    for value in item.values():  # strings, short numbers and maps are nearly all, and are spared a call
        if "S" in value:
            texts.append(quoted(value["S"]))
        elif "N" in value and is_short_canonical(number := value["N"]):
            texts.append(number)
        elif "M" in value:
            texts.append(item_json(value["M"]))
        else:
            texts.append(_value_json(value))
    names = tuple(item)
    template, in_order = _forms.get(names) or _form(names)
    return template % in_order(texts)


def _value_json(value: Value) -> str:
    ((tag, content),) = value.items()
    if tag == "M":
        return item_json(content)
    if tag == "S":
        return quoted(content)
    if tag == "N":
        return canonical(content)
    if tag == "BOOL" and isinstance(content, bool):
        return "true" if content else "false"
    if tag == "NULL":
        return "null"
    if tag == "B":
        return _binary_json(binary(content))
    return f"[{','.join(_elements(tag, content))}]"


def binary(text: str) -> bytes:
    return b64decode(text, validate=True)


def key_digest(keys: Item) -> str:
    """The hex of `model.keys.key_digest`."""
    text = ""
    for _, value in sorted(keys.items()):
        if "S" in value:
            text += f"S{len(value['S'])}:{value['S']}"
        elif "N" in value:
            text += f"N{canonical(value['N'])};"
        elif "B" in value:
            text += f"B{binary(value['B']).hex()};"
        else:
            raise InputError("a key attribute is not a string, number or binary value")
    if not text:
        raise InputError("it has no key")
    return sha256(text.encode()).digest()[:_DIGEST_BYTES].hex()


def _form(names: tuple[str, ...]) -> _Form:
    """The template of an object with its members sorted, and what sorts values that are in the order of `names`."""
    places = sorted(range(len(names)), key=names.__getitem__)
    template = "{" + ",".join(quoted(names[place]).replace("%", "%%") + ":%s" for place in places) + "}"
    form = template, itemgetter(*places) if places else tuple
    if len(template) <= _LONGEST_KEPT_FORM:
        if len(_forms) == _KEPT_FORMS:
            _forms.clear()
        _forms[names] = form
    return form


def _elements(tag: str, content: object) -> list[str]:
    if isinstance(content, list):
        if tag == "L":
            return [item_json(element["M"]) if "M" in element else _value_json(element) for element in content]
        if tag == "SS":
            return [quoted(text) for text in sorted(content)]
        if tag == "NS":
            return sorted(map(canonical, content), key=Decimal)
        if tag == "BS":
            return [_binary_json(member) for member in sorted(map(binary, content))]
    raise InputError("a value is not of a DynamoDB type")


def _binary_json(content: bytes) -> str:
    return f'"{b64encode(content).decode()}"'


class Masker:
    """Blocks and hashes as `tailrace.decode` does, whose code needs msgspec and so cannot run in the function."""

    def __init__(
        self,
        block: Sequence[str] = (),
        hashed: Sequence[str] = (),
        secret: bytes = b"",
        earlier: MaskDescription | None = None,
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
        self.description: MaskDescription = {}
        if blocked or hashes:
            self.description = {"version": _RULES_VERSION, "block": blocked, "hash": hashes}
            self.description["secret_check"] = check if hashes else None

    def after(self, earlier: MaskDescription) -> "Masker":
        return Masker(self._block, self._hashed_rules, self._secret, earlier)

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
        content = value["S"] if "S" in value else _value_json(value).strip('"')  # binary is hashed as its base64
        return {"S": hmac.digest(self._secret, content.encode(), "sha256").hex()}


def rules_of(description: MaskDescription) -> tuple[list[str], list[str]]:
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
