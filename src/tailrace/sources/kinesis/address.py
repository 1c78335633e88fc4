"""What `kinesis://STREAM?table=TABLE` names."""

import re
from dataclasses import dataclass, replace

from tailrace.clients.aws.session import Access, query_settings
from tailrace.errors import UsageError
from tailrace.sources.table import TableAddress

_URL = re.compile(r"(?i:kinesis)://(?P<name>[A-Za-z0-9_.-]{1,128})/?")


@dataclass(frozen=True)
class KinesisAddress:
    stream: str
    table: TableAddress | None
    access: Access

    @property
    def name(self) -> str:
        return self.table.name if self.table else self.stream

    @property
    def arn_pattern(self) -> str:
        return f"arn:{self.access.partition}:kinesis:{self.access.region or '*'}:*:stream/{self.stream}"

    @staticmethod
    def matches(source: str) -> bool:
        return source.lower().startswith("kinesis:")

    @classmethod
    def parse(cls, source: str) -> "KinesisAddress":
        address, _, query = source.partition("?")
        if not (url := _URL.fullmatch(address)):
            raise UsageError(f"{address!r} does not name a stream. Write kinesis://STREAM?table=TABLE.")
        settings = query_settings(query, also=["table"])
        name = settings.pop("table", None)
        access = Access(**settings)
        if name is None:
            return cls(url["name"], None, access)
        table = TableAddress.parse(f"dynamodb://{name}")
        access = replace(access, region=access.region or table.access.region)
        return cls(url["name"], replace(table, access=access), access)
