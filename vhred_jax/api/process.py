"""Readying JAX in this process."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from vhred_jax.config import Cluster

if TYPE_CHECKING:
    pass


def start_jax(deterministic: bool = True, cluster: Cluster = Cluster()) -> None:
    # On some Intel CPUs XLA logs a false error for every program that it loads from the cache. Real ones are raised.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from vhred_jax.devices import hosts, runtime

    runtime.configure_process(deterministic)
    hosts.join(cluster)
    runtime.warn_of_unused_gpu()
