"""Models side by side: a row for each, averaged over its seeds, and a column for each metric.

Values are ranked and tested only against those with the same fingerprint.
"""

import functools
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vhred_jax.evaluation import catalog
from vhred_jax.evaluation.estimates import Difference, Estimate, Evaluation
from vhred_jax.evaluation.significance import difference_of_means
from vhred_jax.reporting.numbers import decimals_for, interval_text, number_text, p_value_text

_NOTED_FACTS = {"Caveat": "caveat", "BLEU": "bleu_signature", "Word vectors": "vectors", "Decoding": "decoding"}
# Where the models' perplexities do not compare, the first of these that does is shown too.
_FALLBACKS = ("nats_per_word", "whole_dialogue_perplexity_bound")


class Model(NamedTuple):
    """Runs that differ only by their seed."""

    name: str
    runs: list[int]  # their places in the table's `names` and `evaluations`


class Cell(NamedTuple):
    estimates: list[Estimate]  # one for each seed
    difference: Difference | None  # from the first model
    is_best: bool = False
    letter: str = ""  # where a column's values do not all compare, those that do share one
    decimals: int = 0

    @property
    def mean(self) -> float:
        return statistics.fmean(each.value for each in self.estimates)

    @property
    def standard_deviation(self) -> float | None:
        with np.errstate(all="ignore"):  # a run that diverged has an infinite perplexity
            return float(np.std([each.value for each in self.estimates], ddof=1)) if len(self.estimates) > 1 else None

    @property
    def fingerprint(self) -> str:
        return self.estimates[0].fingerprint

    @property
    def mean_text(self) -> str:
        return number_text(self.mean, self.decimals)

    @property
    def deviation_text(self) -> str:
        """Empty for one seed, and for seeds that agree exactly."""
        return number_text(self.standard_deviation, self.decimals) if self.standard_deviation else ""

    @property
    def interval_text(self) -> str:
        """Of a single run, over the choice of test dialogues."""
        interval = self.estimates[0].interval if len(self.estimates) == 1 else None
        return interval_text(interval, self.decimals) if interval and interval[0] != interval[1] else ""

    @property
    def test_text(self) -> str:
        """Empty also where both sides are constant, like the KL of two models without a latent."""
        if not self.difference or self.difference.p_value is None or self.difference.interval == (0, 0):
            return ""
        return f"{number_text(self.difference.value, self.decimals, '+')}, {p_value_text(self.difference.p_value)}"


class Column(NamedTuple):
    name: str
    cells: list[Cell | None]  # for each model; None where the metric has nothing to measure

    @property
    def metric(self) -> catalog.Metric:
        return catalog.describe(self.name)

    @property
    def all_compare(self) -> bool:
        return all(cell and not cell.letter for cell in self.cells)


