"""Training many runs, and seeing how they stand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vhred_jax.errors import UserError
from vhred_jax.presets import overridden

if TYPE_CHECKING:
    from vhred_jax.api.run import PathLike
    from vhred_jax.runs.listing import RunSummary
    from vhred_jax.training.sweep import SweepResult


def sweep(
    out: PathLike,
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    seeds: Sequence[int] = (1, 2, 3),
    **shared: Any,
) -> SweepResult:
    """Train each variant, at each point of the grid, with each seed, in `out/NAME/SEED`. Call it again to resume.

    `shared` are settings as for `train`. A variant's own settings win over them, and the grid's over both.
    """
    from vhred_jax.training.sweep import check_inputs, plan_runs, train_runs

    folder = Path(out).expanduser()
    if folder.exists() and not folder.is_dir():
        raise UserError(f"--out={folder} is a file, not a folder.")
    flags = {
        variant: {name: _plain(value) for name, value in overridden(shared, dict(own)).items()}
        for variant, own in (variants or {"": {}}).items()
    }
    values = {name: each if isinstance(each, str) else list(map(_plain, each)) for name, each in (grid or {}).items()}
    runs = plan_runs(folder, flags, values, seeds)
    check_inputs(runs)
    return train_runs(runs)


def list_runs(folder: PathLike) -> list[RunSummary]:
    """The state, progress and best validation of each run at or below a folder. It reads no weights."""
    from vhred_jax.runs.listing import summarize_runs

    return summarize_runs(Path(folder).expanduser())


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value
