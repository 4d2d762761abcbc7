"""Drawing the labels that a reply is not given, from p(label | context)."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from vhred_jax.arrays import Array


def drawn_labels(
    given: Annotated[np.ndarray, "replies labels"],
    log_priors: Sequence[Annotated[Array, "replies values"]],
    identity: Sequence[Array],
) -> Annotated[np.ndarray, "replies labels"]:
    """`given`, with a draw in place of each -1. A reply's draws depend only on its own numbers in `identity`."""
    uniform = np.array([np.random.default_rng(own).random(len(log_priors)) for own in np.stack(identity, axis=1)])
    drawn = np.zeros_like(given)
    for label, log_prior in enumerate(log_priors):
        so_far = np.cumsum(np.exp(np.asarray(log_prior, float)), axis=1)
        drawn[:, label] = np.sum(so_far < uniform[:, label, None] * so_far[:, -1:], axis=1)
    return np.where(given >= 0, given, drawn)
