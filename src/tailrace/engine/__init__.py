"""The jobs on one table: sync, and those that look at it or mend it."""
