"""From the scores of turns to figures for a corpus."""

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
    weighted: float = 0.0
    latent_gain: float = 0.0
    shift: Any = 0.0  # [latent]
    shift_squared: Any = 0.0  # [latent]

    @classmethod
    def of(cls, scores: TurnScores, chosen: np.ndarray) -> "Sums":
        costs = (scores.reconstruction, scores.kl, scores.weighted, scores.latent_gain)
        reconstruction, kl, weighted, gain = (float(cost[chosen].sum()) for cost in costs)
        shift, tokens = scores.mean_shift[chosen], int(scores.tokens[chosen].sum())
        return cls(len(shift), tokens, reconstruction, kl, weighted, gain, shift.sum(0), (shift**2).sum(0))

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    @property
    def bound_nats_per_token(self) -> float:
        return (self.reconstruction + self.kl) / self.tokens

    @property
    def active_units(self) -> int:
        """Dimensions in which the reply moves the posterior's mean away from the prior's."""
        variance = self.shift_squared / self.turns - (self.shift / self.turns) ** 2
        return int(np.sum(variance > ACTIVE_VARIANCE))


def sum_scores(blocks: Iterable[TurnScores]) -> tuple[Sums, Sums]:
    """The sums over replies, and over first turns."""
    replies, first_turns = Sums(), Sums()
    for scores in blocks:
        replies += Sums.of(scores, scores.is_reply)
        first_turns += Sums.of(scores, ~scores.is_reply)
    return replies, first_turns


def perplexity(nats_per_token: float) -> float:
    try:
        return math.exp(nats_per_token)
    except OverflowError:
        return math.inf
