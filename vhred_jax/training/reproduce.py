"""Rerunning a stored run, and comparing it with what was recorded."""

import dataclasses
import logging
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from vhred_jax.corpus.prepared import Prepared
from vhred_jax.errors import UserError
from vhred_jax.parts.slots import Parts
from vhred_jax.runs.checkpoints import digest
from vhred_jax.runs.export import open_run
from vhred_jax.runs.folder import TOKENIZER, RunFolder
from vhred_jax.runs.logs import read_metrics, read_trace
from vhred_jax.runs.record import IF_READ_DIFFERENTLY, RunRecord
from vhred_jax.runs.trained import load_trained
from vhred_jax.training.train import train

log = logging.getLogger(__name__)

# A line's other metrics depend on the clock or the devices.
_REPEATABLE = ("loss", "gradient_norm", "tokens", "validation_nats_per_token_bound")


class Difference(NamedTuple):
    step: int
    metric: str
    stored: Any
    rerun: Any


class Reproduction(NamedTuple):
    steps: int
    first_difference: Difference | None
    changes: list[str]  # in data, versions or hardware since the run began


def reproduce(
    workdir: str | Path, data: Prepared, parts: Parts, steps: int = 0, tolerance: float = 0.0
) -> Reproduction:
    """Rerun the first `steps` steps, or all that were recorded, in a temporary folder. `workdir` is only read."""
    folder = open_run(workdir)
    record, trace = folder.read_record(), read_trace(folder)
    if not trace:
        raise UserError(f"{folder} has recorded no steps to compare with.")
    if record.is_from_another_release and record.changed_data(data.fingerprints(record.config.has_speakers)):
        log.warning("The data is not what %s began with. %s", folder, IF_READ_DIFFERENTLY)
    steps = min(steps or trace[-1]["step"], trace[-1]["step"])
    config = dataclasses.replace(record.config, checkpoint_every=steps)
    with tempfile.TemporaryDirectory() as scratch:
        rerun = RunFolder(scratch)
        reached = train(config, data, scratch, pause_at=steps, parts=parts, earlier_lengths=record.earlier_lengths).step
        differences = [
            *_differences(trace, read_trace(rerun), tolerance),
            *_metric_differences(read_metrics(folder), read_metrics(rerun), tolerance),
        ]
        if reached < steps:
            differences.append(Difference(reached, "the last step", steps, reached))
        if not tolerance and (stored := load_trained(workdir, "latest", parts)).step == reached:
            hashes = digest(stored.params), digest(load_trained(scratch, "latest", parts).params)
            if hashes[0] != hashes[1]:
                differences.append(Difference(reached, "parameters_sha256", *hashes))
        changes = _changes(record, rerun.read_record())
    return Reproduction(steps, min(differences, key=lambda each: each.step, default=None), changes)


def _metric_differences(
    stored: list[dict[str, Any]], rerun: list[dict[str, Any]], tolerance: float
) -> Iterator[Difference]:
    """A line's loss is a mean since the line before, so lines compare only until a resume changed --log_every."""
    alike = next(
        (n for n, (old, new) in enumerate(zip(stored, rerun, strict=False)) if old["step"] != new["step"]), None
    )
    return _differences(stored[:alike], rerun, tolerance)


def _differences(stored: list[dict[str, Any]], rerun: list[dict[str, Any]], tolerance: float) -> Iterator[Difference]:
    by_step = {line["step"]: line for line in rerun}
    for line in stored:
        if other := by_step.get(line["step"]):
            for name in _REPEATABLE:
                if not _agree(line.get(name), other.get(name), tolerance):
                    yield Difference(line["step"], name, line.get(name), other.get(name))


def _agree(stored: float | None, rerun: float | None, tolerance: float) -> bool:
    if stored is None or rerun is None:
        return stored is rerun
    return math.isclose(stored, rerun, rel_tol=tolerance) or (math.isnan(stored) and math.isnan(rerun))


def _changes(stored: RunRecord, rerun: RunRecord) -> list[str]:
    changes = stored.changed_data(rerun.data_sha256)
    if stored.files_sha256[TOKENIZER] != rerun.files_sha256[TOKENIZER]:
        changes.append("the fitted tokeniser differs")
    if stored.initial_parameters_sha256 != rerun.initial_parameters_sha256:
        changes.append("the initial weights differ")
    for group, then in stored.environment.items():
        now = rerun.environment[group]
        changes += [
            f"{name} was {value} and is now {now.get(name)}" for name, value in then.items() if value != now.get(name)
        ]
    return changes
