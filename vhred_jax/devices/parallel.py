"""The only module that calls `pmap`."""

import collections
import contextlib
import dataclasses
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from vhred_jax.arrays import Array, PyTree
from vhred_jax.batching import tuning
from vhred_jax.kernels.products import JAX_PRECISIONS

T = TypeVar("T")

DEVICES = "devices"
_RESULTS_IN_FLIGHT = 3


def tuning_for(tuned_for: str) -> tuning.Tuning:
    is_cpu = jax.default_backend() == "cpu" if tuned_for == "auto" else tuned_for == "cpu"
    return tuning.CPU if is_cpu else tuning.ACCELERATOR


def in_precision(function: Callable[[PyTree, PyTree], PyTree], precision: str) -> Callable[[PyTree, PyTree], PyTree]:
    """So that the products of a user's own parts are as precise as ours."""

    def per_device(shared: PyTree, shard: PyTree) -> PyTree:
        with jax.default_matmul_precision(JAX_PRECISIONS[precision]):
            return function(shared, shard)

    return per_device


class Program:
    """`function(shared, shard)`, pmapped over some devices, and compiled once for each shape of its arguments.

    `shard` and the results have a leading axis of devices. A step is different: its results are the same on all
    devices and have no such axis, and it consumes `shared`.
    """

    def __init__(
        self,
        function: Callable[[PyTree, PyTree], PyTree],
        devices: Sequence[jax.Device],
        precision: str,
        options: Mapping[str, bool],
        is_step: bool = False,
    ) -> None:
        per_device, self._devices, self._options = in_precision(function, precision), devices, dict(options)
        self._pmapped = jax.pmap(
            per_device,
            DEVICES,
            in_axes=(None, 0),
            out_axes=None if is_step else 0,
            devices=devices,
            donate_argnums=(0,) if is_step else (),
        )
        self._compiled: dict[object, jax.stages.Compiled] = {}
        weakref.finalize(self, _forget, per_device).atexit = False

    def __call__(self, shared: PyTree, shard: PyTree) -> PyTree:
        """Returns at once: the results are there when they are first read."""
        with jax.enable_x64(False):
            return self.compiled(shared, shard)(shared, shard)

    def compiled(self, shared: PyTree, shard: PyTree) -> jax.stages.Compiled:
        leaves, structure = jax.tree.flatten(shard)
        if (key := (structure, *(each.shape for each in leaves))) not in self._compiled:
            own = len(own_shards(self._devices))
            # `pmap` is lowered with this process's share of the arguments, and then called with whole arrays.
            shared = jax.tree.map(lambda each: _placeholder(each.shape, each.dtype), shared)
            shard = jax.tree.map(lambda each: _placeholder((own, *each.shape[1:]), each.dtype), shard)
            with jax.enable_x64(False):
                self._compiled[key] = self._pmapped.lower(shared, shard).compile(self._options)
        return self._compiled[key]


def _forget(function: Callable[..., PyTree]) -> None:
    """`pmap` keeps every program for good, so some dozens of runs would use up a process's memory mappings.

    JAX has no public way to drop one. If this one goes, everything still works, and a test tells us.
    """
    with contextlib.suppress(ImportError, AttributeError):
        from jax._src.pmap import _cached_shard_map

        evict = getattr(_cached_shard_map, "evict_weakref", None) or _cached_shard_map.evict_function  # by version
        evict(function)


def own_shards(devices: Sequence[jax.Device]) -> list[int]:
    """The places of this process's devices among these."""
    return [place for place, device in enumerate(devices) if device.process_index == jax.process_index()]


def replicated(tree: PyTree, devices: Sequence[jax.Device]) -> PyTree:
    """A copy on each device. Every process must pass the same values."""
    sharding = _sharding(devices)
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    return jax.tree.map(lambda each: jax.make_array_from_process_local_data(sharding, each, each.shape), tree)


def sharded(trees: Sequence[PyTree], devices: Sequence[jax.Device]) -> PyTree:
    """A tree of one shape for each of this process's devices -> one tree with a leading axis of all the devices."""
    sharding = _sharding(devices, DEVICES)
    if sharding.is_fully_addressable:
        return jax.device_put(stack(trees), sharding)
    return jax.tree.map(lambda each: jax.make_array_from_process_local_data(sharding, each), stack(trees))


def stack(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def fetched(pending: Iterable[tuple[T, PyTree]]) -> Iterator[tuple[T, PyTree]]:
    """Programs' results as NumPy arrays, in order. The next few are started first, so that the devices never idle."""
    queue: collections.deque[tuple[T, PyTree]] = collections.deque()
    for each in pending:
        queue.append(each)
        if len(queue) == _RESULTS_IN_FLIGHT:
            tag, results = queue.popleft()
            yield tag, jax.device_get(results)
    for tag, results in queue:
        yield tag, jax.device_get(results)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Bundle:
    """Many small arrays as one, since each transfer to a device has a price of its own."""

    words: Array
    structure: jax.tree_util.PyTreeDef = dataclasses.field(metadata={"static": True})
    layouts: tuple[tuple[tuple[int, ...], np.dtype], ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, tree: PyTree) -> "Bundle":
        """From arrays of booleans or 32-bit numbers."""
        leaves, structure = jax.tree.flatten(tree)
        words = [each.ravel() if each.dtype == bool else each.ravel().view(np.int32) for each in leaves]
        return cls(np.concatenate(words, dtype=np.int32), structure, tuple((each.shape, each.dtype) for each in leaves))

    def opened(self) -> PyTree:
        start, leaves = 0, []
        for shape, dtype in self.layouts:
            words = jnp.reshape(self.words[start : (start := start + math.prod(shape))], shape)
            leaves.append(words != 0 if dtype == np.bool_ else words.view(dtype))
        return jax.tree.unflatten(self.structure, leaves)


def _sharding(devices: Sequence[jax.Device], *axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), (DEVICES,)), PartitionSpec(*axes))


def _placeholder(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.broadcast_to(np.zeros((), dtype), shape)
