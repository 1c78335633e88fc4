"""Sessions, clients, the capacity limiter and IAM policies."""
