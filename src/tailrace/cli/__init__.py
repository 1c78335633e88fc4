"""The command line: a thin front on the functions in `tailrace.api`."""

import signal


def main() -> None:
    # Before the imports, during which Ctrl-C would print a traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    from tailrace.cli.commands import app
    from tailrace.cli.session import bound_stopping
    from tailrace.tuning import tune_process

    bound_stopping()
    tune_process()
    app(prog_name="tailrace")
