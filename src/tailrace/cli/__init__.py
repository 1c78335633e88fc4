"""The command line: a thin front on the functions in `tailrace.api`."""

import gc
import signal


def main() -> None:
    # Before the imports, during which Ctrl-C would print a traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    gc.disable()  # imports make no garbage, and searching it would take a twentieth of the start
    from tailrace.cli.commands import app
    from tailrace.cli.session import bound_stopping
    from tailrace.tuning import tune_process

    gc.freeze()
    gc.enable()
    bound_stopping()
    tune_process()
    app(prog_name="tailrace")
