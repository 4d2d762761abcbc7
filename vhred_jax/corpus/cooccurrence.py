"""Vectors from which tokens occur near which: the singular vectors of their positive pointwise mutual information.

This is the count-based twin of word2vec (Levy and Goldberg 2014). It takes about a second, and repeats exactly.
"""

from collections.abc import Sequence

import numpy as np

_SMOOTHING = 0.75  # of the neighbours' frequencies, without which rare ones dominate
_SPARE_DIMENSIONS, _POWER_ITERATIONS = 10, 2


def fit_vectors(
    tokens: np.ndarray, turn_lengths: np.ndarray, size: int, dimensions: int, sides: Sequence[Sequence[int]]
) -> np.ndarray:
    """[size, dimensions] for the tokens of turns laid end to end. A token without a telling neighbour gets zeros.

    Each of `sides` lists the offsets at which a token counts as the same neighbour.
    """
    from scipy import linalg, sparse

    turn = np.repeat(np.arange(len(turn_lengths), dtype=np.int32), turn_lengths)
    blocks = []
    for offsets in sides:
        counts = sparse.csr_array((size, size), dtype=np.float32)
        for offset in offsets:
            first = np.flatnonzero(turn[: -abs(offset)] == turn[abs(offset) :])
            pairs = (tokens[first], tokens[first + abs(offset)])[:: 1 if offset > 0 else -1]
            counts += sparse.csr_array((np.ones(len(first), np.float32), pairs), (size, size))
        own, neighbours, counts = counts.sum(axis=1), counts.sum(axis=0) ** _SMOOTHING, counts.tocoo()
        counts.data = np.log(counts.data / own[counts.row] * neighbours.sum() / neighbours[counts.col]).clip(min=0)
        blocks.append(counts)
    information = sparse.hstack(blocks, "csr")

    # A randomised singular value decomposition (Halko et al. 2011).
    basis = np.random.default_rng(0).standard_normal((size, min(size, dimensions + _SPARE_DIMENSIONS)), np.float32)
    for _ in range(_POWER_ITERATIONS):
        basis = linalg.qr(information @ (information.T @ basis), mode="economic", check_finite=False)[0]
    projected = information.T @ basis
    squares, rotation = np.linalg.eigh((projected.T @ projected).astype(float))
    vectors = (basis @ (rotation * squares.clip(min=0) ** 0.25).astype(np.float32))[:, ::-1][:, :dimensions]
    return np.pad(vectors * (information.sum(axis=1) > 0)[:, None], ((0, 0), (0, dimensions - vectors.shape[1])))
