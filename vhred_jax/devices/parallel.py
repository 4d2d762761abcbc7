"""The only module that calls `pmap`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

DEVICES = "devices"


def stack(trees: Sequence[Any]) -> Any:
    """Trees of one shape -> one tree with a new leading axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def rows_of(tree: Any, rows: Any) -> Any:
    """Some rows of every array."""
    return jax.tree.map(lambda each: each[rows], tree)


def local_shards() -> range:
    """Which of a step's shards this process feeds."""
    count = jax.local_device_count()
    return range(jax.process_index() * count, (jax.process_index() + 1) * count)


def replicated(tree: Any) -> Any:
    """A copy on each of this process's devices."""
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()), (DEVICES,))
    return jax.device_put(tree, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec()))


def across_all_devices(step: Callable[[Any, Any, Any], Any]) -> Any:
    """Compile `step(state, shared, shard)` for every device of every host.

    Only `shard` has a leading device axis. The results must be the same on all devices, and `state` is consumed.
    """
    return jax.pmap(step, DEVICES, in_axes=(None, None, 0), out_axes=None, donate_argnums=0)


def across_local_devices(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Compile `function(shared, shard)` for this process's devices. Shards and results have a leading device axis."""
    return jax.pmap(function, DEVICES, in_axes=(None, 0), devices=jax.local_devices())


def map_rows(function: Callable[[Any, Any], Any], shared: Any, rows: Any, per_device: int) -> Any:
    """Apply a function from `across_local_devices` to any number of rows, in calls of one shape."""
    count, devices = len(jax.tree.leaves(rows)[0]), jax.local_device_count()
    results = []
    for start in range(0, count, devices * per_device):
        index = np.minimum(start + np.arange(devices * per_device), count - 1).reshape(devices, per_device)
        results.append(jax.device_get(function(shared, rows_of(rows, index))))
    return jax.tree.map(lambda *parts: np.concatenate([block for part in parts for block in part])[:count], *results)
