"""How the process's allocator treats the megabytes that each frame takes and frees."""

import ctypes
import platform

_GLIBC_MALLOC = {"M_TRIM_THRESHOLD": (-1, 256 << 20), "M_TOP_PAD": (-2, 64 << 20), "M_MMAP_THRESHOLD": (-3, 32 << 20)}


def configure_allocator() -> None:
    """glibc hands each freed image back to the kernel, and faulting its pages in again costs more than filling them."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in _GLIBC_MALLOC.values():
            ctypes.CDLL(None).mallopt(option, size)