class Table:
    """`names` and `evaluations` have an entry for each run. Without `models`, each run is a model of its own."""

    def __init__(self, names: Sequence[str], evaluations: Sequence[Evaluation], models: Sequence[Model] = ()) -> None:
        self.names, self.evaluations = names, evaluations
        self.models = models or [Model(name, [place]) for place, name in enumerate(names)]

    @property
    def has_seeds(self) -> bool:
        return any(len(model.runs) > 1 for model in self.models)

    @functools.cached_property
    def measured(self) -> dict[str, Column]:
        """A column for each metric that any run has."""
        names = dict.fromkeys(name for each in self.evaluations for name in each.measured)
        return {name: self._column(name) for group in catalog.grouped(list(names)).values() for name in group}

    def columns(self, metrics: Sequence[str], default: Sequence[str]) -> list[Column]:
        """Those of `metrics`. If it is empty, those of `default` that were measured."""
        if catalog.ALL in metrics:
            return list(self.measured.values())
        if metrics:
            return [self.measured.get(name) or self._column(name) for name in metrics]
        names = [name for name in default if name in self.measured]
        if "perplexity" in names and not self.measured["perplexity"].all_compare:
            usable = [name for name in _FALLBACKS if name in self.measured and self.measured[name].all_compare]
            if usable and usable[0] not in names:
                names.insert(names.index("perplexity") + 1, usable[0])
        return [self.measured[name] for name in names]

    def notes(self, columns: Sequence[Column]) -> list[str]:
        """What a reader of these columns needs to know."""
        cells = [cell for column in columns for cell in column.cells if cell]
        notes = []
        if self.has_seeds:
            notes.append("Values are means over seeds, ± their standard deviation.")
        if any(cell.test_text for cell in cells):
            notes += self._notes_on_tests()
        if any(cell.letter for cell in cells):
            notes.append(
                "Only values with the same letter compare: "
                "the others differ in data, tokeniser, estimator or whether they are told speakers or background."
            )
        for label, fact in _NOTED_FACTS.items():
            if values := dict.fromkeys(each.facts[fact] for each in self.evaluations if fact in each.facts):
                notes.append(f"{label}: {'; '.join(values)}.")
        return notes

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints: an entry for each run, and one for each model."""
        model_of = {run: number for number, model in enumerate(self.models) for run in model.runs}
        return {
            "columns": [self._run_entry(run, model_of[run]) for run in range(len(self.names))],
            "models": [self._model_entry(number) for number in range(len(self.models))],
            "notes": self.notes(list(self.measured.values())),
        }

    def _cells_of(self, model: int) -> dict[str, Cell]:
        return {name: cell for name, column in self.measured.items() if (cell := column.cells[model])}

    def _run_entry(self, run: int, model: int) -> dict[str, Any]:
        """Its difference from the first run. Where there are seeds, one pair of runs is not what is tested."""
        differences = self.evaluations[run].differences_from(self.evaluations[0])
        if len(self.models[model].runs) > 1 or len(self.models[0].runs) > 1:
            differences = {name: each and Difference(each.value, None, None) for name, each in differences.items()}
        return {
            "name": self.names[run],
            **self.evaluations[run].to_dict(),
            "differences": {name: each and each._asdict() for name, each in differences.items()},
        }

    def _model_entry(self, model: int) -> dict[str, Any]:
        cells = self._cells_of(model)
        return {
            "name": self.models[model].name,
            "runs": [self.names[run] for run in self.models[model].runs],
            "means": {name: cell.mean for name, cell in cells.items()},
            "standard_deviations": {name: cell.standard_deviation for name, cell in cells.items()},
            "differences": {name: cell.difference and cell.difference._asdict() for name, cell in cells.items()},
        }

    def _notes_on_tests(self) -> list[str]:
        baseline, *others = self.models
        alone = [model.name for model in others if len(model.runs) == 1]
        notes = []
        if self.has_seeds:
            notes.append(f"Differences from {baseline.name} have a t-test that counts both seeds and test dialogues.")
            if any((len(model.runs) == 1) != (len(baseline.runs) == 1) for model in others):
                notes.append("A model with one seed is taken to vary as much as the one that it is tested against.")
        if alone and len(baseline.runs) == 1:
            notes.append(
                f"With one seed each, the test against {baseline.name} is a paired bootstrap over dialogues. It cannot "
                "show that a method is better, since two seeds of one model often pass it too. Train several seeds."
            )
        return notes

    def _column(self, name: str) -> Column:
        by_model = [
            [each for run in model.runs if (each := self.evaluations[run].measured.get(name))] for model in self.models
        ]
        baseline, cells = by_model[0], {}
        for number, estimates in enumerate(by_model):
            if estimates:
                cells[number] = Cell(
                    estimates, difference_of_means(estimates, baseline) if number and baseline else None
                )

        rivals: dict[str, list[float]] = {}  # the means, by fingerprint
        for cell in cells.values():
            rivals.setdefault(cell.fingerprint, []).append(cell.mean)
        letters = {each: _letter(number) if len(rivals) > 1 else "" for number, each in enumerate(rivals)}
        gaps = [cell.standard_deviation or (cell.difference.value if cell.difference else 0) for cell in cells.values()]
        decimals = decimals_for([cell.mean for cell in cells.values()], gaps)
        for number, cell in cells.items():
            is_best = cell.mean == _best(catalog.describe(name), rivals[cell.fingerprint])
            cells[number] = cell._replace(is_best=is_best, letter=letters[cell.fingerprint], decimals=decimals)
        return Column(name, [cells.get(number) for number in range(len(self.models))])


def _best(metric: catalog.Metric, values: list[float]) -> float | None:
    if metric.better is None or len(set(values)) == 1:
        return None
    return min(values) if metric.better == "lower" else max(values)


def _letter(number: int) -> str:
    """a to z, then aa to zz."""
    return chr(ord("a") + number % 26) * (1 + number // 26)
