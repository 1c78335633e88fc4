"""The last defence for secrets: what a library or a server says may quote one."""

import os
import re
from collections.abc import Iterable
from urllib.parse import unquote

from tailrace.model.secret import SECRET_VARIABLE

_VARIABLES = (
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "PGPASSWORD",
    "TAILRACE_REDSHIFT_PASSWORD",
    SECRET_VARIABLE,
)
_PASSWORD = re.compile(r"://[^:/?]*:(.+)@|password=([^&]+)")
_SHORTEST = 6  # a shorter one would be found inside ordinary words, and be given away by that


class Redactor:
    def __init__(self, *secrets: str | None) -> None:
        self._secrets: list[str] = []
        self._add([*secrets, *map(os.environ.get, _VARIABLES)])

    def learn(self, location: str) -> None:
        """Its password may have come from any variable."""
        passwords = [in_login or in_query for in_login, in_query in _PASSWORD.findall(location)]
        self._add([*passwords, *map(unquote, passwords)])

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return text

    def _add(self, secrets: Iterable[str | None]) -> None:
        new = {secret for secret in secrets if secret and len(secret) >= _SHORTEST}
        self._secrets = sorted(new.union(self._secrets), key=len, reverse=True)
