"""The package's YAML: sources with freshness, and models with descriptions and tests."""

from collections.abc import Sequence
from typing import Any

import yaml

from tailrace.dbt.relations import Relation
from tailrace.model.layout import Column

_Entry = dict[str, Any]

_SYSTEM_DESCRIPTIONS = {
    "key": "A digest of the item's key.",
    "start": "When the version began, in UTC.",
    "end": "The version's last microsecond, in UTC.",
    "active": "The item holds these values now.",
    "deleted": "The version ended with the item's deletion.",
    "expired": "TTL deleted the item.",
    "synced": "When the row was last written, in UTC.",
    "rescued": "Attributes that have no column, or do not fit theirs.",
}


def sources_yaml(relations: Sequence[Relation]) -> str:
    sources: dict[str, _Entry] = {}
    for relation in relations:
        source = {"name": relation.source, "schema": _verbatim(relation.schema), "tables": []}
        sources.setdefault(relation.source, source)["tables"].append(_source_table(relation))
    return _dumped({"sources": list(sources.values())})


def models_yaml(relations: Sequence[Relation]) -> str:
    return _dumped({"models": list(map(_model, relations))})


def _source_table(relation: Relation) -> _Entry:
    query = f"{{{{ tailrace.current_to(this, '{relation.stored.table}') }}}}"
    return {
        "name": relation.table.name,
        "description": _verbatim(f"{'Versions of' if relation.layout.history else 'Rows for'} {_items(relation)}."),
        "config": {"loaded_at_query": query} if relation.is_kept_up else {"freshness": None},
    }


def _model(relation: Relation) -> _Entry:
    layout = relation.layout
    model: _Entry = {
        "name": relation.model,
        "description": _verbatim(f"{'Every version' if layout.history else 'The live rows'} of {_items(relation)}."),
        "columns": [
            *(_item_column(relation, attribute, column) for attribute, column in layout.item_columns.items()),
            *(_system_column(relation, name) for name in relation.system_columns),
        ],
    }
    if layout.history:
        model["data_tests"] = [{"tailrace.no_overlap": {"arguments": {"prefix": layout.system_prefix}}}]
    return model


def _item_column(relation: Relation, attribute: str | None, column: Column) -> _Entry:
    description = "The whole item." if attribute is None else f"The attribute {attribute}."
    entry: _Entry = {"name": column.name, "quote": True, "description": _verbatim(description)}
    # A key that does not fit its pinned type is rescued, and its column is then NULL.
    if attribute in relation.stored.checkpoint.key and not column.type.pin:
        entry["data_tests"] = ["not_null"]
    return entry


def _system_column(relation: Relation, name: str) -> _Entry:
    layout = relation.layout
    entry: _Entry = {"name": name, "description": _SYSTEM_DESCRIPTIONS[name.removeprefix(f"{layout.system_prefix}_")]}
    # The digest stands for the whole key, and tells apart what Redshift would not: "a" and "a ".
    if name == layout.system.key and not layout.history:
        entry["data_tests"] = ["unique"]
    return entry


def _items(relation: Relation) -> str:
    entity = relation.table.entity
    return f"the {f'{entity} ' if entity else ''}items in {relation.stored.checkpoint.source}"


def _verbatim(text: str) -> str:
    """dbt renders YAML values as Jinja, in which only a brace can begin anything."""
    return text.replace("{", "{{ '{' }}")


def _dumped(properties: _Entry) -> str:
    text: str = yaml.safe_dump({"version": 2, **properties}, allow_unicode=True, sort_keys=False, width=120)
    return text
