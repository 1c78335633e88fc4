"""The self-test as a command."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from tailrace.cli import parameters as p
from tailrace.cli.reports import Report
from tailrace.cli.session import EXIT_FAILED, GRACE_SECONDS, confirm, fail, session

if TYPE_CHECKING:
    from tailrace.selftest.checklist import SelftestResult

_SECONDS_TO_REPORT = 5


def selftest(
    places: Annotated[
        list[str],
        Argument(
            metavar="[ACCOUNT] DEST",
            help=f"DEST is {p.DEST_HELP}. ACCOUNT is as in 'dynamodb://?region=eu-west-1'. [default: AWS's settings]",
        ),
    ],
    staging: Annotated[str | None, Option(metavar="S3_URL", help="Where files for Redshift are staged.")] = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="How long to wait for each step.")] = 300,
    yes: p.Yes = False,
    json: p.Json = False,
) -> None:
    """Try Tailrace in your own AWS account and destination, on a throwaway table. Asks first, and states the cost."""
    from tailrace.selftest.run import Selftest

    if len(places) > 2:
        fail("Name DEST, or ACCOUNT and DEST.")
    with session(stoppable=False) as (_, display):
        test = Selftest(places[0] if places[1:] else "dynamodb://", places[-1], staging, timeout)

        def redact(record: logging.LogRecord) -> bool:
            record.msg, record.args = test.redact(record.getMessage()), ()
            return True

        display.addFilter(redact)
        _say(test.proposal())
        if not yes:
            confirm("Run the self-test?")
        result, private_commands = test.run(_say, GRACE_SECONDS - _SECONDS_TO_REPORT)
        status = Report(_describe, lambda result: 0 if result.ok else EXIT_FAILED).show(result, json)
        sys.stdout.flush()  # the process may be about to be ended
        for command in private_commands:
            _say(f"With the real names, so not for a bug report: {command}")
    raise Exit(status)


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _describe(result: "SelftestResult") -> Iterator[str]:
    yield ", ".join(f"{name} {version}" for name, version in result.versions.items())
    yield f"Region {result.region}, on {'AWS' if result.on_aws else 'an endpoint that is not AWS'}"
    width = max(len(finding.name) for finding in result.findings)
    for finding in result.findings:
        outcome = finding.outcome.upper() if finding.outcome == "failed" else finding.outcome
        yield f"{outcome:<11}  {finding.name:<{width}}  {finding.assumption}{f': {finding.why}' if finding.why else ''}"
    for leftover in result.left_behind:
        yield f"Left behind: {leftover.what}. Remove it with: {leftover.command}"
    counts = Counter(str(finding.outcome) for finding in result.findings)
    tally = ", ".join(f"{counts[outcome]} {outcome}" for outcome in ("held", "failed", "not checked"))
    yield f"{'Stopped early: ' if result.stopped else ''}{tally}, in {result.seconds} s."
