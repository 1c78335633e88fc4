"""The two tables. They often have the same name, so every error says which it is about."""

from typing import Any

from tailrace.errors import TailraceError
from tailrace.migrate.state import Side
from tailrace.model.keys import Key
from tailrace.sources.fetch import Fetcher
from tailrace.sources.stream import Stream
from tailrace.sources.table import NoSuchTableError, Table, TableAddress


class SideTable(Table):
    def __init__(self, address: TableAddress, side: Side) -> None:
        super().__init__(address)
        self._side = side
        self._subject = f"the {side} table {address.name}"
        self.client = address.access.client("dynamodb", self._subject)

    @classmethod
    def at(cls, location: str, side: Side) -> "SideTable":
        try:
            return cls(TableAddress.parse(location), side)
        except TailraceError as error:
            error.args = (f"The {side} cannot be used. {error}",)
            raise

    def description(self) -> dict[str, Any]:
        try:
            return super().description()
        except NoSuchTableError as error:
            error.args = (f"The {self._side} was not found. {error}",)
            raise

    def stream(self, key: Key, fetcher: Fetcher | None = None, *, old_images: bool = False) -> Stream:
        stream = Stream(self, key, fetcher, old_images=old_images)
        stream.client = self.address.access.client("dynamodbstreams", f"the stream of {self._subject}")
        return stream
