"""DynamoDB's exports to S3, read in the bucket or from a copy in a folder."""
