"""Keep freed memory for the next block's activations, where glibc would hand it back.

Memory that comes from the system afresh is faulted in page by page, which takes up to a third
of a pass on a CPU. The settings are the whole process's, and cannot be read back. So only the
`bailscope` command changes them, and only if its user has not.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
# The names are those of mallopt(3).
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_KEEPING = {_TRIM_THRESHOLD: 2**31 - 1, _MMAP_MAX: 0}
# They cannot be read, but glibc settles on these by itself once large blocks have been freed.
_USUAL = {_TRIM_THRESHOLD: 2**26, _MMAP_THRESHOLD: 2**25, _MMAP_MAX: 2**16}

_is_ours = ContextVar("is_ours", default=False)


@contextmanager
def owned() -> Iterator[None]:
    is_set = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    token = _is_ours.set(not is_set)
    try:
        yield
    finally:
        _is_ours.reset(token)


@contextmanager
def reusing() -> Iterator[None]:
    _set(_KEEPING)
    try:
        yield
    finally:
        _set(_USUAL)


def _set(options: dict[int, int]) -> None:
    if _GLIBC and _is_ours.get():
        for option, value in options.items():
            _GLIBC.mallopt(option, value)
