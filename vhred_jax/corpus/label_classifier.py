"""A judge of which label a text has: logistic regression on its words and word pairs, fitted on the training text.

It shares nothing with the model whose replies it judges.
"""

import hashlib
import io
import itertools
import zlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vhred_jax.corpus.records import Record
from vhred_jax.corpus.turn_fields import TurnFields
from vhred_jax.corpus.words import words_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_JUDGED_VALUES = 20  # of each label: the commonest
_BUCKETS, _MOST_TURNS, _ITERATIONS = 2**15, 50_000, 60
_PENALTY = 1.0  # times half the sum of squared weights, against the summed loss


class LabelClassifier(NamedTuple):
    weights: list[np.ndarray]  # for each label [buckets, values]; column 0 is for value 1

    @classmethod
    def fit(cls, records: Iterable[Record], turns: int, fields: TurnFields) -> "LabelClassifier":
        """On an even sample of the records, which have this many turns in all."""
        sample = list(itertools.islice(records, 0, None, -(-turns // _MOST_TURNS)))
        features = _features(turn for each in sample for turn in each.turns)
        labels = fields.labels_of_turns((each.labels for each in sample), (len(each.turns) for each in sample))
        weights = []
        for numbers, size in zip(labels.T, fields.label_sizes, strict=True):
            judged = min(size - 1, MOST_JUDGED_VALUES)
            rows = np.flatnonzero((numbers > 0) & (numbers <= judged))
            weights.append(_fitted(features[rows], numbers[rows] - 1, judged))
        return cls(weights)

    @classmethod
    def from_bytes(cls, stored: bytes) -> "LabelClassifier":
        with np.load(io.BytesIO(stored), allow_pickle=False) as arrays:
            return cls(list(arrays.values()))

    def to_bytes(self) -> bytes:
        np.savez_compressed(stored := io.BytesIO(), *self.weights)
        return stored.getvalue()

    def sha256(self, label: int) -> str:
        return hashlib.sha256(self.weights[label].tobytes()).hexdigest()

    def classify(self, texts: Iterable[str], label: int) -> np.ndarray:
        """[texts] the number of the likeliest value."""
        return (_features(texts) @ self.weights[label].astype(np.float32)).argmax(axis=1) + 1


def _features(texts: Iterable[str]) -> "csr_array":
    """[texts, buckets] which words and pairs occur, hashed. Every text has the empty word, which acts as a bias."""
    from scipy.sparse import csr_array

    buckets: list[int] = []
    bounds = [0]
    for text in texts:
        words = ["", *words_of(text.lower()), ""]
        grams = [*words, *map(" ".join, itertools.pairwise(words))]
        buckets += {zlib.crc32(gram.encode()) % _BUCKETS for gram in grams}
        bounds.append(len(buckets))
    return csr_array((np.ones(len(buckets), np.float32), buckets, bounds), (len(bounds) - 1, _BUCKETS))


def _fitted(features: "csr_array", classes: np.ndarray, size: int) -> np.ndarray:
    """Every class weighs the same, or a rare one would never be recognised."""
    from scipy import optimize, special

    counts, truth = np.bincount(classes, minlength=size), np.eye(size)[classes]
    row_weights = (len(classes) / (size * counts[classes]))[:, None]
    used = np.unique(features.indices)
    features = features[:, used]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = special.log_softmax(features @ flat.reshape(-1, size), axis=1)
        gradient = features.T @ (row_weights * (np.exp(log_p) - truth))
        return _PENALTY * np.sum(flat**2) / 2 - np.sum(row_weights * truth * log_p), gradient.ravel() + _PENALTY * flat

    weights = np.zeros((_BUCKETS, size), np.float16)
    if len(used):
        start, options = np.zeros(len(used) * size), {"maxiter": _ITERATIONS}
        found = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
        weights[used] = found.x.reshape(-1, size)
    return weights
