"""Tuning glibc's allocator for a steady stream of large, short-lived buffers."""

import ctypes
import platform

from service.runtime.settings import MIB

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def keep_freed_memory() -> None:
    """By default each body piece is fresh memory, whose page faults cost more than parsing it."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 16 * MIB)
        mallopt(_TRIM_THRESHOLD, 96 * MIB)
        mallopt(_ARENA_MAX, 1)
