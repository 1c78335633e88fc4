"""A worker process. It answers numbered requests from its standard input, and ends with it."""

import os
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tailrace.tuning import tune_process
from tailrace.workers.serving import PULSE, THREADS, TaskServer

_NICENESS = 5  # all workers wait for the one committer, so it comes first
_PULSE_SECONDS = 1
_PIPE_BYTES = 2**20  # the most that Linux allows. A page then crosses in two turns, and not in twenty


def main() -> None:
    tune_process()
    os.nice(_NICENESS)
    # Private copies, since a library or a credential helper may use the standard streams.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    _widen(replies.fileno())
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    server, replying = TaskServer(), threading.Lock()

    def send(number: int, reply: bytes) -> None:
        with replying:
            pickle.dump((number, reply), replies)
            replies.flush()

    def answer(number: int, request: bytes) -> None:
        try:
            send(number, server.serve(request))
        except BaseException:  # the job would wait for this reply for ever
            os._exit(1)

    def beat() -> None:
        while True:
            send(PULSE, b"")
            time.sleep(_PULSE_SECONDS)

    threading.Thread(target=beat, daemon=True).start()
    threads = ThreadPoolExecutor(THREADS)
    try:
        while True:
            threads.submit(answer, *pickle.load(requests))
    finally:
        os._exit(0)  # at once: no call may outlive the job


def _widen(pipe: int) -> None:
    if sys.platform == "linux":
        import fcntl

        with suppress(PermissionError):  # a user's pipes have a quota
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


if __name__ == "__main__":
    main()
