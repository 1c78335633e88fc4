"""A dbt package for the tables that have been synced."""

from collections.abc import Iterable
from pathlib import Path

from tailrace.dbt.folder import DbtResult, write_folder
from tailrace.dbt.package import package_files
from tailrace.dbt.relations import relations_of
from tailrace.errors import TailraceError
from tailrace.replica.replica import Replica

__all__ = ["DbtResult", "write_package"]


def write_package(replicas: Iterable[Replica], folder: Path) -> DbtResult:
    """Every table is read before any file is touched, so a failure leaves the last package whole."""
    relations = sorted(
        (relation for replica in replicas for relation in relations_of(replica)),
        key=lambda relation: relation.model,
    )
    if not relations:
        raise TailraceError("The destination holds no table from this source. Run `tailrace sync` first.")
    return write_folder(folder, package_files(relations), [relation.model for relation in relations])
