"""Process-wide settings, which assume that the service is the only user of its process."""

import ctypes
import platform
import sys

_MIN_OPEN_FILE_LIMIT = 4096
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def raise_open_file_limit() -> None:
    """Raise the soft limit on open files and connections, which is only 256 on macOS."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _MIN_OPEN_FILE_LIMIT:
            soft = _MIN_OPEN_FILE_LIMIT if hard == resource.RLIM_INFINITY else min(hard, _MIN_OPEN_FILE_LIMIT)
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def configure_malloc_trim() -> None:
    """Make glibc return large freed blocks to the system, instead of keeping them in each thread's arena."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 4 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 32 * 2**20)
        libc.malloc_trim(0)  # the memory freed after the models were loaded
