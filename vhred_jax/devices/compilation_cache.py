"""JAX's cache of compiled programs, made to recover from damage."""

import contextlib
import glob
import re
import warnings
from pathlib import Path
from typing import Any

import jax

_UNREADABLE = "Error reading persistent compilation cache entry for '(.+?)'"


def enable(folder: Path) -> None:
    with contextlib.suppress(OSError):  # without a cache, all still works
        folder.mkdir(0o700, parents=True, exist_ok=True)  # private, since what it holds is run
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        _delete_unreadable_entries(folder)


def _delete_unreadable_entries(folder: Path) -> None:
    """JAX warns of an entry that a kill or a full disk cut short, and compiles anew, but never overwrites a file.

    Its warning names the program and not the entry, so all of that program's entries go.
    """
    show_warning = warnings.showwarning

    def delete_or_show(message: Warning | str, *details: Any, **named: Any) -> None:
        if unreadable := re.match(_UNREADABLE, str(message)):
            for entry in folder.glob(f"{glob.escape(unreadable[1])}-*"):
                with contextlib.suppress(OSError):
                    entry.unlink()
        else:
            show_warning(message, *details, **named)

    warnings.filterwarnings("always", _UNREADABLE)
    warnings.showwarning = delete_or_show
