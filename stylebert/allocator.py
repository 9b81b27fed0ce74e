"""glibc returns large blocks to the system, so each step on a CPU would fault its activations in afresh."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_KEEPING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: 2**31 - 1}
# glibc cannot be asked for its settings. These are where it takes itself once large tensors have been freed.
_USUAL = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 64 << 20}
_is_keeping = False


def _set(options: dict[int, int]) -> None:
    libc = ctypes.CDLL(None)
    for option, value in options.items():
        libc.mallopt(option, value)


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """For the length of a command or a training run. The memory goes back to the system afterwards."""
    global _is_keeping
    if _is_keeping or platform.libc_ver()[0] != "glibc":
        yield
        return
    _is_keeping = True
    _set(_KEEPING)
    try:
        yield
    finally:
        _is_keeping = False
        _set(_USUAL)
        ctypes.CDLL(None).malloc_trim(0)
