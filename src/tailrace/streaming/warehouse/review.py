"""The whole SQL as one script, to read or to run by hand."""

from textwrap import indent

from tailrace.clients.sql import quoted
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime
from tailrace.sources.table import Table, TableAddress
from tailrace.streaming.warehouse import ledger, snapshot, statements, survey
from tailrace.streaming.warehouse.columns import evolved
from tailrace.streaming.warehouse.definition import Views


def script(views: Views, runtime: Runtime) -> str:
    """Its columns are inferred from a sample of the table."""
    table = Table(TableAddress.parse(views.source))
    info = runtime.persist(table.describe, FIRST_CONTACT_SECONDS)
    columns = evolved({}, info.key_types, survey.of_sample(table, info, views.rules, runtime), views.rules)
    names = views.names
    made = statements.untyped_views(views) | statements.typed_views(views, columns)
    sections = {
        _introduction(views): [*statements.SETTINGS, statements.case_sensitive_identifiers(views.has_capitals)],
        "Marks the objects below as Tailrace's.": [
            f"CREATE SCHEMA IF NOT EXISTS {quoted(views.schema_name)}",
            *ledger.creation(views),
            ledger.claim(views),
        ],
        "Every Kinesis record, also those that are not JSON.": [
            statements.external_schema(views),
            statements.materialized_view(views),
            statements.refresh(views),
        ],
        "The changes as they arrived, with their repeats.": [made[names.records]],
        "All other records.": [made[names.rejected]],
        "The records that can be deleted without changing the current state.": [made[names.superseded]],
        "The current items: each key's latest record, or else its row of the snapshot.": [made[names.items]],
        "A view keeps the names' case as of its creation, whatever its readers' settings are.": [
            statements.case_sensitive_identifiers(True)
        ],
        "Each change once, with typed columns.": [made[names.changes]],
        "The table as it is now, with typed columns.": [made[names.current]],
        f"To prune, run this now and then:\n{indent(statements.prune(views), '  ')};": [],
    }
    return "\n".join(
        indent(remark, "-- ") + "\n" + "".join(f"{sql};\n" for sql in section) for remark, section in sections.items()
    )


def _introduction(views: Views) -> str:
    return f"""\
Table {views.table} in Redshift.
`tailrace streaming deploy SOURCE DEST` does all this, and infers the columns from every item, not from a sample.
By hand: once the stack is up, attach its role to the warehouse, take the snapshot, and run this on one connection.
For the snapshot, give DEST the setting iam_role={views.role_arn}.
  {snapshot.command(views)}"""
