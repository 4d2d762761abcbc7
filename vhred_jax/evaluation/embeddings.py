"""Embedding Average, Greedy and Extrema: three cosines between a reply's word vectors and its reference's."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from vhred_jax.corpus.vectors import WordVectors

EMBEDDING_METRICS = ("embedding_average", "embedding_greedy", "embedding_extrema")


class _Embedded(NamedTuple):
    """All of length one."""

    mean: np.ndarray
    words: np.ndarray  # [distinct words, dimensions]
    shares: np.ndarray  # [distinct words] of the text; the one thing not of length one
    extremes: np.ndarray


class Embedder:
    def __init__(self, vectors: WordVectors, words: Iterable[str]) -> None:
        """`words` are all that will be asked for."""
        self._vectors = {word: vector for word, vector in vectors.lookup(words).items() if vector.any()}

    def similarities(self, replies: list[list[str]], reference: list[str]) -> np.ndarray:
        """[replies, 3]. Words without a vector are dropped. A reply with none left scores 0, a reference NaN."""
        if (theirs := self._embed(reference)) is None:
            return np.full((len(replies), len(EMBEDDING_METRICS)), np.nan)
        rows = np.zeros((len(replies), len(EMBEDDING_METRICS)))
        for row, ours in zip(rows, map(self._embed, replies), strict=True):
            if ours is not None:
                cosines = ours.words @ theirs.words.T
                greedy = (cosines.max(axis=1) @ ours.shares + cosines.max(axis=0) @ theirs.shares) / 2
                row[:] = ours.mean @ theirs.mean, greedy, ours.extremes @ theirs.extremes
        return rows

    def _embed(self, words: list[str]) -> _Embedded | None:
        counts = collections.Counter(word for word in words if word in self._vectors)
        if not counts:
            return None
        vectors = np.array([self._vectors[word] for word in counts], float)
        shares = np.array(list(counts.values())) / counts.total()
        highest, lowest = vectors.max(axis=0), vectors.min(axis=0)
        stacked = np.vstack([shares @ vectors, np.where(highest >= -lowest, highest, lowest), vectors])
        stacked /= np.sqrt(np.einsum("ij,ij->i", stacked, stacked)).clip(min=1e-30)[:, None]
        return _Embedded(stacked[0], stacked[2:], shares, stacked[1])
