"""The keys that say how a table is synced, laid over the connection's defaults."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from tailrace.config import keys
from tailrace.config.locations import located
from tailrace.config.section import Section
from tailrace.connections.definition import TablePlan
from tailrace.errors import UsageError
from tailrace.model.paths import is_same
from tailrace.model.rules import SWITCHES, Amendments, Rules, Split
from tailrace.model.types import pin
from tailrace.settings import OnGap, key_of
from tailrace.workers import Execution

# Keys are applied one at a time, so that a conflict is blamed on the key that brings it about.
# These lift or allow what others then set, and masks go last since they must suit the types and the split.
_FIRST = ("reveal", "history")
_LAST = ("block", "hash")
_ORDER = (*_FIRST, *(key for key in keys.TABLE.forms if key not in _FIRST + _LAST), *_LAST)


def plan_in(section: Section, defaults: TablePlan, folder: Path) -> TablePlan:
    plan = defaults
    for key in _ORDER:
        if key in section.values:
            with section.blaming(key):
                plan = _with(plan, section, key, folder)
    if "reveal" in section.values:
        with section.blaming("reveal"):
            _check_reveals(section, defaults)
    return plan


def _with(plan: TablePlan, section: Section, key: str, folder: Path) -> TablePlan:
    value, rules = section.values[key], plan.options.rules
    assert isinstance(rules, Rules)
    changes: dict[str, Any]
    match key:
        case "dest_table":
            return replace(plan, dest_table=value)
        case "key":
            changes = {"key": key_of(value)}
        case "from_export" | "export_to":
            changes = {key: located(value, folder)}
        case "executor":
            changes = {
                "execution": plan.options.execution if value is plan.options.execution.kind else Execution(value)
            }
        case "ray_address":
            changes = {"execution": replace(plan.options.execution, ray_address=value)}
        case "on_gap":
            changes = {"fail_on_gap": value is OnGap.FAIL}
        case "mode" | "interval" | "max_rcu" | "workers" | "enable_stream":
            changes = {key: value}
        case _:
            changes = {"rules": _rules_with(rules, section, key)}
            if key in SWITCHES:
                changes["turned_off"] = plan.options.turned_off - {key} | (set() if value else {key})
    return replace(plan, options=replace(plan.options, **changes))


def _rules_with(rules: Rules, section: Section, key: str) -> Rules:
    """Lists and names add to the connection's. Only `reveal` takes a mask away."""
    value = section.values[key]
    match key:
        case "block" | "reveal" | "optional" | "history":
            return Amendments(**{key: value}).applied_to(rules)
        case "hash":
            _refuse_weakening(rules, value)
            return Amendments(hash=value).applied_to(rules)
        case "attributes":
            value = tuple(dict.fromkeys(rules.attributes + value))
        case "types":
            value = rules.types | _pins_in(section.named(key, keys.TEXT))
        case "rename":
            value = rules.rename | section.named(key, keys.TEXT).values
        case "split":
            value = _split_in(section.inner(key, keys.SPLIT))
    return structs.replace(rules, **{key: value})


def _check_reveals(section: Section, defaults: TablePlan) -> None:
    inherited = defaults.options.rules
    for path in section.values["reveal"]:
        # Only this is no contradiction: a table hashes what its connection blocks.
        hashed = () if any(is_same(path, rule) for rule in inherited.block) else section.values.get("hash", ())
        if any(is_same(path, rule) for rule in (*section.values.get("block", ()), *hashed)):
            raise UsageError(f"{path} is both revealed and blocked or hashed. Choose one.")


def _refuse_weakening(rules: Rules, hashed: tuple[str, ...]) -> None:
    for path in hashed:
        if any(is_same(path, blocked) for blocked in rules.block):
            raise UsageError(
                f"{path} is both blocked and hashed. Choose one; "
                "a table lifts its connection's block by listing it under reveal too."
            )


def _pins_in(types: Section) -> dict[str, Any]:
    pins = {}
    for attribute, text in types.values.items():
        with types.blaming(attribute):
            pins[attribute] = pin(text)
    return pins


def _split_in(split: Section) -> Split | None:
    split.require("by", '"sk"')
    if "by" not in split.values:
        return None
    return Split(
        split.values["by"],
        split.values.get("separator"),
        split.named("prefixes", keys.TEXT).values,
        split.values.get("whole", ()),
    )
