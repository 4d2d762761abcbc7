"""Finding the runs in a folder and saying how each stands, without JAX."""

import dataclasses
import os
import re
from pathlib import Path
from typing import Any, Literal

from vhred_jax.config import DEFAULT_EPOCHS, Config
from vhred_jax.errors import UserError
from vhred_jax.runs.folder import RunFolder
from vhred_jax.runs.logs import read_metrics
from vhred_jax.runs.record import RunRecord
from vhred_jax.runs.step_folders import steps_in

_BOUND = "validation_perplexity_bound"


@dataclasses.dataclass(frozen=True)
class RunSummary:
    name: str  # its path below the folder that was listed
    workdir: str
    state: Literal["running", "stopped", "finished", "damaged"]
    step: int = 0  # of a run that is not running, the last that was saved
    progress: float = 0.0  # the share of its planned length; below 1 if it finished early
    best_validation_perplexity_bound: float | None = None
    best_step: int | None = None
    differing_settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    problem: str = ""  # why it is damaged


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


def summarize_runs(folder: Path) -> list[RunSummary]:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give a --workdir that holds runs.")
    summaries, settings = {}, {}
    for path in find_runs(folder):
        run = RunFolder(path)
        name = path.resolve().name if path == folder else str(path.relative_to(folder))
        try:
            record = run.read_record()
            summaries[path], settings[path] = _summary(name, run, record), record.used_settings()
        except (ValueError, TypeError, KeyError, OSError) as error:
            problem = str(error) if isinstance(error, UserError | OSError) else f"{run.metrics} is damaged ({error!r})."
            summaries[path] = RunSummary(name, str(path), "damaged", problem=problem)
    for path, own in settings.items():
        # Only runs that use a setting count: an HRED has no latent size to differ in.
        summaries[path].differing_settings.update(
            {
                name: value
                for name, value in own.items()
                if any(each.get(name, value) != value for each in settings.values())
            }
        )
    return list(summaries.values())


def _summary(name: str, run: RunFolder, record: RunRecord) -> RunSummary:
    is_running, lines, saved = run.is_being_trained(), read_metrics(run), steps_in(run.checkpoints)
    if is_running:
        step = max([0, *saved, *(line["step"] for line in lines)])
    elif saved:
        step = max(saved)
        lines = [line for line in lines if line["step"] <= step]  # resuming does the later steps again
    else:
        raise UserError(f"{run.checkpoints} holds no checkpoint.")
    last = lines[-1] if lines else {}
    has_new_length = any(each.until_step >= step for each in record.earlier_lengths)
    has_ended = last.get("step") == step and "stop_reason" in last and not has_new_length
    best = min((line for line in lines if line.get(_BOUND)), key=lambda line: line[_BOUND], default=None)
    return RunSummary(
        name,
        str(run),
        "running" if is_running else "finished" if has_ended else "stopped",
        step,
        _progress(record.config, step, last),
        float(best[_BOUND]) if best else None,
        best["step"] if best else None,
    )


def _progress(config: Config, step: int, last_line: dict[str, Any]) -> float:
    if config.steps:
        return min(1.0, step / config.steps)
    epochs = last_line["epochs"] * (step / last_line["step"]) if last_line else 0.0
    return min(1.0, epochs / (config.epochs or DEFAULT_EPOCHS))


def _natural_order(name: str) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
