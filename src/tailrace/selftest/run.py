"""One self-test, from its proposal to its result."""

import math
import platform
import secrets
import string
import time
from collections.abc import Callable
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from tailrace.clients.aws.client import AwsError
from tailrace.clients.aws.session import Access
from tailrace.connections.selection import access_of, address_of, is_account
from tailrace.destinations import destination_at
from tailrace.destinations.protocol import Target
from tailrace.errors import UsageError
from tailrace.runtime import Runtime
from tailrace.selftest.cleanup import Interruption, Scratch, remove_all
from tailrace.selftest.findings import AbandonedError, Findings, Leftover, Outcome, SelftestResult
from tailrace.selftest.items import COLUMN_TYPES
from tailrace.selftest.redaction import Redactor
from tailrace.selftest.schema import TABLE, DuckDBSchema, ScratchSchema
from tailrace.selftest.table import ScratchTable, is_aws
from tailrace.selftest.trial import Trial

if TYPE_CHECKING:
    from tailrace.selftest.probes import Probes
    from tailrace.selftest.staging import ScratchFolder

_RANDOM_LETTERS = 14
_LEAST_REMOVAL_SECONDS = 60


class Selftest:
    def __init__(self, account: str, dest: str, staging: str | None, timeout: float) -> None:
        """Refuses wrong arguments. Nothing is created before `run`."""
        if not is_account(account):
            raise UsageError("The test makes its own table, so ACCOUNT names none: write 'dynamodb://?region=REGION'.")
        if not 0 < timeout < math.inf:
            raise UsageError(f"--timeout is {timeout:g}, but must be over 0 seconds.")
        name = "tailrace_selftest_" + "".join(secrets.choice(string.ascii_lowercase) for _ in range(_RANDOM_LETTERS))
        self.redact = Redactor([name, TABLE, *COLUMN_TYPES])
        self._timeout = timeout
        self._runtime = Runtime(patience=timeout)
        destination_at(dest, Target(TABLE, staging=staging), self._runtime, 0)  # refuses what a sync would
        self._folder: ScratchFolder | None = None
        self._probes: Probes | None = None
        try:
            self._table = ScratchTable(name, self._hidden(access_of(account)), self._runtime)
            self._schema = self._scratch_schema(name, dest, staging)
        except AwsError as error:  # no Region, or no such profile
            raise UsageError(self.redact(str(error))) from None
        self.redact.hide("host", urlsplit(self._table.client.endpoint).hostname)
        self._arguments = [address_of(account, name), dest, "--schema", name, "--dest-table", TABLE]
        if self._folder:
            self._arguments += ["--staging", self._folder.url]

    def proposal(self) -> str:
        client = self._table.client
        place = f"in {client.region}" if is_aws(client) else f"in {client.region}, at an endpoint that is not AWS"
        lines = [
            "This test creates, and then removes:",
            f"- {self._table.what}, on demand and with a stream, {place}",
            *(f"- {thing.what}" for thing in self._things[1:]),
            "It touches nothing else, writes about 2 MB of made-up items, and takes a few minutes.",
            f"Estimated cost at list prices: under USD 0.01 for DynamoDB{' and S3' if self._folder else ''}.",
        ]
        if self._folder:
            lines.append(
                "Redshift Serverless bills the time too: five minutes are about USD 0.25 at 8 RPUs, and USD 4 at 128."
            )
        return "\n".join(lines)

    def run(self, announce: Callable[[str], None], grace: float) -> tuple[SelftestResult, list[str]]:
        """Also returns the commands that remove what is left, where the result has them with placeholders.

        It handles signals, and returns within `grace` seconds of one.
        """
        started = time.monotonic()
        findings = Findings(on_redshift=self._folder is not None, redact=self.redact)
        findings.announce = announce
        interruption = Interruption(grace)
        with closing(self._runtime), interruption.handling_signals():
            try:
                interruption.run(lambda: self._check(findings))
            finally:
                with suppress(OSError):  # the terminal may be gone
                    announce("Removing what the test made")
                self._runtime.patience = max(self._timeout, _LEAST_REMOVAL_SECONDS)
                staying = remove_all(self._things, interruption, self._runtime.patience)
        findings.note("cleanup", " ".join(map(findings.reason, staying.values())) or None)
        found = findings.all()
        result = SelftestResult(
            ok=not interruption.has_come and all(finding.outcome is not Outcome.FAILED for finding in found),
            stopped=interruption.has_come,
            versions=self._versions(),
            region=self._table.client.region,
            on_aws=is_aws(self._table.client),
            seconds=round(time.monotonic() - started),
            findings=found,
            left_behind=[Leftover(thing.what, thing.removal_command(public=True)) for thing in staying],
        )
        commands = [thing.removal_command(public=False) for thing in staying]
        return result, [each for each in commands if each not in {left.command for left in result.left_behind}]

    @property
    def _things(self) -> list[Scratch]:
        return [self._table, *([self._folder] if self._folder else []), self._schema]

    def _check(self, findings: Findings) -> None:
        with suppress(AbandonedError):
            with findings.checking("login", is_needed=True):
                self._schema.create()
            if self._folder:
                with findings.checking("staging", is_needed=True):
                    self._folder.create()
            read_kept = self._folder.kept if self._folder else None
            Trial(self._table, self._schema, read_kept, self._arguments, findings, self._timeout).run()
            if self._probes:
                self._probes.run(findings)

    def _scratch_schema(self, name: str, dest: str, staging: str | None) -> ScratchSchema:
        scheme, is_url, rest = dest.partition("://")
        if not is_url:
            return DuckDBSchema(name, Path(dest).expanduser(), self.redact)
        # Only now, since these need psycopg.
        from tailrace.clients.sql.redshift import Address
        from tailrace.selftest.probes import Probes
        from tailrace.selftest.servers import PostgresSchema, RedshiftSchema
        from tailrace.selftest.staging import ScratchFolder

        if scheme.lower() != "redshift":
            return PostgresSchema(name, f"postgresql://{rest}", self.redact, self._runtime)
        if not staging:
            raise UsageError("Redshift loads from files in S3. Add --staging s3://BUCKET/PREFIX, in its own Region.")
        address = Address.parse(dest)
        schema = RedshiftSchema(name, address, self.redact, self._runtime)
        self._folder = ScratchFolder(name, staging, self._hidden(address.access), self.redact, self._runtime)
        self._probes = Probes(schema, self._folder, self._timeout)
        return schema

    def _hidden(self, access: Access) -> Access:
        role, host = (access.role_arn or "").rpartition("/")[2], urlsplit(access.endpoint or "").hostname
        self.redact.hide("setting", access.profile, access.external_id, role, host)
        return access

    def _versions(self) -> dict[str, str]:
        driver = "duckdb" if isinstance(self._schema, DuckDBSchema) else "psycopg"
        return {
            "tailrace": version("tailrace"),
            "Python": platform.python_version(),
            platform.system(): platform.machine(),
            **{package: version(package) for package in ("boto3", "pyarrow", driver)},
            **({self._schema.product: self._schema.version} if self._schema.version else {}),
        }
