"""The Lambda function, which imports only the standard library, boto3 and modules that do the same.

The function and its stack agree on the names below.
"""

STREAM_VARIABLE = "TAILRACE_STREAM"
BUCKET_VARIABLE = "TAILRACE_BUCKET"
MASKS_VARIABLE = "TAILRACE_MASKS"
SECRET_ID_VARIABLE = "TAILRACE_SECRET_ID"
SECRET_CHECK_VARIABLE = "TAILRACE_SECRET_CHECK"

MASK_FAILURES = {"tailrace": "mask failures"}
"""The event that the schedule sends."""

METRIC_NAMESPACE = "Tailrace"
FAILURE_METRIC = "FailedRecords"
