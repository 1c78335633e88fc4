"""The usual replay script: for each manifest a connection, a COPY and a move. Prints the seconds that the loop took."""

import sys
import time

import boto3

from tailrace.clients.sql.redshift import RedshiftAddress


def replay(bucket: str, table: str, address: RedshiftAddress) -> float:
    s3 = boto3.client("s3")
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix="errors/")
    keys = [entry["Key"] for page in pages for entry in page["Contents"]]
    started = time.monotonic()
    for key in keys:
        with address.connect() as connection:
            connection.execute(f"COPY {table} FROM 's3://{bucket}/{key}' IAM_ROLE default MANIFEST JSON 'auto' GZIP")
        s3.copy_object(Bucket=bucket, Key=f"done/{key}.done", CopySource={"Bucket": bucket, "Key": key})
        s3.delete_object(Bucket=bucket, Key=key)
    return time.monotonic() - started


if __name__ == "__main__":
    name, dest = sys.argv[1:]
    print(replay(name, name, RedshiftAddress.parse(dest)))
