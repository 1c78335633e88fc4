"""What exports and item files must both satisfy. DynamoDB itself vouches for neither."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from isal import isal_zlib

from tailrace.errors import InputError
from tailrace.model.values import MAX_NESTING, Item, validate
from tailrace.wording import say

# A 400 KB item can take 3 MB as compact JSON, and five times that when it is indented.
MAX_ITEM_TEXT = 32 << 20
# As DynamoDB counts. A record of an incremental export holds two items of up to 400 KB, and their key.
MAX_RECORD_BYTES = 1 << 20

_MOST_SYNTAX = 32  # characters around one value: its type, brackets, quotes and comma
_MOST_ESCAPE = 5  # characters after a backslash

TOO_LARGE = f"a single value is over {MAX_ITEM_TEXT >> 20} MB long, far more than any DynamoDB item takes"
TOO_DEEP = f"values are nested deeper than DynamoDB's {MAX_NESTING} levels"


HALF_A_CHARACTER = "a string has half of a surrogate pair, such as \\ud83d alone, which is no character: correct it"

_ESCAPES = re.compile(r"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.", re.IGNORECASE)


def has_lone_surrogate(json: str) -> bool:
    """The decoder takes one for the end of its input."""
    return any(_ESCAPES.findall(json))


def check_size(text: bytes | str) -> None:
    """Refuse a record, or the start of one, that is far too large for DynamoDB. It may be JSON or Ion."""
    if len(text) <= MAX_RECORD_BYTES:
        return
    if len(text) > MAX_ITEM_TEXT:
        raise InputError(TOO_LARGE)
    if _least_size(text.encode(errors="replace") if isinstance(text, str) else text) > MAX_RECORD_BYTES:
        raise InputError(
            f"an item is over the limit of {MAX_RECORD_BYTES >> 20} MB, and DynamoDB holds none over 400 KB",
            "remove it or split it",
        )


def _least_size(text: bytes) -> int:
    """The fewest bytes that DynamoDB would count, found without parsing, which is what takes the time and memory."""
    # Each of these marks stands for a value, which takes a byte, or is a byte of a string. Ion's blobs open with {{.
    values = max(text.count(b","), text.count(b"["), text.count(b"{") - text.count(b"{{"))
    numbers = text.count(b'"N"')
    # Indentation takes no room, nor do the zeros of 1E+125 in plain digits. Two other digits share a byte.
    characters = len(text.translate(None, b" \t\r\n0")) - _MOST_SYNTAX * values - _MOST_ESCAPE * text.count(b"\\")
    return values + numbers + max(0, characters) // 2


def check_item(item: Item, key: tuple[str, ...]) -> None:
    validate(item)
    for name in key:
        value = item.get(name)
        if value is None:
            raise InputError(
                f"the key attribute {name!r} is missing",
                f"check {say('key')} against {attribute_names(item)}",
                setting="key",
            )
        if value.S is None and value.N is None and value.B is None:
            raise InputError(
                f"the key attribute {name!r} is not of type S, N or B", f"check {say('key')}", setting="key"
            )


def check_key_types(item: Item, key: tuple[str, ...], types: dict[str, str]) -> None:
    """`types` are those of the first item, which fills them in."""
    for name in key:
        found = "S" if item[name].S is not None else "N" if item[name].N is not None else "B"
        if found != (first := types.setdefault(name, found)):
            raise InputError(
                f"the key attribute {name!r} is of type {found}, but {first} in the first item, and a table's key has "
                "one type",
                f"check {say('key')}, or keep each table in its own file",
                setting="key",
            )


def check_stated_key(stated: Item, key: tuple[str, ...]) -> None:
    """`stated` holds the key attributes and no others, so it shows what the table's key is."""
    if stated.keys() != set(key):
        raise InputError(f"the key is {','.join(stated)}, not {','.join(key)}", f"correct {say('key')}", setting="key")


def attribute_names(item: Item, limit: int = 30) -> str:
    names = ", ".join(map(repr, list(item)[:limit])) or "none"
    return f"the item's attributes ({names}{', ...' if len(item) > limit else ''})"


@contextmanager
def file_errors(file: object) -> Iterator[None]:
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error, isal_zlib.error):  # type: ignore[misc]
        raise InputError(f"{file} is a cut or corrupt gzip file.", "Copy it again.") from None
    except UnicodeError:
        raise InputError(f"{file} is not UTF-8 text.", "If it is JSON in another encoding, save it as UTF-8.") from None
    except OSError as error:
        raise InputError(
            f"Cannot read {file}: {error.strerror or error}.", "Check the path and its permissions."
        ) from None
