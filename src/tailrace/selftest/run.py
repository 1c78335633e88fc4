"""One self-test, from its proposal to its result, and the removal of all that it made."""

import math
import platform
import secrets
import signal
import string
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from tailrace.clients.aws.access import AwsAccess
from tailrace.clients.aws.client import AwsError
from tailrace.destinations import destination_at, is_iceberg
from tailrace.destinations.protocol import Target
from tailrace.errors import TailraceError, UsageError
from tailrace.project.table_filter import access_of, address_of, is_account
from tailrace.runtime import Runtime
from tailrace.selftest.checklist import (
    AbandonedError,
    Checklist,
    CheckOutcome,
    Leftover,
    ReportRedactor,
    Scratch,
    SelftestResult,
)
from tailrace.selftest.items import COLUMN_TYPES
from tailrace.selftest.schema import TABLE, DuckDBSchema, ScratchSchema
from tailrace.selftest.table import ScratchTable, is_aws
from tailrace.selftest.trial import SyncTrial

if TYPE_CHECKING:
    from tailrace.selftest.servers import RedshiftProbes, ScratchFolder

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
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
        self.redact = ReportRedactor([name, TABLE, *COLUMN_TYPES])
        self._timeout = timeout
        self._runtime = Runtime(patience=timeout)
        destination_at(dest, Target(TABLE, staging=staging), self._runtime, 0)  # refuses what a sync would
        self._folder: ScratchFolder | None = None
        self._probes: RedshiftProbes | None = None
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
        checklist = Checklist(on_redshift=self._folder is not None, redact=self.redact)
        checklist.announce = announce
        interruption = _Interruption(grace)
        with closing(self._runtime), interruption.handling_signals():
            try:
                interruption.run(lambda: self._check(checklist))
            finally:
                with suppress(OSError):  # the terminal may be gone
                    announce("Removing what the test made")
                self._runtime.patience = max(self._timeout, _LEAST_REMOVAL_SECONDS)
                staying = _remove_all(self._things, interruption, self._runtime.patience)
        checklist.note("cleanup", " ".join(map(checklist.reason, staying.values())) or None)
        found = checklist.all()
        result = SelftestResult(
            ok=not interruption.has_come and all(finding.outcome is not CheckOutcome.FAILED for finding in found),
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

    def _check(self, checklist: Checklist) -> None:
        with suppress(AbandonedError):
            with checklist.checking("login", is_needed=True):
                self._schema.create()
            if self._folder:
                with checklist.checking("staging", is_needed=True):
                    self._folder.create()
            read_kept = self._folder.kept if self._folder else None
            SyncTrial(self._table, self._schema, read_kept, self._arguments, checklist, self._timeout).run()
            if self._probes:
                self._probes.run(checklist)

    def _scratch_schema(self, name: str, dest: str, staging: str | None) -> ScratchSchema:
        scheme, is_url, rest = dest.partition("://")
        if is_iceberg(dest):
            from tailrace.selftest.lake import IcebergSchema

            return IcebergSchema(name, dest, self.redact, self._runtime)
        if not is_url:
            return DuckDBSchema(name, Path(dest).expanduser(), self.redact)
        # Only now, since these need psycopg.
        from tailrace.clients.sql.redshift import RedshiftAddress
        from tailrace.selftest.servers import PostgresSchema, RedshiftProbes, RedshiftSchema, ScratchFolder

        if scheme.lower() != "redshift":
            return PostgresSchema(name, f"postgresql://{rest}", self.redact, self._runtime)
        if not staging:
            raise UsageError("Redshift loads from files in S3. Add --staging s3://BUCKET/PREFIX, in its own Region.")
        address = RedshiftAddress.parse(dest)
        schema = RedshiftSchema(name, address, self.redact, self._runtime)
        self._folder = ScratchFolder(name, staging, self._hidden(address.access), self.redact, self._runtime)
        self._probes = RedshiftProbes(schema, self._folder, self._timeout)
        return schema

    def _hidden(self, access: AwsAccess) -> AwsAccess:
        role, host = (access.role_arn or "").rpartition("/")[2], urlsplit(access.endpoint or "").hostname
        self.redact.hide("setting", access.profile, access.external_id, role, host)
        return access

    def _versions(self) -> dict[str, str]:
        return {
            "tailrace": version("tailrace"),
            "Python": platform.python_version(),
            platform.system(): platform.machine(),
            **{package: version(package) for package in ("boto3", "pyarrow", self._schema.driver)},
            **({self._schema.product: self._schema.version} if self._schema.version else {}),
        }


class _Interruption:
    """The first signal ends the work. No signal ends the removal, but each leaves it only so long."""

    def __init__(self, grace: float) -> None:
        self.deadline = math.inf
        self._grace = grace
        self._is_working = False

    @property
    def has_come(self) -> bool:
        return self.deadline < math.inf

    @contextmanager
    def handling_signals(self) -> Iterator[None]:
        heeded = [number for number in _SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]  # as under nohup
        before = {number: signal.signal(number, self._on_signal) for number in heeded}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def run(self, work: Callable[[], None]) -> None:
        try:
            try:
                self._is_working = True
                if not self.has_come:
                    work()
            finally:
                self._is_working = False
        except KeyboardInterrupt:
            pass

    def _on_signal(self, *_: object) -> None:
        self.deadline = min(self.deadline, time.monotonic() + self._grace)
        if self._is_working:
            self._is_working = False
            raise KeyboardInterrupt


def _remove_all(things: Sequence[Scratch], interruption: _Interruption, patience: float) -> dict[Scratch, Exception]:
    """Removes them side by side, so that a warehouse which hangs cannot keep a billed table alive.

    Returns what stays, and why.
    """
    made = [thing for thing in things if thing.may_exist]
    staying: dict[Scratch, Exception] = dict.fromkeys(made, TailraceError("There was no answer in time."))

    def remove(thing: Scratch) -> None:
        try:
            thing.remove()
        except Exception as error:
            staying[thing] = error
        else:
            del staying[thing]

    threads = [threading.Thread(target=remove, args=[thing], daemon=True) for thing in made]
    for thread in threads:
        thread.start()
    end = time.monotonic() + patience
    for thread in threads:
        while thread.is_alive() and time.monotonic() < min(end, interruption.deadline):
            thread.join(0.1)
    return staying.copy()
