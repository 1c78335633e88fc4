"""What is remembered of erased items: keyed digests, which keep their changes out and confirm no guess."""

import hmac
import math
import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b

import msgspec

from tailrace.errors import UsageError
from tailrace.model.checkpoint import Checkpoint
from tailrace.model.keys import DIGEST_BYTES, identities
from tailrace.model.secret import SECRET_VARIABLE, Secrets, how_to_replace, secret_check
from tailrace.model.values import Item

_KEY_BYTES = 32
_OPEN = "open"


@dataclass(frozen=True)
class Erasures:
    times: Mapping[bytes, Mapping[bytes, float]] = field(default_factory=dict, repr=False)
    """By the key that digests were made with, the time of each."""

    @cached_property
    def latest(self) -> float:
        return max((time for times in self.times.values() for time in times.values()), default=-math.inf)

    def covers(self, time: float, digests: Iterable[bytes]) -> bool:
        """Whether a change from this time is of an item, or of a partition, that was erased since."""
        return time <= self.latest and time <= self.time_of(digests)

    def time_of(self, digests: Iterable[bytes]) -> float:
        """Of the latest erasure of any of these. Minus infinity if there is none."""
        found = (times.get(keyed(digest, key)) for digest in digests for key, times in self.times.items())
        return max((time for time in found if time is not None), default=-math.inf)

    def cleared(self, checkpoint: Checkpoint) -> Checkpoint:
        """A Scan may have paused at an erased item, and a glimpse may cover one."""

        def is_erased(cursor: str) -> bool:
            return self.covers(0, identities(msgspec.json.decode(cursor, type=Item), checkpoint.key))

        return checkpoint.without_cursors(is_erased).without_glimpsed_values(self.latest) if self.times else checkpoint


def keyed(digest: bytes, key: bytes) -> bytes:
    return blake2b(digest, key=key, digest_size=DIGEST_BYTES).digest()


def split_digests(joined: bytes | None) -> Iterator[bytes]:
    return (
        (joined[start : start + DIGEST_BYTES] for start in range(0, len(joined), DIGEST_BYTES)) if joined else iter(())
    )


def new_key() -> bytes:
    return secrets.token_bytes(_KEY_BYTES)


def sealed(key: bytes, secret: bytes) -> str:
    """The key is not the secret itself, so that another secret can take over and the digests still hold."""
    if not secret:
        return f"{_OPEN}::{key.hex()}"
    salt = secrets.token_hex(16)
    return f"{secret_check(secret)}:{salt}:{_masked(key, secret, salt).hex()}"


def check_of_seal(seal: str) -> str | None:
    """Of the secret that opens it."""
    check = seal.partition(":")[0]
    return None if check == _OPEN else check


def unsealed(seal: str, known: Secrets) -> bytes | None:
    """None if the user has given its secret up for lost."""
    check, salt, key = seal.split(":")
    if check == _OPEN:
        return bytes.fromhex(key)
    if secret := known.with_check(check):
        return _masked(bytes.fromhex(key), secret, salt)
    if known.is_lost(check):
        return None
    raise UsageError(" ".join(locked_out(check, known)))


def locked_out(check: str, known: Secrets) -> tuple[str, str]:
    """The finding and the remedy, where neither secret opens a seal."""
    state = "is another" if known.current else "is not set"
    return (
        f"The erasures of this source are sealed with a secret, and {SECRET_VARIABLE} {state}, so erased items could "
        "come back.",
        f"Set it as before. {how_to_replace(check)} That forgets the erasures.",
    )


def _masked(key: bytes, secret: bytes, salt: str) -> bytes:
    pad = hmac.digest(secret, b"\xff tailrace erasure key " + salt.encode(), "sha256")  # not UTF-8, so no value's hash
    return bytes(one ^ other for one, other in zip(key, pad, strict=True))
