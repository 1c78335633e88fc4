"""The text of each file of the package.

Names of tables and columns hold only letters, digits and underscores, so in SQL and Jinja quotes are all they need.
"""

from collections.abc import Sequence
from importlib.resources import files
from string import Template

from tailrace.clients.sql import quoted
from tailrace.dbt.properties import models_yaml, sources_yaml
from tailrace.dbt.relations import Relation

_MACROS = ("macros/as_of.sql", "macros/current_to.sql", "macros/no_overlap.sql")


def package_files(relations: Sequence[Relation]) -> dict[str, str]:
    """By path."""
    return {
        "dbt_project.yml": _project(relations),
        **{path: _template(path) for path in _MACROS},
        "macros/history_prefixes.sql": _history_prefixes(relations),
        "models/sources.yml": sources_yaml(relations),
        "models/staging/models.yml": models_yaml(relations),
        **{f"models/staging/{relation.model}.sql": _staging_model(relation) for relation in relations},
    }


def _template(path: str) -> str:
    return files(__package__).joinpath(f"templates/{path}").read_text(encoding="utf-8")


def _project(relations: Sequence[Relation]) -> str:
    schemas = sorted({relation.schema.lower() for relation in relations})
    return Template(_template("dbt_project.yml")).substitute(schemas=ascii(schemas))  # Jinja reads Python's literals


def _staging_model(relation: Relation) -> str:
    layout = relation.layout
    columns = [*(quoted(column.name) for column in layout.item_columns.values()), *relation.system_columns]
    lines = [
        "select",
        ",\n".join(f"    {column}" for column in columns),
        f"from {{{{ source('{relation.source}', '{relation.table.name}') }}}}",
    ]
    if not layout.history:  # there the flag marks an item's last version, which did exist
        lines.append(f"where not {layout.system.deleted}")
    return "\n".join(lines) + "\n"


def _history_prefixes(relations: Sequence[Relation]) -> str:
    entries = [f"        '{each.model}': '{each.layout.system_prefix}'," for each in relations if each.layout.history]
    return "\n".join(["{% macro history_prefixes() %}", "    {{ return({", *entries, "    }) }}", "{% endmacro %}", ""])
