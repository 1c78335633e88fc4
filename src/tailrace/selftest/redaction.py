"""Taking out of an error's text whatever says whose it is. Too much is better than too little."""

import os
import re
from collections.abc import Iterable

_VARIABLES = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE", "AWS_DEFAULT_PROFILE"),
    *("PGHOST", "PGUSER", "PGPASSWORD", "PGDATABASE", "PGSERVICE", "TAILRACE_REDSHIFT_PASSWORD"),
    *("USER", "LOGNAME", "HOME"),
)
# What a server or a library names of its own accord, such as the caller's role or the address behind a host.
_PATTERNS = {
    r"\barn:[^\s\"']*[^\s\"'.,:]": "<arn>",
    r"\b[a-z][a-z0-9]*://(?!BUCKET|\[?USER)[^\s\"']*[^\s\"'.,:]": "<url>",
    r"\b(?:AKIA|ASIA|AROA|AIDA)[A-Z0-9]{12,}": "<key>",
    r"[\w.+=-]+@[\w.-]+\w": "<user>",
    r"\b\d{1,3}(?:\.\d{1,3}){3}\b": "<host>",
    r"(?<![\w:])(?=[0-9a-f:]*::|(?:[0-9a-f]+:){7})[0-9a-f]*:[0-9a-f:]+(?![\w:])": "<host>",
    r"\b(?:[\w-]+\.){2,}[a-z]{2,}\b": "<host>",
    r"(?<![\w>/])/[^\s\"']*[^\s\"'.,:]": "<path>",
    r"\d{12,}": "<number>",
    r"\S{80,}": "<value>",
}
_QUOTED = re.compile(r'"[^"]*"|(?<!\w)\'[^\']*\'|»[^«»]*«|«[^«»]*»|“[^”]*”')
_DETAIL = re.compile(r"^(?:DETAIL|CONTEXT|LINE \d+):.*", re.MULTILINE | re.DOTALL)  # these quote rows and statements


class Redactor:
    def __init__(self, harmless: Iterable[str]) -> None:
        """`harmless` are the test's own names, which stay even in quotes."""
        self._harmless = set(harmless)
        self._names: dict[str, str] = {}
        self.hide("setting", *map(os.environ.get, _VARIABLES))

    def hide(self, label: str, *names: object) -> None:
        self._names |= {str(name): f"<{label}>" for name in names if name and str(name).strip("/.")}

    def __call__(self, text: str) -> str:
        text = _QUOTED.sub(lambda match: match[0] if match[0][1:-1] in self._harmless else "<hidden>", text)
        text = _DETAIL.sub("", text)
        text = re.sub(r"\S{1000,}", "<value>", text)  # on which the patterns would be slow
        for name in sorted(self._names, key=len, reverse=True):
            # With the rest of its word, which may be an address. Flags and earlier labels stay.
            word = rf"(?<![^\s(])(?!--|<\w+>\W*(?!\S))(?:[^\s(]*[^\w\s(])?{re.escape(name)}(?!\w)(?:\S*[^\s.,:)])?"
            text = re.sub(word, self._names[name], text)
        for pattern, label in _PATTERNS.items():
            text = re.sub(pattern, label, text)
        return text
