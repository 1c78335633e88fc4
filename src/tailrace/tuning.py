"""Settings for a whole process. Only the command and its workers make them, never the library."""

import atexit
import ctypes
import gc
import os
import platform
import sys

_M_ARENA_MAX = -8  # from glibc's malloc.h
# A thread gives up the interpreter at each call to a socket or a database, and waits this long to get it back.
_SWITCH_SECONDS = 0.0005


def tune_process() -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    _use_one_heap()
    # Arrow imports NumPy wherever it is installed, and NumPy's idle threads spin at the start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    atexit.register(gc.freeze)  # or Python would search every module for cycles on its way out


def _use_one_heap() -> None:
    """Left alone, Arrow and glibc each keep freed memory apart for every thread, which nearly doubles the peak.

    It must run before Arrow is imported. A setting in the environment takes precedence.
    """
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
