"""What the warehouse holds under the pipeline's names, and what users have built on it."""

from tailrace.clients.sql import quoted
from tailrace.model.names import DEFAULT_PREFIX
from tailrace.streaming.warehouse.session import Session

_GRANTEES = {"user": "{}", "role": "ROLE {}", "group": "GROUP {}", "public": "PUBLIC"}


def has_schema(session: Session, name: str) -> bool:
    return bool(session.query("SELECT nspname FROM pg_catalog.pg_namespace WHERE nspname = $1", name))


def has_external_schema(session: Session) -> bool:
    select = "SELECT schemaname FROM svv_external_schemas WHERE schemaname = $1"
    return bool(session.query(select, session.views.external_schema))


def columns_of(session: Session, name: str) -> set[str]:
    rows = session.query(
        "SELECT a.attname FROM pg_catalog.pg_class AS c "
        "JOIN pg_catalog.pg_namespace AS n ON c.relnamespace = n.oid "
        "LEFT JOIN pg_catalog.pg_attribute AS a ON a.attrelid = c.oid "  # a late-binding view has none
        "WHERE n.nspname = $1 AND c.relname = $2",
        session.views.schema_name,
        name,
    )
    return {column or "" for (column,) in rows}


def relations(session: Session) -> dict[str, bool]:
    """Those of the pipeline's names that are in use, each with whether it has the columns that mark it as ours."""
    names, found = session.views.names, {}
    for name in names:
        if columns := columns_of(session, name):
            is_marked = any(column.startswith(f"{DEFAULT_PREFIX}_") for column in columns)
            found[name] = columns >= {"payload", "unparsed"} if name == names.stream else is_marked
    return found


def dependents(session: Session, names: list[str]) -> str:
    """The views of users that are built on these relations, in words."""
    views = session.views
    rows = session.query(
        "SELECT DISTINCT t.relname, vn.nspname, v.relname FROM pg_catalog.pg_depend AS d "
        "JOIN pg_catalog.pg_rewrite AS r ON d.objid = r.oid "
        "JOIN pg_catalog.pg_class AS v ON r.ev_class = v.oid "
        "JOIN pg_catalog.pg_namespace AS vn ON v.relnamespace = vn.oid "
        "JOIN pg_catalog.pg_class AS t ON d.refobjid = t.oid "
        "JOIN pg_catalog.pg_namespace AS tn ON t.relnamespace = tn.oid "
        "WHERE tn.nspname = $1",
        views.schema_name,
    )
    users = {f"{schema}.{view}" for used, schema, view in rows if used in names} - set(map(views.shown, names))
    return ", ".join(sorted(users)) or "something"


def grants(session: Session, name: str) -> list[str]:
    """The statements that let its readers in again. Only some users can see the grants to others."""
    rows = session.query(
        "SELECT identity_type, identity_name FROM svv_relation_privileges "
        "WHERE namespace_name = $1 AND relation_name = $2 AND privilege_type = 'SELECT'",
        session.views.schema_name,
        name,
    )
    view = session.views.qualified(name)
    return [f"GRANT SELECT ON {view} TO {_GRANTEES[kind].format(quoted(grantee))}" for kind, grantee in rows]
