"""What S3 takes several calls for."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

Reply = dict[str, Any]
Call = Callable[..., Reply]
"""Like `Client.call` with the bucket filled in. Each user has its own way to try again and to explain a denial."""

_KEYS_PER_DELETE = 1000


def listing_pages(call: Call, **request: Any) -> Iterator[Reply]:
    while True:
        yield (page := call("list_objects_v2", **request))
        if not page.get("IsTruncated"):
            return
        request["ContinuationToken"] = page["NextContinuationToken"]


def objects_under(call: Call, prefix: str) -> Iterator[Reply]:
    for page in listing_pages(call, Prefix=prefix):
        yield from page.get("Contents", ())


def delete_objects(call: Call, keys: Sequence[str]) -> dict[str, str]:
    """Returns S3's reason for each key that stays, since a refusal of single keys comes in a successful reply."""
    refused: dict[str, str] = {}
    for start in range(0, len(keys), _KEYS_PER_DELETE):
        # Not quietly, or a reply that lists nothing would pass for success.
        request = {"Objects": [{"Key": key} for key in keys[start : start + _KEYS_PER_DELETE]]}
        refused |= {each["Key"]: each["Code"] for each in call("delete_objects", Delete=request).get("Errors", ())}
    return refused
