"""Process-wide settings, and a description of what a run runs on."""

import contextlib
import importlib.metadata
import logging
import os
import platform
import shutil
import sys
from pathlib import Path
from typing import Any

import jax
import psutil

from vhred_jax import __version__
from vhred_jax.corpus.cache import cache_folder
from vhred_jax.devices import heap

log = logging.getLogger(__name__)

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "sentencepiece")
_DETERMINISTIC = "--xla_gpu_deterministic_ops"


def configure_process(deterministic: bool = True) -> None:
    """Call before JAX first touches a device."""
    flags = os.environ.get("XLA_FLAGS", "")
    if deterministic and _DETERMINISTIC not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} {_DETERMINISTIC}=true".strip()
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        _cache_compiled_programs()
    heap.keep_freed_memory()


def _cache_compiled_programs() -> None:
    folder = cache_folder() / "compiled"
    with contextlib.suppress(OSError):  # without a cache, all still works
        folder.mkdir(0o700, parents=True, exist_ok=True)  # private, since what it holds is run
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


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


def environment() -> dict[str, Any]:
    """What can change a run's numbers besides its config and data."""
    versions = {"vhred-jax": __version__, "python": sys.version.split()[0]}
    return {
        "versions": versions | {name: importlib.metadata.version(name) for name in _LIBRARIES},
        "hardware": {
            "device_kind": jax.devices()[0].device_kind,
            "devices": jax.device_count(),
            "processes": jax.process_count(),
            "machine": platform.machine(),
            "cores": len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count(),
        },
    }
