"""Long runs, outside CI, that look for a lost or doubled change: `python -m tests.soak --help`."""
