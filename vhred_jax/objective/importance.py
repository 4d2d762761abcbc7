"""The importance-weighted estimate of a likelihood (Burda et al. 2016)."""

import dataclasses
import math
from typing import Annotated

import numpy as np


@dataclasses.dataclass
class ImportanceWeights:
    """-log mean over samples of p(w | c, z) p(z | c) / q(z), for z drawn from q, gathered a few samples at a time.

    Each column is weighted on its own. Weighting a batch as a whole would need far more samples for the same tightness.
    """

    samples: int = 0
    log_total: np.ndarray | float = -math.inf

    def add(self, nats: Annotated[np.ndarray, "samples replies"]) -> None:
        """`nats` are -log of the weights: `Terms.reconstruction + Terms.log_ratio`."""
        self.samples += len(nats)
        self.log_total = np.logaddexp(self.log_total, np.logaddexp.reduce(-nats, axis=0))

    @property
    def nats(self) -> Annotated[np.ndarray, "replies"]:
        return math.log(self.samples) - np.asarray(self.log_total)
