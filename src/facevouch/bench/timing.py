"""Timing and allocator settings for benchmarks."""

import ctypes
import platform
from collections.abc import Callable
from timeit import repeat

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # glibc's names for `mallopt`


def measure_best_milliseconds(function: Callable[[], object], run_count: int = 5) -> float:
    """Return the fastest of `run_count` calls of `function` in milliseconds, after one warm-up call.

    A `function` that uses a GPU must synchronise before it returns.
    """
    return 1000 * min(repeat(function, number=1, repeat=run_count + 1)[1:])


def disable_malloc_trim() -> None:
    """Stop glibc from returning freed memory, since the page faults would inflate the baseline's time."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)  # never
