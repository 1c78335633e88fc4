"""The configuration file, and the jobs for the many tables that it describes."""
