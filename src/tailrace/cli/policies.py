"""One IAM policy for many tables."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec


def joined(policies: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Statements that differ only in their resources become one, since IAM limits a policy's size."""
    from tailrace.clients.aws.policy import policy  # it brings boto3, which `--help` should not wait for

    resources: dict[bytes, set[str]] = defaultdict(set)
    for statement in (statement for each in policies for statement in each["Statement"]):
        named = statement["Resource"]
        resources[msgspec.json.encode(statement | {"Resource": None})] |= (
            {named} if isinstance(named, str) else {*named}
        )
    statements, uses = [], Counter[str]()
    for encoded, arns in resources.items():
        statement = msgspec.json.decode(encoded) | {"Resource": sorted(arns)}
        uses[name := statement["Sid"]] += 1
        statements.append(statement | {"Sid": name if uses[name] == 1 else f"{name}{uses[name]}"})  # each is unique
    return policy(statements) if statements else None
