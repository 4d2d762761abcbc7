"""The importance-weighted estimate of a turn's likelihood (Burda et al. 2016)."""

import math

import numpy as np


def importance_weighted_nats(reconstruction: np.ndarray, log_ratio: np.ndarray) -> np.ndarray:
    """-log mean over samples of p(w | c, z) p(z | c) / q(z), for z drawn from q.

    Both arguments are [samples, turns]: -log p(w | c, z), and log q(z) - log p(z | c). Each turn is weighted
    on its own. Weighting a batch as a whole would need far more samples for the same tightness.
    """
    return math.log(len(reconstruction)) - np.logaddexp.reduce(-reconstruction - log_ratio, axis=0)
