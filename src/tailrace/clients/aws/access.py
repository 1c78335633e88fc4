"""Credentials and clients for one account and Region."""

import os
import threading
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields, replace
from functools import cache, cached_property, partial
from typing import Any
from urllib.parse import unquote

import boto3
import botocore.session
from botocore.config import Config
from botocore.credentials import AssumeRoleCredentialFetcher, CredentialProvider, DeferredRefreshableCredentials
from botocore.exceptions import BotoCoreError, NoCredentialsError

from tailrace.clients.aws.client import AwsClient, aws_errors, with_hooks
from tailrace.clients.aws.shortcut import Shortcut
from tailrace.clients.aws.transport import CONNECT_SECONDS
from tailrace.deadline import SILENCE_SECONDS
from tailrace.errors import End, TailraceError, UsageError
from tailrace.runtime import MAX_WORKERS, Runtime

_CLIENT_CONFIG = Config(
    retries={"mode": "standard", "total_max_attempts": 1},
    max_pool_connections=MAX_WORKERS,
    connect_timeout=CONNECT_SECONDS,
    read_timeout=SILENCE_SECONDS,
    user_agent="tailrace",  # botocore would build its own twice for each call
)
_making_clients = threading.Lock()  # a boto3 client may be shared by threads, but a session may not


@dataclass(frozen=True)
class AwsAccess:
    """How to reach AWS. Whatever is not set comes from the standard AWS settings."""

    region: str | None = None
    profile: str | None = None
    role_arn: str | None = None
    external_id: str | None = None
    endpoint: str | None = None

    @classmethod
    def from_query(cls, query: str) -> "AwsAccess":
        """Read the `region=…&profile=…` part of a URL."""
        return cls(**query_settings(query))

    def client(self, service: str, subject: str, runtime: Runtime | None = None, end: End = End.SOURCE) -> AwsClient:
        """`subject` is what errors name, such as "table orders". Without a `runtime` the client never tries again."""
        with _making_clients, aws_errors(subject):
            if service not in self._boto_clients:
                try:
                    made = self._session.client(service, endpoint_url=self.endpoint, config=_CLIENT_CONFIG)
                except ValueError as error:
                    raise UsageError(f"Cannot use AWS for {subject}: {error}") from None
                self._boto_clients[service] = with_hooks(made), (shortcut := Shortcut(made))
                if runtime:  # or its idle connections would stay open until the garbage collector finds it
                    runtime.on_close(shortcut.close)
            made, shortcut = self._boto_clients[service]
            # Another machine may have another default Region.
            remake = partial(replace(self, region=made.meta.region_name).client, service, subject)
            return AwsClient(made, subject, remake, runtime, end, shortcut=shortcut)

    def botocore_session(self, subject: str) -> Any:
        """For a library that signs its own requests. It shares these credentials, and nothing else."""
        with _making_clients, aws_errors(subject):
            if (credentials := self._session.get_credentials()) is None:
                raise NoCredentialsError
            session = botocore.session.Session(profile=self.profile)
            session.get_component("credential_provider").providers.insert(0, _Found(credentials))
            return session

    @property
    def partition(self) -> str:
        """Of its ARNs, as far as that shows without a call."""
        with _making_clients:
            try:
                region = self._session.region_name
            except BotoCoreError:  # a policy is printed even for a profile that is missing
                region = self.region or os.environ.get("AWS_REGION")
        return partition_of(region)

    def __reduce__(self) -> tuple[object, ...]:
        """No credentials travel: a worker finds its own, once for all its tasks."""
        return _shared_access, astuple(self)

    @cached_property
    def _boto_clients(self) -> dict[str, tuple[Any, Shortcut]]:
        return {}

    @cached_property
    def _session(self) -> Any:
        # boto3 alone among the AWS SDKs and tools ignores AWS_REGION.
        region = self.region or os.environ.get("AWS_REGION")
        own = botocore.session.Session()
        own.set_default_client_config(_CLIENT_CONFIG)  # for the clients that botocore makes to get credentials
        session = boto3.Session(botocore_session=own, profile_name=self.profile, region_name=region)
        if not self.role_arn:
            return session
        as_role = botocore.session.Session(profile=self.profile)
        as_role.get_component("credential_provider").providers.insert(0, _AssumedRole(session, self))
        return boto3.Session(botocore_session=as_role, region_name=region)


@cache
def partition_of(region: str | None) -> str:
    """GovCloud and China refuse an ARN that begins with `arn:aws:`."""
    try:
        return botocore.session.Session().get_partition_for_region(region or "")
    except BotoCoreError:
        return "aws"


@cache
def _shared_access(*settings: str | None) -> AwsAccess:
    return AwsAccess(*settings)


class _Found(CredentialProvider):
    METHOD = "found"

    def __init__(self, credentials: Any) -> None:
        self._credentials = credentials

    def load(self) -> Any:
        return self._credentials


class _AssumedRole(CredentialProvider):
    """Role credentials last an hour, so they are renewed as they expire."""

    METHOD = "assume-role"

    def __init__(self, caller: Any, access: AwsAccess) -> None:
        self._caller = caller
        self._access = access

    def load(self) -> DeferredRefreshableCredentials:
        credentials = self._caller.get_credentials()
        if credentials is None:
            raise NoCredentialsError
        arguments = {"RoleSessionName": "tailrace"}
        if self._access.external_id:
            arguments["ExternalId"] = self._access.external_id
        fetcher = AssumeRoleCredentialFetcher(self._sts, credentials, str(self._access.role_arn), arguments)
        return DeferredRefreshableCredentials(fetcher.fetch_credentials, self.METHOD)

    def _sts(self, service: str, **credentials: str) -> Any:
        return with_hooks(self._caller.client(service, endpoint_url=self._access.endpoint, **credentials))


def require_same_account(subject: str, wanted_arn: str | None, found_arn: str) -> None:
    """In a worker, whose credentials are its own. Another account may have something of the same name."""
    if found_arn != wanted_arn:
        raise TailraceError(
            f"{subject} is {found_arn} there, not {wanted_arn}.", "Give all nodes the same account, as with ?role_arn=."
        )


def query_settings(query: str, also: Sequence[str] = ()) -> dict[str, str]:
    """The settings of `AwsAccess` in a URL's query, and those named in `also`."""
    known = [*also, *(field.name for field in fields(AwsAccess))]
    settings = {}
    # Not parse_qsl, which turns the plus sign of an external id into a space.
    for setting in filter(None, query.split("&")):
        name, _, value = setting.partition("=")
        if name.lower() not in known:
            raise UsageError(f"{name!r} is not a setting of this URL.", f"Use {', '.join(known)}.")
        if not value:
            raise UsageError(f"The setting {name!r} of the URL has no value.", f"Write {name}=VALUE.")
        settings[name.lower()] = unquote(value)
    if "external_id" in settings and "role_arn" not in settings:
        raise UsageError("external_id has no effect without role_arn.", "Add the role, or remove it.")
    return settings
