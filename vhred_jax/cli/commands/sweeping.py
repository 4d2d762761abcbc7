"""The commands on many runs: training them, and listing them."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import vhred_jax
from vhred_jax.cli.commands import measuring, training
from vhred_jax.cli.flags import Given, parse
from vhred_jax.cli.options import Command, data_setting, output_setting, run_setting
from vhred_jax.cli.printing import print_columns
from vhred_jax.config import Config, Decoding, NewParts, Scoring
from vhred_jax.errors import UserError
from vhred_jax.evaluation.catalog import checked_names
from vhred_jax.settings import Settings
from vhred_jax.strict_json import to_json

if TYPE_CHECKING:
    from vhred_jax.runs.listing import RunSummary

_TRAIN, _REPORT = training.COMMANDS["train"], measuring.COMMANDS["report"]
_REPORT_FILES = ("report.html", "report.csv", "report.tex", "report.md")
_REPEATABLE = ("variants", "grid", "train", "report")


@dataclasses.dataclass(frozen=True)
class SweepOptions(Settings):
    out: str = run_setting("", "The folder for the runs, each in NAME/SEED, and for the report. Required.")
    variants: str = run_setting("", "Flagfiles of `vhred train`, one for each variant. Bare arguments are the same.")
    grid: str = run_setting(
        "", 'Values to try in every combination, such as "learning_rate=0.01,0.003 model=hred,vhred".'
    )
    seeds: str = run_setting("1,2,3", "Each variant is trained once with each.")
    train: str = run_setting(
        "", "Flags for every `vhred train`, in quotes. They win over the variants', but a --flagfile here does not."
    )
    data: str = data_setting("", "The corpus, in place of any that the flagfiles name.")
    evaluate: bool = output_setting(True, "End with `vhred report` on the finished runs.")
    report: str = output_setting("", "Flags for that `vhred report`, in quotes.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.out:
            raise UserError("--out is required: name a folder for the runs.")


@dataclasses.dataclass(frozen=True)
class ListOptions(Settings):
    workdir: str = run_setting("runs", "A folder of runs, at any depth, or one run.")
    json: bool = output_setting(False, "Print a JSON array, with an object for each run, instead of a table.")


def sweep(given: Given) -> int:
    """Train flagfiles or a grid of values over several seeds, and report on them."""
    chosen = given.make(SweepOptions)
    out = Path(chosen.out).expanduser()
    variants, grid, seeds = _variants(chosen), _grid(chosen.grid), _values("seed", chosen.seeds)
    report_flags = _report_flags(chosen, out)
    finished, failed = vhred_jax.sweep(out, variants, grid, seeds)
    if finished and chosen.evaluate:
        workdirs = [f"--workdir={run}" for run in finished]  # not the whole folder, which holds the failed runs too
        named = [*(flags.get("parts", "") for flags in variants.values()), *grid.get("parts", ())]
        parts = ",".join(dict.fromkeys(name for names in named for name in names.split(",") if name))
        _REPORT.run(parse([f"--parts={parts}", *report_flags, *workdirs], _REPORT.flags))
        print((out / "report.md").read_text("utf-8"), end="")
    elif finished:
        _print_runs(vhred_jax.list_runs(out))
    if failed:
        raise UserError(f"These runs failed, and are left out: {', '.join(map(str, failed))}. Their errors are above.")
    return 0


def list_runs(given: Given) -> int:
    """Show each run's state, progress and best validation, and the settings in which the runs differ."""
    chosen = given.make(ListOptions)
    runs = vhred_jax.list_runs(chosen.workdir)
    if chosen.json:
        print(to_json([dataclasses.asdict(run) for run in runs]))
    elif runs:
        _print_runs(runs)
    else:
        print(f"There are no runs in {chosen.workdir}.")
    return 0


def gathered(arguments: Sequence[str]) -> list[str]:
    """A sweep's arguments as plain flags: bare ones become --variants, and a repeated --grid or the like adds up."""
    flags, repeated = [], dict.fromkeys(_REPEATABLE, "")
    remaining = iter(arguments)
    for argument in remaining:
        if not argument.startswith("-"):
            argument = f"--variants={shlex.quote(argument)}"
        name, has_value, value = argument.lstrip("-").partition("=")
        if not has_value and name in (*_REPEATABLE, "out", "seeds", "data", "flagfile"):
            value = next(remaining, "")
            argument = f"--{name}={value}"
        if name in repeated:
            repeated[name] += f" {value}"
        else:
            flags.append(argument)
    return flags + [f"--{name}={value.strip()}" for name, value in repeated.items() if value]


def _variants(chosen: SweepOptions) -> dict[str, dict[str, Any]]:
    shared = _words("train", chosen.train)
    if chosen.data:
        shared.insert(0, f"--data={chosen.data}")
    if {"seed", "workdir"} & parse(shared, _TRAIN.flags).typed:
        raise UserError("--train cannot hold --seed or --workdir: give the sweep --seeds and --out.")
    flagfiles: dict[str, list[str]] = {}
    for flagfile in _words("variants", chosen.variants):
        if (name := Path(flagfile).stem) in flagfiles:
            raise UserError(f"Two flagfiles are called {name}, so their runs would share a folder. Rename one.")
        flagfiles[name] = [f"--flagfile={flagfile}"]
    variants = {name: parse([*shared, *own], _TRAIN.flags).values for name, own in (flagfiles or {"": []}).items()}
    for flags in variants.values():
        flags.pop("workdir", None)
    return variants


def _grid(text: str) -> dict[str, list[Any]]:
    grid = {}
    for axis in _words("grid", text):
        name, _, values = axis.removeprefix("--").partition("=")
        if not values or name not in (*Config.declarations(), *NewParts.declarations(), "preset"):
            raise UserError(f"--grid needs settings of `vhred train` with values, like dropout=0,0.1, not {axis!r}.")
        if name in grid:
            raise UserError(f"--grid names {name} twice.")
        grid[name] = _values(name, values)
    return grid


def _values(name: str, text: str) -> list[Any]:
    return [parse([f"--{name}={value.strip()}"], _TRAIN.flags).values[name] for value in text.split(",")]


def _report_flags(chosen: SweepOptions, out: Path) -> list[str]:
    """Checked before any training."""
    flags = _words("report", chosen.report)
    given = parse(flags, _REPORT.flags)
    given.make(Scoring)
    given.make(Decoding)
    checked_names(given.make(measuring.MetricOptions).metrics)
    if {"out", "workdir"} & given.values.keys():
        raise UserError("--report cannot hold --out or --workdir: the sweep reports on its own runs, in its --out.")
    return [*flags, "--out=" + ",".join(str(out / name) for name in _REPORT_FILES)]


def _words(flag: str, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UserError(f"--{flag}={text} cannot be read: {error}.") from None


def _print_runs(runs: Sequence[RunSummary]) -> None:
    header = ["run", "state", "step", "done", "best perplexity bound", "at step", "settings that differ"]
    print_columns([header, *map(_row, runs)])


def _row(run: RunSummary) -> list[str]:
    if run.problem:
        return [run.name, run.state, "-", "-", "-", "-", run.problem]
    best = ["-", "-"] if run.best_step is None else [f"{run.best_validation_perplexity_bound:.2f}", str(run.best_step)]
    settings = " ".join(f"{name}={shlex.quote(str(value))}" for name, value in run.differing_settings.items())
    return [run.name, run.state, str(run.step), f"{int(100 * run.progress)}%", *best, settings]


COMMANDS = {"sweep": Command(sweep, (SweepOptions,)), "list": Command(list_runs, (ListOptions,))}
