"""The command line: a thin front on the functions in `tailrace.api`."""

from tailrace.cli.commands import app
from tailrace.tuning import tune_process


def main() -> None:
    tune_process()
    app(prog_name="tailrace")
