"""Users' views on a column. PostgreSQL cannot change its type under them, so they are made anew around that."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from tailrace.clients.sql.server import may_pass
from tailrace.destinations.sql.server import ServerTransaction
from tailrace.errors import TailraceError

log = logging.getLogger(__name__)

# Each comes after all that it is built on.
_DEPENDENTS = """
WITH RECURSIVE uses (view, depth) AS (
    SELECT r.ev_class, 1
    FROM pg_attribute AS a
    JOIN pg_depend AS d ON (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::REGCLASS, a.attrelid, a.attnum)
    JOIN pg_rewrite AS r ON (d.classid, d.objid, r.rulename) = ('pg_rewrite'::REGCLASS, r.oid, '_RETURN')
    WHERE a.attrelid = $1::REGCLASS AND a.attname = $2
    UNION
    SELECT r.ev_class, depth + 1
    FROM uses
    JOIN pg_depend AS d ON (d.refclassid, d.refobjid) = ('pg_class'::REGCLASS, view)
    JOIN pg_rewrite AS r ON (d.classid, d.objid, r.rulename) = ('pg_rewrite'::REGCLASS, r.oid, '_RETURN')
    WHERE r.ev_class <> view AND depth < 1000
)
SELECT view::TEXT, format('%I.%I', nspname, relname), relkind = 'm'
FROM uses JOIN pg_class AS c ON c.oid = view JOIN pg_namespace AS n ON n.oid = relnamespace
GROUP BY view, nspname, relname, relkind ORDER BY max(depth), view
"""

_GRANTEE = "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid(grantee)) END"
_GRANT_OPTION = "CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END"

_CREATION = """
SELECT format('CREATE VIEW %s%s AS %s', $2::TEXT, ' WITH (' || array_to_string(reloptions, ', ') || ')',
        pg_get_viewdef(oid)),
    format('ALTER VIEW %s OWNER TO %I', $2::TEXT, pg_get_userbyid(relowner))
FROM pg_class WHERE oid = $1::OID
"""

_ATTACHMENTS = f"""
WITH view AS (SELECT $1::OID AS id, $2::TEXT AS name),
columns AS (SELECT * FROM pg_attribute, view WHERE attrelid = id AND attnum > 0)
SELECT format('GRANT %s ON %s TO %s%s', privilege_type, name, {_GRANTEE}, {_GRANT_OPTION})
FROM view JOIN pg_class ON oid = id, aclexplode(coalesce(relacl, acldefault('r', relowner)))
UNION ALL
SELECT format('GRANT %s (%I) ON %s TO %s%s', privilege_type, attname, name, {_GRANTEE}, {_GRANT_OPTION})
FROM columns, aclexplode(attacl)
UNION ALL
SELECT format('COMMENT ON VIEW %s IS %L', name, description)
FROM view JOIN pg_description ON (classoid, objoid, objsubid) = ('pg_class'::REGCLASS, id, 0)
UNION ALL
SELECT format('COMMENT ON COLUMN %s.%I IS %L', name, attname, description)
FROM columns JOIN pg_description ON (classoid, objoid, objsubid) = ('pg_class'::REGCLASS, id, attnum)
UNION ALL
SELECT format('ALTER VIEW %s ALTER %I SET DEFAULT %s', name, attname, pg_get_expr(adbin, adrelid))
FROM columns JOIN pg_attrdef ON (adrelid, adnum) = (id, attnum)
UNION ALL
SELECT pg_get_triggerdef(oid) FROM view JOIN pg_trigger ON tgrelid = id
UNION ALL
SELECT pg_get_ruledef(oid) FROM view JOIN pg_rewrite ON ev_class = id AND rulename <> '_RETURN'
"""

# Default privileges may give a new view grants that the old one lacked.
_REVOCATIONS = f"""
SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', $1::TEXT, {_GRANTEE})
FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = $1::TEXT::REGCLASS
"""


@contextmanager
def views_set_aside(sql: ServerTransaction, table: str, column: str, new_type: str) -> Iterator[None]:
    """A failure ends the transaction, so the views are then as they were."""
    change = f"Column {column} of table {table} must become {new_type}"
    views = []
    for identifier, name, is_materialized in sql.query(_DEPENDENTS, sql.qualified(table), column):
        if is_materialized:
            raise _refusal(change, name, "is materialized, so it would lose its rows")
        attachments = [statement for (statement,) in sql.query(_ATTACHMENTS, identifier, name)]
        views.append((name, sql.query(_CREATION, identifier, name)[0], attachments))
    for name, _, _ in reversed(views):
        with _blaming(change, name):
            sql.query(f"DROP VIEW {name}")
    yield
    for name, creation, attachments in views:
        with _blaming(change, name):
            for statement in creation:
                sql.query(statement)
            for statement in [*(revocation for (revocation,) in sql.query(_REVOCATIONS, name)), *attachments]:
                sql.query(statement)
        log.info("Made view %s anew, with its owner and grants.", name)


@contextmanager
def _blaming(change: str, view: str) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        if may_pass(error) or error.sqlstate is None:
            raise
        raise _refusal(change, view, f"cannot be made anew for that: {error.diag.message_primary}") from None


def _refusal(change: str, view: str, finding: str) -> TailraceError:
    return TailraceError(
        f"{change}, but view {view} is built on it, and {finding}.",
        "Drop that view, run again, and then create it anew. Nothing is lost.",
    )
