"""Freeing one compiled program, and leaving the rest of JAX's caches alone."""

import contextlib
from typing import Any


def release(pmapped: Any) -> None:
    """`pmap` keeps every program for good, so some dozens of runs would use up a process's memory mappings.

    JAX has no public way to drop one. If this one goes, training still works, and a test tells us.
    """
    with contextlib.suppress(ImportError, AttributeError):
        from jax._src.pmap import _cached_shard_map

        _cached_shard_map.evict_function(pmapped.__wrapped__)
