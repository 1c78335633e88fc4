"""The test's own folder in the staging bucket."""

from functools import partial
from typing import Any

from tailrace.clients.aws.client import AwsError
from tailrace.clients.aws.s3 import delete_objects, objects_under
from tailrace.clients.aws.session import Access
from tailrace.destinations.redshift.bucket import Staging, read_kept
from tailrace.errors import End, TailraceError
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime
from tailrace.selftest.findings import MismatchError
from tailrace.selftest.items import Item, parsed
from tailrace.selftest.redaction import Redactor
from tailrace.selftest.table import aws_command


class ScratchFolder:
    def __init__(self, name: str, staging: str, access: Access, redactor: Redactor, runtime: Runtime) -> None:
        root = Staging.parse(staging)
        redactor.hide("bucket", root.bucket)
        redactor.hide("prefix", root.prefix.rstrip("/"))
        self.place = Staging(root.bucket, f"{root.prefix}{name}/")
        self.url = f"s3://{root.bucket}/{self.place.prefix}"
        self.client = access.client("s3", "the staging bucket")
        self.what = f"the S3 folder {name}/ under --staging"
        self.may_exist = False
        self._name = name
        self._access = access
        self._runtime = runtime
        self._has_versions = False

    def create(self) -> None:
        self._runtime.persist(partial(self.place.check, self.client), FIRST_CONTACT_SECONDS, End.DESTINATION)
        self.may_exist = True
        try:
            reply = self._call("put_object", Key=f"{self.place.prefix}probe", Body=b"")
        except AwsError:
            self.may_exist = False
            raise
        self._has_versions = reply.get("VersionId", "null") != "null"
        self.remove()  # whoever may not learns so while there is only this

    def kept(self, url: str) -> Item:
        content = self._runtime.persist(partial(read_kept, self.client, url)) if url.startswith(self.url) else None
        if content is None:
            raise MismatchError("A row points to an object that is not in the staging folder.")
        return dict(parsed(content))

    def remove(self) -> None:
        reasons: list[str] = []
        # Until none is listed, since an upload of the killed sync may still have been on its way.
        while not reasons and (keys := [entry["Key"] for entry in objects_under(self._call, self.place.prefix)]):
            reasons = list(delete_objects(self._call, keys).values())
        while self._has_versions and not reasons and (versions := self._some_versions()):
            reply = self._call("delete_objects", Delete={"Objects": versions})
            reasons = [error["Code"] for error in reply.get("Errors", ())]
        if reasons:
            action = "s3:DeleteObject" + " and s3:DeleteObjectVersion" * self._has_versions
            raise TailraceError(f"S3 keeps {len(reasons)} object(s): {reasons[0]}. Allow {action}.")

    def removal_command(self, *, public: bool) -> str:
        bucket, prefix = ("BUCKET", f"PREFIX/{self._name}/") if public else (self.place.bucket, self.place.prefix)
        command = partial(aws_command, client=self.client, access=self._access, public=public)
        if not self._has_versions:
            return command(f"s3 rm --recursive s3://{bucket}/{prefix}")
        query = "{Objects: [Versions, DeleteMarkers][].{Key: Key, VersionId: VersionId}}"
        listing = command(f"s3api list-object-versions --bucket {bucket} --prefix {prefix} --output json")
        listing = listing.partition("  #")[0]
        return command(f"s3api delete-objects --bucket {bucket} --delete \"$({listing} --query '{query}')\"")

    def _some_versions(self) -> list[dict[str, str]]:
        page = self._call("list_object_versions", Prefix=self.place.prefix)
        entries = [*page.get("Versions", ()), *page.get("DeleteMarkers", ())]
        return [{"Key": entry["Key"], "VersionId": entry["VersionId"]} for entry in entries]

    def _call(self, operation: str, **request: Any) -> dict[str, Any]:
        call = partial(self.client.call, operation, Bucket=self.place.bucket, **request)
        return self._runtime.persist(call, end=End.DESTINATION)
