"""Calls to AWS that outlast throttling and outages."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from tailrace.clients.aws.client import AwsError, Client
from tailrace.runtime import Runtime

Reply = dict[str, Any]


class RetryingClient:
    def __init__(self, client: Client, runtime: Runtime) -> None:
        self.client = client
        self.runtime = runtime

    def call(self, operation: str, **arguments: Any) -> Reply:
        try:
            return self.runtime.persist(partial(self.client.call, operation, **arguments))
        except AwsError as error:
            if not error.is_denial:
                raise
            # The usual advice is the policy of `tailrace check`, which covers only a sync.
            finding = str(error).partition(" `tailrace check`")[0]
            raise AwsError(f"{finding} docs/streaming.md lists the permissions that are needed.", error.code) from None

    def pages(self, operation: str, reply_token: str, request_token: str, **arguments: Any) -> Iterator[Reply]:
        while True:
            yield (page := self.call(operation, **arguments))
            if not page.get(reply_token):
                return
            arguments[request_token] = page[reply_token]
