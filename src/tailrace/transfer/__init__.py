"""Putting items into a DynamoDB table: its definition, a writer, and the copies that are built on them."""
