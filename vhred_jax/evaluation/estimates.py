"""Estimates of metrics, with bootstrap intervals over dialogues, fingerprints, and the paired test."""

import dataclasses
import functools
import hashlib
import json
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

RESAMPLES, CONFIDENCE = 1000, 0.95
_WEIGHTS_AT_ONCE = 2**22


class Statistic(NamedTuple):
    """A metric as a function of totals over dialogues, which is what makes resampling cheap."""

    by_dialogue: np.ndarray  # [dialogues, columns]
    of_totals: Callable[..., np.ndarray]  # takes an array [resamples] for each column
    depends_on: Mapping[str, Any]  # everything but the system under test


@dataclasses.dataclass(frozen=True)
class Aggregator:
    """Makes statistics from values with an entry per item: a reply, say."""

    owners: np.ndarray  # [items] the dialogue of each
    dialogues: int
    depends_on: Mapping[str, Any]

    def given(self, **more: Any) -> "Aggregator":
        return dataclasses.replace(self, depends_on={**self.depends_on, **more})

    def chosen(self, items: np.ndarray) -> "Aggregator":
        return dataclasses.replace(self, owners=self.owners[items])

    def of(self, function: Callable[..., np.ndarray], *columns: Any) -> Statistic:
        totals = [np.bincount(self.owners, np.broadcast_to(each, len(self.owners)), self.dialogues) for each in columns]
        return Statistic(np.stack(totals, axis=1).astype(float), function, self.depends_on)

    def mean(self, values: Any, per: Any = 1.0) -> Statistic:
        """The total of `values` over the total of `per`."""
        return self.of(np.divide, values, per)

    def median(self, values: np.ndarray) -> Statistic:
        """The lower one, of values with few levels: the totals are how many items have each."""
        levels = np.r_[np.unique(values), np.nan]

        def of_counts(*counts: np.ndarray) -> np.ndarray:
            so_far = np.cumsum(counts, axis=0)
            return levels[np.where(so_far[-1] > 0, np.argmax(2 * so_far >= so_far[-1], axis=0), -1)]

        return self.of(of_counts, *(values == level for level in levels))


class Estimate(NamedTuple):
    value: float  # NaN where there is nothing to measure
    resampled: np.ndarray  # [RESAMPLES] the same draws of dialogues for every metric on as many dialogues
    fingerprint: str  # estimates compare only where these are equal

    @property
    def interval(self) -> tuple[float, float] | None:
        """The percentile interval. One dialogue gives none."""
        usable = self.resampled[~np.isnan(self.resampled)]
        if not len(usable):
            return None
        low, high = np.quantile(usable, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], method="nearest").tolist()
        return low, high


class Difference(NamedTuple):
    value: float
    interval: tuple[float, float] | None
    p_value: float | None


def estimate(statistics: Mapping[str, Statistic]) -> dict[str, Estimate]:
    """All must be over the same dialogues."""
    table = np.concatenate([each.by_dialogue for each in statistics.values()], axis=1)
    count, generator = len(table), np.random.default_rng(0)
    rows, at_once = [table.sum(axis=0, keepdims=True)], max(1, _WEIGHTS_AT_ONCE // count)
    with np.errstate(all="ignore"):
        for start in range(0, RESAMPLES if count > 1 else 0, at_once):
            draws = generator.integers(count, size=(min(at_once, RESAMPLES - start), count))
            rows.append(np.stack([np.bincount(each, minlength=count) for each in draws]) @ table)
        widths = [each.by_dialogue.shape[1] for each in statistics.values()]
        totals = np.split(np.concatenate(rows).T, np.cumsum(widths)[:-1])
        values = [each.of_totals(*columns) for each, columns in zip(statistics.values(), totals, strict=True)]
    return {
        name: Estimate(each[0].item(), each[1:], fingerprint([name, statistic.depends_on])[:12])
        for (name, statistic), each in zip(statistics.items(), values, strict=True)
    }


def paired_difference(ours: Estimate, baseline: Estimate) -> Difference | None:
    """`ours` less `baseline`, with the two-sided p-value of the paired bootstrap. None if they do not compare."""
    if ours.fingerprint != baseline.fingerprint or not math.isfinite(value := ours.value - baseline.value):
        return None
    difference = Estimate(value, ours.resampled - baseline.resampled, ours.fingerprint)
    usable = difference.resampled[np.isfinite(difference.resampled)]
    # Shifted to zero, the resampled differences show what chance alone would give.
    p_value = (1 + np.count_nonzero(np.abs(usable - value) >= abs(value))) / (1 + len(usable))
    return Difference(value, difference.interval, float(p_value) if len(usable) else None)


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """What was measured (`facts`), and the results. `evaluation["perplexity"]` gives a value of either."""

    facts: dict[str, Any]
    metrics: dict[str, Estimate]

    def __getitem__(self, name: str) -> Any:
        if name in self.facts:
            return self.facts[name]
        return None if math.isnan(value := self.metrics[name].value) else value

    @property
    def figures(self) -> dict[str, Estimate]:
        """Another name for `metrics`."""
        return self.metrics

    @functools.cached_property
    def measured(self) -> dict[str, Estimate]:
        return {name: each for name, each in self.metrics.items() if not math.isnan(each.value)}

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {name: self[name] for name in (*self.facts, *self.metrics)} | {
            "intervals": {name: each.interval for name, each in self.measured.items()},
            "fingerprints": {name: each.fingerprint for name, each in self.measured.items()},
        }

    def differences_from(self, baseline: "Evaluation") -> dict[str, Difference | None]:
        """For each metric that both have. None where the two do not compare."""
        shared = (name for name in self.measured if name in baseline.measured)
        return {name: paired_difference(self.metrics[name], baseline.metrics[name]) for name in shared}
