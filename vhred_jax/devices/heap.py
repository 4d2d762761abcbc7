"""Tuning glibc's heap, from which XLA takes its workspace on a CPU anew for every step.

Only the command line calls the first two functions. Until then the others leave the heap alone.
"""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from malloc.h
_IS_GLIBC = platform.libc_ver()[0] == "glibc"
_HOLE_SIZES = (2**20, 2**18, 2**16, 2**14, 2**12, 2**10)
_SMALL_STEP = 2**27
_MOST_PLUGS = 200_000

_is_tuned = False


def use_one_arena() -> None:
    """Only the main arena keeps large blocks. It must come before any thread, as later ones inherit its arena."""
    if _IS_GLIBC:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def keep_freed_memory() -> None:
    """Saves faulting the workspace in again."""
    global _is_tuned
    if _IS_GLIBC:
        _is_tuned = True
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)  # never


def release_freed_memory() -> None:
    """After work that leaves large holes, which the steps would not use again."""
    if _is_tuned:
        ctypes.CDLL(None).malloc_trim(0)


@contextlib.contextmanager
def settled_for_steps(step_bytes: int) -> Iterator[None]:
    """Compiling leaves tens of thousands of holes, and searching them slows small steps by a fifth. This plugs them.

    Large steps keep the holes, or small blocks would cut up their workspace and the heap would grow.
    """
    release_freed_memory()
    if not _is_tuned or step_bytes > _SMALL_STEP:
        yield
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype = libc.sbrk.restype = ctypes.c_size_t
    end = libc.sbrk(0)
    plugs: list[int] = []
    for size in _HOLE_SIZES:
        while len(plugs) < _MOST_PLUGS:
            plugs.append(libc.malloc(size))
            if not 0 < plugs[-1] < end - size:
                break
    try:
        yield
    finally:
        for plug in plugs:
            libc.free(ctypes.c_void_p(plug))
