"""Which runs are one model trained with different seeds, and what to call it."""

import collections
import dataclasses
import os
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path

from vhred_jax.errors import UserError
from vhred_jax.evaluation.estimates import Evaluation, fingerprint
from vhred_jax.reporting.opened_run import OpenedRun
from vhred_jax.reporting.table import Model
from vhred_jax.runs.folder import RunFolder, RunRecord
from vhred_jax.runs.logs import read_metrics

_MOST_WARM_STARTS = 10  # in a chain; a run that was moved can name itself


def run_names(runs: Sequence[OpenedRun]) -> list[str]:
    """Their paths, without the folders that all share."""
    paths = list(map(_path, runs))
    shared = os.path.commonpath([path.parent for path in paths])
    return [path_text(path.relative_to(shared)) for path in paths]


def path_text(path: str | Path) -> str:
    """A name that is not valid text could not be written to a file."""
    return os.fsencode(path).decode(errors="replace")


def group_by_seed(runs: Sequence[OpenedRun], evaluations: Sequence[Evaluation]) -> list[Model]:
    """In the order of their first runs. A run that has not finished stands alone, or it would spoil a mean."""
    unfinished = {place for place, run in enumerate(runs) if _is_unfinished(run)}

    def all_but_seed(place: int) -> str:
        run, measured = runs[place], evaluations[place].measured
        evaluated_on = {name: each.fingerprint for name, each in measured.items()}
        return fingerprint([_recipe(run.record), run.checkpoint, evaluations[place].facts["parameters"], evaluated_on])

    def has_distinct_seeds(places: list[int]) -> bool:
        return len({runs[place].config.seed for place in places}) == len(places)

    # A seed that comes twice is a copy, or was trained again after an edit to the code. Folders then tell runs apart.
    groups = [[place] for place in unfinished]
    for alike in _split((place for place in range(len(runs)) if place not in unfinished), all_but_seed):
        if has_distinct_seeds(alike):
            groups.append(alike)
            continue
        for together in _split(alike, lambda place: _without_seed(str(_path(runs[place])), runs[place].config.seed)):
            groups += [together] if has_distinct_seeds(together) else [[place] for place in together]
    groups.sort()

    names = run_names(runs)
    short = [_short_name([runs[place] for place in group], [names[place] for place in group]) for group in groups]
    for number, group in enumerate(groups):
        if group[0] in unfinished:
            short[number] = f"{names[group[0]]} (unfinished)"
    return [
        Model(name if name and short.count(name) == 1 else " + ".join(names[place] for place in group), group)
        for name, group in zip(short, groups, strict=True)
    ]


def _is_unfinished(run: OpenedRun) -> bool:
    """An export has no log, and counts as finished."""
    lines = read_metrics(run.folder)
    return bool(lines) and "stop_reason" not in lines[-1]


def _recipe(record: RunRecord, depth: int = 0) -> list[object]:
    """All that defines a run but its seed. Warm starts are alike if the runs that they started from are."""
    config = record.config
    settings = {name: getattr(config, name) for name, each in config.declarations().items() if each.defines_run}
    del settings["seed"]
    if config.init_from and depth < _MOST_WARM_STARTS:
        try:
            settings["init_from"] = _recipe(RunFolder(config.init_from).read_record(), depth + 1)
        except (UserError, OSError):  # it is gone, so its name must do
            settings["init_from"] = _without_seed(config.init_from, config.seed)
    lengths = [(each.steps, each.epochs) for each in record.earlier_lengths]  # a run made longer has another schedule
    return [settings, record.data_sha256, lengths, dataclasses.asdict(record.parts)]


def _short_name(runs: list[OpenedRun], names: list[str]) -> str:
    """`hred` for `hred/1` and `hred/2`, or for `hred-seed1` and `hred-seed2`. Empty if they share no name."""
    if len(runs) == 1:
        folder, _, last = names[0].rpartition("/")
        return folder if folder and not _without_seed(last, runs[0].config.seed) else names[0]
    stems = {_without_seed(name, run.config.seed) for name, run in zip(names, runs, strict=True)}
    if stems == {""}:
        return path_text(_path(runs[0]).parent.name)
    return stems.pop() if len(stems) == 1 else ""


def _without_seed(name: str, seed: int) -> str:
    """Drops the last mention of the seed, such as `/2`, `_s2` or `,seed=2`."""
    mentions = list(re.finditer(rf"(?:(?:^|[-_,/ ])(?:seed[-_= ]?|s)?|seed[-_= ]?)0*{seed}(?![.]?\d)", name))
    if not mentions:
        return name
    return (name[: mentions[-1].start()] + name[mentions[-1].end() :]).removesuffix(".zip").strip("-_,/ ")


def _split(places: Iterable[int], key: Callable[[int], Hashable]) -> list[list[int]]:
    groups = collections.defaultdict(list)
    for place in places:
        groups[key(place)].append(place)
    return list(groups.values())


def _path(run: OpenedRun) -> Path:
    return Path(os.path.normpath(run.folder.path.absolute()))
