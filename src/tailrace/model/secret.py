"""The secret under which values are hashed and erasures sealed."""

import hmac
import os
from dataclasses import dataclass, field

from tailrace.errors import UsageError
from tailrace.model.rules import Rules

SECRET_VARIABLE = "TAILRACE_HASH_SECRET"
FORMER_SECRET_VARIABLE = "TAILRACE_FORMER_HASH_SECRET"
STRAY_SPACE = (
    f"{SECRET_VARIABLE} begins or ends with a space or a line break, so its hashes would match no others.",
    "Remove that. A file saved on Windows leaves a carriage return.",
)
"""The finding and the remedy."""

_CHECKED = b"\xff tailrace secret check"  # not UTF-8, so no value has this hash
_LOST = "lost:"


@dataclass(frozen=True)
class Secrets:
    """Each is empty if it is not set."""

    current: bytes = field(default=b"", repr=False)
    former: bytes = field(default=b"", repr=False)

    @classmethod
    def of_environment(cls) -> "Secrets":
        texts = (os.environ.get(name, "") for name in (SECRET_VARIABLE, FORMER_SECRET_VARIABLE))
        return cls(*(os.fsencode(text) if text.strip() else b"" for text in texts))

    @property
    def check(self) -> str | None:
        return secret_check(self.current) if self.current else None

    @property
    def has_stray_space(self) -> bool:
        """As a file with Windows line ends leaves it. Another machine would read another secret."""
        return self.current != self.current.strip()

    def with_check(self, check: str) -> bytes | None:
        return next((each for each in (self.current, self.former) if each and secret_check(each) == check), None)

    def is_lost(self, check: str) -> bool:
        return f"{_LOST}{check}".encode() in self.former.strip().split(b",")

    def replaces(self, check: str) -> bool:
        """Whether the user has said that the secret with this check is no longer the one."""
        return self.is_lost(check) or bool(self.former and secret_check(self.former) == check)


def secret_check(secret: bytes) -> str:
    """Tells whether a secret is still the same, and nothing else about it."""
    return hmac.digest(secret, _CHECKED, "sha256")[:8].hex()


def how_to_replace(check: str) -> str:
    return (
        f"To change the secret, set {FORMER_SECRET_VARIABLE} to the old one as well, "
        f"or to {_LOST}{check} if that is lost."
    )


def hash_secret(rules: Rules) -> bytes:
    if not rules.hash:
        return b""
    if not (secret := Secrets.of_environment().current):
        raise UsageError(
            f"Hashing {rules.hash[0]} needs a secret, and {SECRET_VARIABLE} is not set.",
            "Set it to a long random text, as from `openssl rand -hex 32`, and keep that.",
        )
    return secret


def check_of_secret(rules: Rules) -> str | None:
    return secret_check(hash_secret(rules)) if rules.hash else None
