"""From the scores of turns to the statistics of likelihood and of the latent. docs/evaluation.md defines each."""

import math
from typing import Any

import jax
import numpy as np

from vhred_jax.evaluation.estimates import Aggregator, Statistic
from vhred_jax.evaluation.likelihood import TurnScores
from vhred_jax.evaluation.sums import active_units
from vhred_jax.kernels.rows import rows_of
from vhred_jax.model.families.distribution import Distribution

MOST_MIXED = 4096  # replies whose posteriors form one aggregate; the mutual information saturates at its logarithm
RECALL_RANKS = (1, 2, 5)
_TIE = 1e-5  # nats per token: rounding, between copies of one text


def likelihood_statistics(aggregator: Aggregator, scores: TurnScores, prefix: str = "") -> dict[str, Statistic]:
    costs = {"": scores.weighted, "_bound": scores.reconstruction + scores.kl}
    return {
        f"{prefix}{name}{suffix}": aggregator.of(function, nats, scores.tokens)
        for name, function in (("perplexity", _exp_of_ratio), ("nats_per_token", np.divide))
        for suffix, nats in costs.items()
    }


def latent_statistics(aggregator: Aggregator, scores: TurnScores, seed: int) -> dict[str, Statistic]:
    def count_active(turns: np.ndarray, *totals: np.ndarray) -> np.ndarray:
        return active_units(turns[:, None], *np.reshape(totals, (2, -1, len(turns))).transpose(0, 2, 1))

    def active(means: np.ndarray) -> Statistic:
        means = np.pad(means.astype(float), ((0, 0), (0, 1)))  # so that a model without a latent has a column too
        return aggregator.of(count_active, 1.0, *means.T, *means.T**2)

    return {
        "kl_nats_per_reply": aggregator.mean(scores.latent_kl),
        "latent_gain_nats_per_reply": aggregator.mean(scores.latent_gain),
        "active_units": active(scores.mean_shift),
        "active_units_of_posterior_mean": active(scores.posterior_mean),
        "mutual_information_nats": aggregator.mean(information(scores.posterior, seed) if scores.posterior else 0.0),
    }


def information(posterior: Distribution, seed: int) -> np.ndarray:
    """[replies] log q_i(z_i) - log mean_j q_j(z_i), for z_i drawn from q_i. Its mean is the mutual information."""
    count, generator = len(jax.tree.leaves(posterior)[0]), np.random.default_rng(seed)
    values = np.zeros(count)
    for group in np.array_split(generator.permutation(count), math.ceil(count / MOST_MIXED)):
        mixed = rows_of(posterior, group)
        z = mixed.sample(generator.standard_normal((len(group), mixed.noise_size)))
        log_q = mixed.log_density_table(np.asarray(z, float))
        peak = log_q.max(axis=1)
        values[group] = log_q.diagonal() - peak
        log_q -= peak[:, None]
        values[group] -= np.log(np.exp(log_q, out=log_q).mean(axis=1))
    return values


def rank_of_first(nats_per_token: np.ndarray) -> int:
    """The true reply's rank among its candidates, from 1. It loses ties."""
    return int(np.sum(~(nats_per_token > nats_per_token[0] + _TIE)))


def recall_statistics(aggregator: Aggregator, ranks: np.ndarray) -> dict[str, Statistic]:
    return {f"recall_at_{k}": aggregator.mean(ranks <= k) for k in RECALL_RANKS}


def _exp_of_ratio(nats: Any, tokens: Any) -> np.ndarray:
    return np.exp(nats / tokens)
