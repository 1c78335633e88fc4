"""Exports to S3. One stays in progress until the test delivers it, or makes it fail."""

import json
import tempfile

from tests.exports import ExportTree
from tests.sim.errors import ServiceError, refuse_unsimulated

TOKEN_SECONDS = 8 * 3600
EXPORTS_PER_PAGE = 2


class Export:
    def __init__(self, table, request):
        self.request = request
        self.requested_at = table.world.now
        self.time = request.get("ExportTime", table.restorable[1])
        self.arn = f"{table.arn}/export/{int(self.requested_at * 1000):014}-{len(table.exports):08x}"
        self.outcome = {"ExportStatus": "IN_PROGRESS"}
        self._table = table

    def deliver(self, s3, skew=0):
        """Write it with the boto3 client `s3`. The real cut lies `skew` seconds after the stated one."""
        table = self._table
        changes = [change for change in table.log if change.time <= self.time + skew]
        latest = {json.dumps(change.key): change.new for change in changes}
        with tempfile.TemporaryDirectory() as root:
            tree = ExportTree(root, table_id=table.table_id, table_arn=table.arn)
            folder = tree.full(filter(None, latest.values()), at=self.time, exportArn=self.arn)
            folder.rename(folder.with_name(self.arn.rpartition("/")[2]))
            tree.upload(s3, self.request["S3Bucket"], self.request.get("S3Prefix", ""))
        self.outcome = {"ExportStatus": "COMPLETED"}

    def fail(self, code, message):
        self.outcome = {"ExportStatus": "FAILED", "FailureCode": code, "FailureMessage": message}

    def description(self):
        stated = {"ExportArn": self.arn, "ExportTime": self.time, "StartTime": self.requested_at}
        return {"ExportDescription": self.request | stated | self.outcome}


def export_table_to_point_in_time(catalog, request):
    refuse_unsimulated(request, "IncrementalExportSpecification", "FilterSpecification")
    table = catalog.table(request["TableArn"])
    for export in table.exports:
        is_remembered = catalog.world.now - export.requested_at < TOKEN_SECONDS
        if is_remembered and export.request["ClientToken"] == request["ClientToken"]:
            if export.request != request:
                raise ServiceError("ExportConflictException", "The token was used with other parameters")
            return export.description()
    if not table.recovery_days:
        raise ServiceError("PointInTimeRecoveryUnavailableException", "Point in time recovery is not enabled")
    export = Export(table, request)
    earliest, latest = table.restorable
    if not earliest <= export.time <= latest:
        raise ServiceError("InvalidExportTimeException", "The time is outside of the recovery window")
    table.exports.append(export)
    return export.description()


def describe_export(catalog, request):
    for export in catalog.table(request["ExportArn"].partition("/export/")[0]).exports:
        if export.arn == request["ExportArn"]:
            return export.description()
    raise ServiceError("ExportNotFoundException", "Export not found")


def list_exports(catalog, request):
    exports = catalog.table(request["TableArn"]).exports[::-1]
    start = int(request.get("NextToken", 0))
    end = start + min(request.get("MaxResults", EXPORTS_PER_PAGE), EXPORTS_PER_PAGE)
    summaries = [
        {"ExportArn": export.arn, "ExportStatus": export.outcome["ExportStatus"], "ExportType": "FULL_EXPORT"}
        for export in exports[start:end]
    ]
    return {"ExportSummaries": summaries} | ({"NextToken": str(end)} if end < len(exports) else {})
