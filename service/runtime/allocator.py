"""Tuning glibc's allocator for a stream of large, short-lived buffers."""

import ctypes
import os
import platform
from typing import Any

from service.runtime.settings import MIB

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8

_glibc: Any = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """By default each body is fresh memory, whose page faults cost more than parsing it."""
    if _glibc is not None:
        _glibc.mallopt(_MMAP_MAX, 0)
        _glibc.mallopt(_TRIM_THRESHOLD, 1024 * MIB)
        _glibc.mallopt(_ARENA_MAX, 1)
        # Arrow's own allocator would keep a second reserve.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def return_freed_memory() -> None:
    if _glibc is not None:
        _glibc.malloc_trim(0)
