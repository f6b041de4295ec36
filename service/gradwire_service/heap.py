"""How much freed memory glibc's heap keeps. With another C library, these do nothing."""

import ctypes

_C = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_LARGEST_BLOCK = 4 << 20


def fix_thresholds() -> None:
    """Small blocks are reused, and larger ones go back to the system as soon as they are freed.

    Left alone, glibc starts lower, so that each chunk of a request pays for fresh pages. It then
    follows the largest block that is freed, until each thread may keep 64 MiB that nothing uses.
    """
    if hasattr(_C, "mallopt"):
        _C.mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK)
        _C.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_BLOCK)


def trim() -> None:
    """Give back the free pages that lie between blocks in use."""
    if hasattr(_C, "malloc_trim"):
        _C.malloc_trim(0)
