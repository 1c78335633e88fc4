"""Typed values, as a Lambda event spells them, to the JSON text that `model.values` would write."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from decimal import Decimal
from hashlib import sha256
from json.encoder import encode_basestring as quoted
from operator import itemgetter
from typing import Any

from tailrace.errors import InputError
from tailrace.model.values import canonical, is_short_canonical

Value = dict[str, Any]
Item = dict[str, Value]

_DIGEST_BYTES = 16
_KEPT_FORMS = 256
_LONGEST_KEPT_FORM = 4_000

_Form = tuple[str, Callable[[list[str]], object]]

_forms: dict[tuple[str, ...], _Form] = {}
"""Most maps of a table have the same few sets of names, which are then sorted and quoted only once."""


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
            texts.append(value_json(value))
    names = tuple(item)
    template, in_order = _forms.get(names) or _form(names)
    return template % in_order(texts)


def value_json(value: Value) -> str:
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
            return [item_json(element["M"]) if "M" in element else value_json(element) for element in content]
        if tag == "SS":
            return [quoted(text) for text in sorted(content)]
        if tag == "NS":
            return sorted(map(canonical, content), key=Decimal)
        if tag == "BS":
            return [_binary_json(member) for member in sorted(map(binary, content))]
    raise InputError("a value is not of a DynamoDB type")


def _binary_json(content: bytes) -> str:
    return f'"{b64encode(content).decode()}"'
