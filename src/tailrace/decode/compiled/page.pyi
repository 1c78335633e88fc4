from collections.abc import Collection

from msgspec import Raw

from tailrace.decode.masks import Projection

Texts = tuple[bytes, bytes]
"""The offsets and the data of an Arrow array."""

Gathered = tuple[Texts, bytes, int, int]
"""Values of one kind, the row of each as int32, and the most digits before and after a decimal point."""

class DeclinedError(Exception): ...

class Page:
    digests: bytes
    """Of each row's key, one after another."""
    columns: dict[str, list[Gathered | None]]
    """By attribute as they came, its texts, numbers, booleans, binaries and JSON. Unless `unpacked`, the key's."""
    packed: Texts | None
    """Each row as `batch.pack` writes it."""
    documents: list[bytes]
    """Each row as a plain JSON object, without its NULL attributes."""
    picks: list[bytes]
    """Each row's `picked` attributes as they came, which is before the projection."""
    witnesses: list[int]
    """The rows that were the first to show a type at a path of the projection. An empty text or a 0 counts as NULL."""

    def __init__(
        self,
        items: list[Raw],
        projection: Projection,
        key: Collection[str],
        *,
        unpacked: bool = False,
        packed: bool = False,
        documents: bool = False,
        picked: Collection[str] | None = None,
    ) -> None: ...
