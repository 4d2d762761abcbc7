"""Several processes as one run. One of them, the primary, alone writes to the run folder."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from flax import serialization
from jax.experimental import multihost_utils

from vhred_jax.config import Cluster
from vhred_jax.devices import slurm
from vhred_jax.errors import UserError

T = TypeVar("T")

_LOOPBACK = ("localhost:", "127.", "[::1]:")
_START_UP_PATIENCE = 3  # hosts start less evenly than they answer

_primary = 0


def join(cluster: Cluster) -> None:
    """Connect to the launch's other processes, if there are any. Call before JAX first touches a device."""
    if not cluster.has_several_hosts or jax.distributed.is_initialized():
        return
    options: dict[str, Any] = {
        "initialization_timeout": _START_UP_PATIENCE * cluster.host_timeout_seconds,
        "heartbeat_timeout_seconds": cluster.host_timeout_seconds,
        "shutdown_timeout_seconds": _START_UP_PATIENCE * cluster.host_timeout_seconds,
        "local_device_ids": slurm.local_device_ids(os.environ) if cluster.distributed else None,
    }
    if address := cluster.coordinator_address:
        options |= {
            "coordinator_address": address,
            "num_processes": cluster.num_processes,
            "process_id": cluster.process_id,
            "cluster_detection_method": None if cluster.distributed else "deactivate",
            # JAX would listen on every interface, which a launch on one machine does not need.
            "coordinator_bind_address": address if address.startswith(_LOOPBACK) else None,
        }
    # Training handles SIGTERM itself.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(**options)
    except ValueError as error:
        raise UserError(
            f"--distributed found no cluster ({error}) Give --coordinator_address, --num_processes and --process_id."
        ) from None


@contextlib.contextmanager
def leaving_together() -> Iterator[None]:
    """End this process at once if the launch breaks. JAX's own shutdown would wait for hosts that are gone."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError, OSError) as error:
        if jax.process_count() == 1 or isinstance(error, SharedError):
            raise
        message = str(error)
        if not isinstance(error, UserError | OSError):
            message = (
                f"Process {jax.process_index()} lost contact with the others ({message.splitlines()[0][:300]}). "
                "Run the same command on every host to resume from the last checkpoint."
            )
        print(f"Error: {message}", file=sys.stderr, flush=True)
        os._exit(1)


class SharedError(UserError):
    """Every process raises it, so they can shut down in order."""


def choose_primary(process: int) -> None:
    """Every process must choose the same one. Until then it is process 0."""
    global _primary
    _primary = process


def is_primary() -> bool:
    return jax.process_index() == _primary


def from_primary(compute: Callable[[], T]) -> T:
    """Run `compute` on the primary, and give every process its result or its `UserError`.

    The result must be made of dicts, lists, strings, bytes, numbers and arrays.
    """
    if jax.process_count() == 1:
        return compute()
    outcome: dict[str, Any] = {}
    if is_primary():
        try:
            outcome["result"] = compute()
        except UserError as error:
            outcome["error"] = str(error)
    payload = _to_words(outcome)
    broadcast = functools.partial(multihost_utils.broadcast_one_to_all, is_source=is_primary())
    size = int(broadcast(np.int32(len(payload))))
    outcome = _from_words(broadcast(payload if is_primary() else np.zeros(size, np.uint32)))
    if "error" in outcome:
        raise SharedError(outcome["error"])
    return outcome["result"]


def gather(value: T) -> list[T]:
    """Every process's small value, in the order of the processes."""
    if jax.process_count() == 1:
        return [value]
    payload = _to_words({"result": value})
    size = int(multihost_utils.process_allgather(np.int32(len(payload))).max())
    gathered = multihost_utils.process_allgather(np.pad(payload, (0, size - len(payload))))
    return [_from_words(each)["result"] for each in gathered]


def _to_words(tree: dict[str, Any]) -> np.ndarray:
    """MessagePack behind its length, as 32-bit words, since those pass through every backend unchanged."""
    packed = serialization.msgpack_serialize(tree)
    return np.frombuffer(len(packed).to_bytes(8) + packed + bytes(-len(packed) % 4), np.uint32)


def _from_words(words: np.ndarray) -> dict[str, Any]:
    raw = np.asarray(words).tobytes()
    return serialization.msgpack_restore(raw[8 : 8 + int.from_bytes(raw[:8])])
