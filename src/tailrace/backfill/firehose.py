"""What a delivery stream says of its own COPY."""

from dataclasses import dataclass

from tailrace.backfill.storage import Place
from tailrace.clients.aws.client import AwsError
from tailrace.clients.aws.session import Access
from tailrace.errors import TailraceError
from tailrace.runtime import FIRST_CONTACT_SECONDS, Runtime


@dataclass(frozen=True)
class DeliveryStream:
    name: str
    version: str
    bucket: str
    prefix: str
    table: str
    columns: str
    options: str
    is_gzipped: bool

    @property
    def errors(self) -> Place:
        return Place(self.bucket, f"{self.prefix}errors/")


def describe(name: str, access: Access, runtime: Runtime) -> DeliveryStream:
    client = access.client("firehose", f"delivery stream {name}")
    try:
        reply = runtime.persist(
            lambda: client.call("describe_delivery_stream", DeliveryStreamName=name), FIRST_CONTACT_SECONDS
        )
    except AwsError as error:
        if error.code == "ResourceNotFoundException":
            raise TailraceError(f"There is no delivery stream {name} in {client.region}. Check both.") from None
        if error.is_denial:
            raise TailraceError(f"Firehose denied access to {name}. Allow firehose:DescribeDeliveryStream.") from None
        raise
    stream = reply["DeliveryStreamDescription"]
    for destination in stream["Destinations"]:
        redshift = destination.get("RedshiftDestinationDescription", {})
        if s3 := redshift.get("S3DestinationDescription"):
            copy = redshift["CopyCommand"]
            return DeliveryStream(
                name=name,
                version=stream["VersionId"],
                bucket=s3["BucketARN"].rpartition(":")[2],
                prefix=s3.get("Prefix", ""),
                table=copy["DataTableName"],
                columns=copy.get("DataTableColumns", ""),
                options=copy.get("CopyOptions", ""),
                is_gzipped=s3.get("CompressionFormat") == "GZIP",
            )
    raise TailraceError(f"Delivery stream {name} does not deliver to Redshift through S3, so it leaves no manifests.")
