"""Records that Kinesis would refuse, or that Redshift's SUPER would refuse or alter."""

from tailrace.model.values import canonical
from tailrace.streaming.forwarder.records import Change, compact
from tailrace.streaming.forwarder.values import Item, Value, item_json

PREFIX = "overflow/"

RECORD_BYTES = 1_000_000  # what a shard takes in a second, and under a streaming view's 1 MiB
STRING_BYTES = 65_535
NUMBER_DIGITS = 38  # the zero before a point counts, which leaves 37 decimals

_NAMES_BYTES = 100_000  # of `omitted`, since an item's names alone can be too large for Kinesis
_POINTER_BYTES = 2_000  # more than `overflow` and the punctuation around it can take
_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789.", b"0" * 10)
_LONG_NUMBER = b"0" * (NUMBER_DIGITS + 1)


def fits(change: Change, encoded: bytes) -> bool:
    start = len(change.envelope)  # the version looks like a long number
    if (
        len(encoded) <= STRING_BYTES
        and b"\\u0000" not in encoded
        and encoded.translate(_DIGITS_TO_ZEROS).find(_LONG_NUMBER, start) < 0
    ):
        return True
    return len(encoded) <= RECORD_BYTES and all(_holds({"M": image}) for image in change.images.values())


def object_key(change: Change) -> str:
    """The same for every attempt, so a retry leaves no second object."""
    return f"{PREFIX}{change.stream_label}/{change.key_digest}/{change.version}.json"


def pointing_to(url: str, change: Change) -> bytes:
    """The record without what does not fit. An attribute is left out only of the image in which it offends."""
    images = {
        field: {name: value for name, value in image.items() if _holds({"M": {name: value}})}
        for field, image in change.images.items()
    }
    encoded = _with_only(images, change, url)
    return encoded if len(encoded) <= RECORD_BYTES else _with_only(_smallest(images, change), change, url)


def _with_only(images: dict[str, Item], change: Change, url: str) -> bytes:
    omitted = {name for field, image in change.images.items() for name in image.keys() - images[field].keys()}
    listed, room = [], _NAMES_BYTES
    for name in sorted(map(_spelled, omitted)):
        if (size := len(compact(name).encode()) + 1) <= room:
            listed.append(name)
            room -= size
    return change._replace(images=images).encoded(overflow=url, omitted=listed)


def _smallest(images: dict[str, Item], change: Change) -> dict[str, Item]:
    """As many attributes as fit. The keys come first, and the new image before the old, as views show that one."""
    room = RECORD_BYTES - _NAMES_BYTES - _POINTER_BYTES - len(change.envelope.encode())
    kept: dict[str, Item] = {}
    for field, image in images.items():
        kept[field] = {}
        for size, name in sorted((_size(name, value), name) for name, value in image.items()):
            if size > room:
                break
            kept[field][name] = image[name]
            room -= size
    return kept


def _size(name: str, value: Value) -> int:
    listed = compact(name) + "," if "B" in value else ""  # in binary_names
    return len((item_json({name: value}) + listed).encode())


def _spelled(name: str) -> str:
    """A name can be the very thing that offends."""
    return name.replace("\0", "\u24000").encode()[:STRING_BYTES].decode(errors="ignore")


def _holds(value: Value) -> bool:
    match value:
        case {"S": text} | {"B": text}:
            return _holds_text(text)
        case {"N": number}:
            return _holds_number(number)
        case {"M": members}:
            return all(map(_holds_text, members)) and all(map(_holds, members.values()))
        case {"L": elements}:
            return all(map(_holds, elements))
        case {"SS": texts} | {"BS": texts}:
            return all(map(_holds_text, texts))
        case {"NS": numbers}:
            return all(map(_holds_number, numbers))
    return True


def _holds_text(text: str) -> bool:
    return "\0" not in text and len(text.encode()) <= STRING_BYTES


def _holds_number(number: str) -> bool:
    return sum(map(str.isdigit, canonical(number))) <= NUMBER_DIGITS
