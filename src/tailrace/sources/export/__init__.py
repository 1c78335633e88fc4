"""DynamoDB's exports to S3, read in the bucket or from a copy in a folder."""

from tailrace.sources.export.discovery import SeveralTablesError, exports_in, find_exports, is_export
from tailrace.sources.export.manifests import Export
from tailrace.sources.export.plan import ExportPlan, plan_exports
from tailrace.sources.export.reader import ExportReader, key_from_incrementals, stated_key

__all__ = [
    "Export",
    "ExportPlan",
    "ExportReader",
    "SeveralTablesError",
    "exports_in",
    "find_exports",
    "is_export",
    "key_from_incrementals",
    "plan_exports",
    "stated_key",
]
