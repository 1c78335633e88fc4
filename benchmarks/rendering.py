"""The attributes of a workload's orders, as DynamoDB sends them. Slow renderings are kept on disk for the next run."""

import hashlib
import os
from functools import cache
from pathlib import Path

import msgspec

from benchmarks import orders
from benchmarks.measuring import ROOT
from benchmarks.workload import Workload

KEY_BYTES = len(orders.KEY) + len(orders.key_of(0))

_KEY = b'"%s":{"S":"%%s"}' % orders.KEY.encode()
_CACHE = ROOT / ".benchmarks_cache"
_WORTH_KEEPING = 10**5  # attributes

Variants = list[tuple[bytes, int]]
"""Of each, the members of its JSON but the key, and the item's size."""


def variants_of(workload: Workload) -> Variants:
    return _variants(workload.variants, workload.padding_bytes, workload.extras)


def key_member(number: int) -> bytes:
    return _KEY % orders.key_of(number).encode()


def items_of(workload: Workload, numbers: range) -> tuple[list[bytes], list[int]]:
    """The JSON of each order before any change, and its size."""
    variants = variants_of(workload)
    chosen = [variants[workload.variant(number)] for number in numbers]
    items = [b"{%s,%s}" % (key_member(number), members) for number, (members, _) in zip(numbers, chosen, strict=True)]
    return items, [size for _, size in chosen]


@cache
def _variants(count: int, padding_bytes: int, extras: int) -> Variants:
    recipe = hashlib.sha256(Path(orders.__file__).read_bytes() + Path(__file__).read_bytes()).hexdigest()[:12]
    file = _CACHE / f"{count}-{padding_bytes}-{extras}-{recipe}.msgpack"
    if file.exists():
        return msgspec.msgpack.decode(file.read_bytes(), type=Variants)
    variants = [_render(orders.attributes(seed, padding_bytes, extras)) for seed in range(count)]
    if count * (orders.ATTRIBUTES + extras) >= _WORTH_KEEPING:
        _CACHE.mkdir(exist_ok=True)
        draft = file.with_suffix(f".{os.getpid()}")
        draft.write_bytes(msgspec.msgpack.encode(variants))
        draft.replace(file)
    return variants


def _render(attributes: dict[str, object]) -> tuple[bytes, int]:
    size = KEY_BYTES + sum(len(name) + orders.stored_bytes(value) for name, value in attributes.items())
    return msgspec.json.encode(orders.typed(attributes)["M"])[1:-1], size
