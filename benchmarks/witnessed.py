"""The real command, with a log of its commits: `python -m benchmarks.witnessed LOG ARGUMENTS...`.

Each line has a time, on the clock that all processes share, and how far each shard had been durably committed by then.
"""

import json
import sys
import time
from pathlib import Path

from tailrace import cli
from tailrace.cli import commands


def _log_commits(path: Path) -> None:
    from tailrace.replica.replica import Listener
    from tailrace.replica.view import Stored

    def committed(_: Listener, stored: Stored, *_counts: int) -> None:
        now, stream = time.monotonic(), stored.checkpoint.stream
        positions = {name: shard.sequence for name, shard in stream.shards.items() if shard.sequence}
        with path.open("a") as log:
            print(json.dumps([now, positions]), file=log)

    Listener.committed = committed


def _main(log: Path) -> None:
    app = commands.app

    def witnessed(**settings: object) -> None:
        _log_commits(log)  # no earlier, since it imports Arrow, which `main` must first set up
        app(**settings)

    commands.app = witnessed
    cli.main()


if __name__ == "__main__":
    _main(Path(sys.argv.pop(1)))
