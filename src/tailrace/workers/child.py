"""A worker process. It answers numbered requests from its standard input, and ends with it."""

import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

from tailrace.tuning import tune_process
from tailrace.workers.serving import THREADS, Server

_NICENESS = 5  # all workers wait for the one committer, so it comes first


def main() -> None:
    tune_process()
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    # Private copies, since a library or a credential helper may use the standard streams.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    server, replying = Server(), threading.Lock()

    def answer(number: int, request: bytes) -> None:
        try:
            reply = server.serve(request)
            with replying:
                pickle.dump((number, reply), replies)
                replies.flush()
        except BaseException:  # the job would wait for this reply for ever
            os._exit(1)

    threads = ThreadPoolExecutor(THREADS)
    try:
        while True:
            threads.submit(answer, *pickle.load(requests))
    finally:
        os._exit(0)  # at once: no call may outlive the job


if __name__ == "__main__":
    main()
