"""Choosing among candidate replies by maximum mutual information (Li et al. 2016)."""

import math
from typing import Annotated

import numpy as np

from vhred_jax.batching.queries import Queries
from vhred_jax.config import Decoding
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.devices.runner import Runner
from vhred_jax.model.terms import Context

OTHER_CONTEXTS, MOST_OTHER_TURNS = 8, 4
_CANDIDATES_AT_ONCE = 32  # after one of the other contexts, so that batches stay of the usual size


def mutual_information_scores(
    runner: Runner,
    corpus: TokenCorpus,
    places: Queries,
    candidates: TokenCorpus,
    others: TokenCorpus,
    decoding: Decoding,
    earlier: Context | None = None,
) -> Annotated[np.ndarray, "candidates"]:
    """(log p(reply | context) - `mmi_weight` * log p(reply)) / the reply's tokens.

    Each candidate is a dialogue of one turn, and has its row in `places`. p(reply) is the mean of p(reply | context)
    over the `others`. Every probability is the evidence lower bound under one draw of noise, which a reply's text
    decides: so the draw's luck is much the same in both terms.
    """
    count = len(candidates)
    identity = np.c_[candidates.history_checksums, np.zeros(count, np.uint32)]
    own = places._replace(turn=len(corpus.turn_lengths) + np.arange(count), identity=identity)
    scores = -runner.bounds(corpus.followed_by(candidates), own, decoding.seed, earlier)
    if decoding.mmi_weight:
        other, candidate = np.indices((len(others), count)).reshape(2, -1)
        order = np.lexsort((other, candidate // _CANDIDATES_AT_ONCE))
        other, candidate = other[order], candidate[order]
        moved = own.chosen(candidate)._replace(
            dialogue=other,
            turns_before=np.diff(others.dialogue_bounds)[other],
            turn=len(others.turn_lengths) + candidate,
        )
        log_p = np.zeros((len(others), count))
        log_p[other, candidate] = -runner.bounds(others.followed_by(candidates), moved, decoding.seed)
        scores = scores - decoding.mmi_weight * (np.logaddexp.reduce(log_p, axis=0) - math.log(len(others)))
    return scores / candidates.turn_lengths
