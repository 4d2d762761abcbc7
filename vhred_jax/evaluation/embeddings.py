"""Embedding Average, Greedy and Extrema: three cosines between a reply's word vectors and its reference's."""

import functools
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
    def __init__(self, vectors: WordVectors) -> None:
        def row_of(word: str) -> int | None:
            row = vectors.row_of(word)
            return row if row is not None and vectors.table[row].any() else None

        self._table, self._row_of = vectors.table, functools.cache(row_of)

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
        counts: dict[int, int] = {}
        for row in map(self._row_of, words):
            if row is not None:
                counts[row] = counts.get(row, 0) + 1
        if not counts:
            return None
        vectors, shares = (
            self._table[list(counts)].astype(float),
            np.array(list(counts.values())) / sum(counts.values()),
        )
        highest, lowest = vectors.max(axis=0), vectors.min(axis=0)
        stacked = np.vstack([shares @ vectors, np.where(highest >= -lowest, highest, lowest), vectors])
        stacked /= np.sqrt(np.einsum("ij,ij->i", stacked, stacked)).clip(min=1e-30)[:, None]
        return _Embedded(stacked[0], stacked[2:], shares, stacked[1])
