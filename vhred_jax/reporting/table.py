"""Evaluations side by side. Figures are ranked and tested only against those with the same fingerprint."""

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from vhred_jax.evaluation.figures import Difference, Evaluation, Figure, paired_difference

# A figure that has neither is a description, and nothing is marked as its best.
_LOWER_IS_BETTER = ("perplexity", "nats_per_token", "nats_per_word", "bits_per_character", "repetition", "commonest")
_HIGHER_IS_BETTER = ("bleu", "embedding", "recall", "distinct")
_NEVER_RANKED = ("reconstruction", "unknown_spelling")
_NOTED_FACTS = {"Caveat": "caveat", "BLEU": "bleu_signature", "Word vectors": "vectors", "Decoding": "decoding"}


class Cell(NamedTuple):
    figure: Figure | None
    is_best: bool = False
    group: str = ""  # where a row's figures do not all compare, those that do share a letter
    difference: Difference | None = None  # from the first column

    @property
    def value(self) -> str:
        return number_text(self.figure.value) if self.figure else "-"

    @property
    def interval(self) -> str:
        return interval_text(self.figure.interval) if self.figure else ""

    @property
    def test(self) -> str:
        if not self.difference or self.difference.p_value is None:
            return ""
        value, p_value = self.difference.value, self.difference.p_value
        return f"{'+' * (value >= 0)}{number_text(value)}, " + ("p < 0.001" if p_value < 1e-3 else f"p = {p_value:.3f}")

    @property
    def text(self) -> str:
        parts = (self.value, self.group and f"({self.group})", self.interval and f"[{self.interval}]", self.test)
        return " ".join(filter(None, parts))


class Row(NamedTuple):
    name: str
    cells: list[Cell]


@dataclasses.dataclass(frozen=True)
class Table:
    names: Sequence[str]
    evaluations: Sequence[Evaluation]

    @functools.cached_property
    def rows(self) -> list[Row]:
        measured = [each.measured for each in self.evaluations]
        names = dict.fromkeys(name for each in self.evaluations for name in each.figures)
        return [_row(name, found) for name in names if any(found := [each.get(name) for each in measured])]

    @property
    def notes(self) -> list[str]:
        notes = ["Intervals hold 95% of 1,000 bootstrap resamples of the dialogues."]
        if any(cell.test for row in self.rows for cell in row.cells):
            notes.append("After each come the difference from the first column and its paired bootstrap test.")
        if any(cell.group for row in self.rows for cell in row.cells):
            notes.append("In a row with letters, only figures with the same letter compare: data or tokens differ.")
        for label, fact in _NOTED_FACTS.items():
            if values := dict.fromkeys(each.facts[fact] for each in self.evaluations if fact in each.facts):
                notes.append(f"{label}: {'; '.join(values)}.")
        return notes

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints. A difference is null where two figures do not compare."""
        first = self.evaluations[0]
        columns = [
            {
                "name": name,
                **each.to_dict(),
                "differences": {key: found and found._asdict() for key, found in each.differences_from(first).items()},
            }
            for name, each in zip(self.names, self.evaluations, strict=True)
        ]
        return {"columns": columns}


def _row(name: str, figures: list[Figure | None]) -> Row:
    groups = collections.defaultdict(list)
    for figure in filter(None, figures):
        groups[figure.fingerprint].append(figure.value)

    def cell(column: int, figure: Figure) -> Cell:
        rivals, number = groups[figure.fingerprint], list(groups).index(figure.fingerprint)
        letter = chr(ord("a") + number % 26) * (1 + number // 26) * (len(groups) > 1)
        difference = paired_difference(figure, figures[0]) if column and figures[0] else None
        return Cell(figure, len(set(rivals)) > 1 and figure.value == _best(name, rivals), letter, difference)

    return Row(name, [cell(column, figure) if figure else Cell(None) for column, figure in enumerate(figures)])


def _best(name: str, values: list[float]) -> float | None:
    if name.startswith(_NEVER_RANKED):
        return None
    if any(part in name for part in _LOWER_IS_BETTER):
        return min(values)
    return max(values) if any(part in name for part in _HIGHER_IS_BETTER) else None


def number_text(value: float) -> str:
    """Four significant digits, and at most four decimals."""
    if isinstance(value, int) or not math.isfinite(value):
        return str(value)
    return f"{value:.3e}" if abs(value) >= 1e6 else f"{value:.{max(0, 4 - len(str(int(abs(value))).lstrip('0')))}f}"


def interval_text(interval: tuple[float, float] | None) -> str:
    return " to ".join(map(number_text, interval)) if interval else ""
