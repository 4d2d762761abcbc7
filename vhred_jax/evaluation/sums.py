"""Totals of the scores of turns, as validation needs them."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from vhred_jax.evaluation.likelihood import TurnScores

ACTIVE_VARIANCE = 0.01


@dataclasses.dataclass(frozen=True)
class Sums:
    """Totals over some turns, which add up over blocks and hosts. Costs are in nats."""

    turns: int = 0
    tokens: int = 0
    reconstruction: float = 0.0
    kl: float = 0.0
    shift: Any = 0.0  # [latent]
    shift_squared: Any = 0.0  # [latent]
    label_kl: float = 0.0  # which `kl` leaves out

    @classmethod
    def of_replies(cls, blocks: Iterable[TurnScores], first_turns_too: bool = False) -> "Sums":
        total = cls()
        for scores in blocks:
            scores = scores.chosen(scores.is_reply | first_turns_too)
            costs, shift = (float(scores.reconstruction.sum()), float(scores.latent_kl.sum())), scores.mean_shift
            moments = shift.sum(0), (shift**2).sum(0)
            total += cls(len(shift), int(scores.tokens.sum()), *costs, *moments, float(scores.label_kl.sum()))
        return total

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    @property
    def bound_nats_per_token(self) -> float:
        return (self.reconstruction + self.kl + self.label_kl) / self.tokens

    @property
    def active_units(self) -> int:
        return int(active_units(self.turns, self.shift, self.shift_squared))


def active_units(count: Any, total: np.ndarray, total_squared: np.ndarray) -> np.ndarray:
    """The dimensions, along the last axis, that vary across `count` turns with these totals."""
    return np.sum(total_squared / count - (total / count) ** 2 > ACTIVE_VARIANCE, axis=-1)


def perplexity(nats_per_token: float) -> float:
    try:
        return math.exp(nats_per_token)
    except OverflowError:
        return math.inf
