"""Compiler options, the command line's process-wide settings, and a description of what a run runs on."""

import importlib.metadata
import logging
import os
import platform
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import psutil

from vhred_jax.corpus.cache import cache_folder
from vhred_jax.devices import compilation_cache, heap
from vhred_jax.version import __version__

log = logging.getLogger(__name__)

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "sentencepiece")
_DETERMINISTIC = "xla_gpu_deterministic_ops"


def compiler_options(deterministic: bool) -> dict[str, bool]:
    """For the outermost `jax.jit` or for `Lowered.compile`. Unlike XLA_FLAGS, they work after JAX has started.

    Devices other than GPUs ignore them, and repeat anyway.
    """
    return {_DETERMINISTIC: True} if deterministic else {}


def configure_process(deterministic: bool = True) -> None:
    """For the command line only, before JAX first touches a device."""
    flags = os.environ.get("XLA_FLAGS", "")
    if deterministic and _DETERMINISTIC not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} --{_DETERMINISTIC}=true".strip()
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        compilation_cache.enable(cache_folder() / "compiled")
    heap.keep_freed_memory()


def warn_of_unused_gpu() -> None:
    has_gpu = shutil.which("nvidia-smi") or Path("/dev/nvidia0").exists()
    chose_cpu = os.environ.get("JAX_PLATFORMS") == "cpu" or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if has_gpu and not chose_cpu and jax.default_backend() == "cpu":
        log.warning(
            "This machine has an NVIDIA GPU, but JAX runs on the CPU. "
            "Install the CUDA build: pip install '.[cuda]' in the checkout, or pip install 'jax[cuda12]'."
        )


def device_memory() -> int:
    """Bytes that one device can use. CPU devices share the machine's."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return stats.get("bytes_limit") or psutil.virtual_memory().total // jax.local_device_count()


def environment(compiled_with: Mapping[str, bool] | None = None) -> dict[str, Any]:
    """What can change a run's numbers besides its config and data. `compiled_with` are the step's compiler options."""
    # XLA_FLAGS would prove nothing: XLA reads it once, perhaps before it was set.
    is_deterministic = jax.default_backend() in ("cpu", "tpu") or (compiled_with or {}).get(_DETERMINISTIC, False)
    versions = {"vhred-jax": __version__, "python": sys.version.split()[0]}
    return {
        "versions": versions | {name: importlib.metadata.version(name) for name in _LIBRARIES},
        "hardware": {
            "device_kind": jax.devices()[0].device_kind,
            "devices": jax.device_count(),
            "processes": jax.process_count(),
            "machine": platform.machine(),
            "cores": len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count(),
            "deterministic": is_deterministic,
        },
    }
