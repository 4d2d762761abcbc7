"""Readying JAX in this process. A program that imports us keeps its own allocator, JAX config and environment."""

import os

from vhred_jax.config import Cluster
from vhred_jax.devices import heap

_is_tuning_due = False


def allow_tuning() -> None:
    """For the command line, which has the process to itself. Most tuning waits for `start_jax`, as it imports JAX."""
    global _is_tuning_due
    _is_tuning_due = True
    heap.use_one_arena()
    # On some Intel CPUs XLA logs a false error for every program that it loads from the cache. Real ones are raised.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def start_jax(deterministic: bool = True, cluster: Cluster = Cluster()) -> None:
    global _is_tuning_due
    from vhred_jax.devices import hosts, runtime

    if _is_tuning_due:
        _is_tuning_due = False
        runtime.configure_process(deterministic)
    hosts.join(cluster)
    runtime.warn_of_unused_gpu()
