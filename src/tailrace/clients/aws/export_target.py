"""The bucket and prefix that DynamoDB is asked to export a table to."""

import re
from dataclasses import dataclass, field

from tailrace.clients.aws.session import query_settings
from tailrace.errors import UsageError

_URL = re.compile(r"(?i:s3)://(?P<bucket>[a-z0-9][a-z0-9.-]{1,61}[a-z0-9])(?:/(?P<prefix>.*))?")
_OWNER = "bucket_owner"
_PREFIX_BYTES = 900  # a key holds 1,024, and DynamoDB adds its own folders and names


@dataclass(frozen=True)
class ExportTarget:
    """Where exports go. Two are equal if they make the same request."""

    bucket: str
    prefix: str
    owner: str | None
    settings: dict[str, str] = field(compare=False)
    """How to reach the bucket to read it."""

    @classmethod
    def parse(cls, url: str) -> "ExportTarget":
        address, _, query = url.strip().partition("?")
        if not (match := _URL.fullmatch(address)):
            raise UsageError("--export-to must be s3://BUCKET/PREFIX, with the bucket's name in lower case.")
        prefix = "/".join(filter(None, (match["prefix"] or "").split("/")))
        if not prefix.isprintable() or len(prefix.encode()) > _PREFIX_BYTES:
            raise UsageError(f"The prefix of --export-to must be printable, and at most {_PREFIX_BYTES} bytes long.")
        settings = query_settings(query, also=[_OWNER])
        owner = settings.pop(_OWNER, None)
        if owner and not re.fullmatch("[0-9]{12}", owner):
            raise UsageError(f"{_OWNER} is {owner!r}, but must be the 12 digits of the bucket's account.")
        return cls(match["bucket"], prefix, owner, settings)

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}"
