"""Planning the runs of a sweep, and training each in a process of its own, so that a crash spares the others."""

import contextlib
import itertools
import logging
import os
import subprocess
import sys
import tempfile
import time
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vhred_jax.config import Cluster, Config, NewParts, Reading
from vhred_jax.corpus.prepared import prepare
from vhred_jax.errors import Interrupted, UserError
from vhred_jax.parts.files import load_parts
from vhred_jax.presets import make_config, overridden
from vhred_jax.runs.folder import RunFolder
from vhred_jax.training.signals import deferred_signals

log = logging.getLogger(__name__)

Flags = Mapping[str, Any]  # of `vhred train`, by name
Grid = Mapping[str, Sequence[Any]]  # the values to try for each setting

MOST_RUNS = 10_000
_POLL_SECONDS = 0.1


class PlannedRun(NamedTuple):
    workdir: Path
    flags: Flags


class SweepResult(NamedTuple):
    """Run folders, in the order of their training."""

    finished: list[Path]
    failed: list[Path]


def plan_runs(out: Path, variants: Mapping[str, Flags], grid: Grid, seeds: Sequence[int]) -> list[PlannedRun]:
    """Each variant, at each point of the grid, with each seed. A variant may be nameless if it is the only one."""
    _check_axes(variants, grid, seeds)
    points: dict[str, Flags] = {}
    for variant, flags in variants.items():
        with _naming(variant):
            points |= _grid_points(variant, flags, grid)
    for name in grid:
        if all(choices := [_config(flags).why_unused(name) for flags in points.values()]):
            raise UserError(f"--{name} has no meaning with {choices[0]}, so a grid over it would change nothing.")
    return [
        PlannedRun(out / name / str(seed), {**flags, "seed": seed})
        for name, flags in points.items()
        for seed in dict.fromkeys(seeds)
    ]


def check_inputs(runs: Sequence[PlannedRun]) -> None:
    """Find now what would stop a run hours later. Each corpus is read into the cache, where training finds it."""
    corpora: set[tuple[str, Reading]] = set()
    earlier: set[Path] = set()
    for run in runs:
        with _naming(run.workdir.parent.name):
            config = _config(run.flags)
            load_parts(run.flags.get("parts"), run.flags.get("part_settings", ""))
            reading = Reading(**{name: getattr(config, name) for name in Reading.declarations()})
            if (config.data, reading) not in corpora:
                prepare(config.data, config).require_replies("train")
                corpora.add((config.data, reading))
            if not RunFolder(run.workdir).holds_run():  # once begun, it needs neither file
                for name in ("vectors", "init_from"):
                    path = Path(getattr(config, name)).expanduser()
                    if getattr(config, name) and not path.exists() and path.resolve() not in earlier:
                        raise UserError(f"--{name}={path} does not exist.")
        earlier.add(run.workdir.resolve())


def train_runs(runs: Sequence[PlannedRun]) -> SweepResult:
    result = SweepResult([], [])
    for number, run in enumerate(runs, 1):
        log.info("Run %d of %d: %s", number, len(runs), run.workdir)
        if status := _train_in_new_process(run):
            log.warning("%s failed with status %d. The sweep goes on without it.", run.workdir, status)
            result.failed.append(run.workdir)
        else:
            result.finished.append(run.workdir)
    return result


def _check_axes(variants: Mapping[str, Flags], grid: Grid, seeds: Sequence[int]) -> None:
    for name in variants:
        if name.startswith(".") or os.sep in name or (not name and len(variants) > 1):
            raise UserError(f"{name!r} cannot name the folder of a variant: choose a plain name.")
    if "seed" in grid:
        raise UserError("The grid cannot vary the seed: give --seeds.")
    count = len(variants)
    for name, values in {**grid, "seeds": seeds}.items():
        if isinstance(values, str) or not len(values):
            raise UserError(f"Give a list of one or more values for {name}.")
        count *= len(values)
    if count > MOST_RUNS:
        raise UserError(f"This sweep has {count:,} runs, and the limit is {MOST_RUNS:,}.")
    for seed in seeds:
        Config(seed=seed)


def _grid_points(variant: str, flags: Flags, grid: Grid) -> dict[str, Flags]:
    """By name. Settings that a point does not use are left out, so an HRED is not trained for each latent size."""
    points: dict[str, Flags] = {}
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        config = _config(overridden(dict(flags), point))
        point = {name: value for name, value in point.items() if not config.why_unused(name)}
        parts = [variant, *(f"{name}={urllib.parse.quote(str(value), safe='')}" for name, value in point.items())]
        points["+".join(filter(None, parts)) or "base"] = overridden(dict(flags), point)
    return points


def _config(flags: Flags) -> Config:
    """Checks every flag."""
    settings = dict(flags)
    for kind in (Cluster, NewParts):
        kind(**{name: settings.pop(name) for name in kind.declarations() if name in flags})
    return make_config(settings.pop("preset", "default"), **settings)


@contextlib.contextmanager
def _naming(variant: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{variant}: {error}" if variant else str(error)) from None


def _train_in_new_process(run: PlannedRun) -> int:
    """The exit status of `vhred train`, which resumes a stopped run and only checks a finished one."""
    # Variants share settings that some do not use, and `vhred train` accepts those only from a flagfile.
    config = _config(run.flags)
    unused = [name for name in run.flags if name in Config.declarations() and config.why_unused(name)]
    used = [name for name in run.flags if name not in unused]

    def flags(names: Iterable[str]) -> list[str]:
        return [f"--{name}={run.flags[name]}" for name in names]

    with tempfile.TemporaryDirectory() as scratch:
        flagfile = Path(scratch, "unused.flags")
        flagfile.write_text("\n".join(flags(unused)), "utf-8")
        return _run_vhred(["train", f"--workdir={run.workdir}", f"--flagfile={flagfile}", *flags(used)])


def _run_vhred(arguments: Sequence[str]) -> int:
    command = [sys.executable, "-P", "-m", "vhred_jax", *arguments]
    same_imports = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with deferred_signals() as received_signal, subprocess.Popen(command, env=same_imports) as process:
        while process.poll() is None and not received_signal():
            time.sleep(_POLL_SECONDS)
        if not received_signal():
            return process.returncode
        # A terminal has told that process too, but `kill` has not. A second SIGINT would end it before it has saved.
        try:
            process.wait(1)
        except subprocess.TimeoutExpired:
            process.terminate()
    raise Interrupted("The sweep has stopped. Run the same command to go on.", received_signal())
