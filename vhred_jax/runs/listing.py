"""Finding the runs in a folder, without JAX."""

import os
import re
from pathlib import Path

from vhred_jax.runs.folder import RunFolder


def find_runs(folder: Path) -> list[Path]:
    """The run folders at or below a folder, by name, with seed 2 before seed 10.

    Links are followed, and a run counts once. Hidden folders and the insides of runs are not searched.
    """
    runs, visited = [], set()
    for parent, children, _ in os.walk(folder.expanduser(), followlinks=True):
        path = Path(parent)
        children[:] = sorted((name for name in children if not name.startswith(".")), key=_natural_order)
        if path.resolve() in visited:
            children.clear()
        elif RunFolder(path).holds_run():
            runs.append(path)
            children.clear()
        visited.add(path.resolve())
    return runs


def _natural_order(name: str) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
