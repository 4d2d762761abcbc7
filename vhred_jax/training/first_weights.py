"""The weights that a run starts from: random, but for what counting the training text tells at once."""

import jax
import numpy as np

from vhred_jax.arrays import Params
from vhred_jax.corpus.cooccurrence import fit_vectors
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.model import noise
from vhred_jax.training.step import Learner

_MOST_COUNTED_TOKENS = 2_000_000
_SIDES = [(-1,), (1,), (-2, 2)]
_RANDOM_SHARE, _COUNTED_SHARE = 0.3, 2.0


def first_weights(learner: Learner, seed: int, corpus: TokenCorpus) -> Params:
    model, config = learner.model, learner.model.config
    with jax.enable_x64(False):
        key = noise.fold(noise.root_key(seed), noise.Purpose.WEIGHTS)
        # It runs once, so optimising it would cost more than it saves.
        initialise = jax.jit(learner.initial_params).lower(key).compile({"xla_backend_optimization_level": 0})  # type: ignore[dict-item]
        params = jax.device_get(initialise(key))
    if config.initializer == "paper":
        return params
    # Word frequencies would otherwise take the first few hundred steps to learn.
    smoothed = corpus.token_counts(model.vocabulary_size) + 0.5
    params["output_bias"] = np.log(smoothed / smoothed.sum()).astype(np.float32)
    if model.has_rare_class:
        params["rare_bias"] = np.logaddexp.reduce(params["output_bias"][config.common_tokens :])[None]
    if "bag_of_words" in params:
        params["bag_of_words"]["output"]["bias"] = params["output_bias"].copy()
    if config.initializer == "counted":
        params["embedding"] = _with_neighbours(params["embedding"], corpus)
    return params


def _with_neighbours(random: np.ndarray, corpus: TokenCorpus) -> np.ndarray:
    """Embeddings in which tokens with like neighbours lie close. Gradients would need many sightings of each."""
    turns = np.arange(0, len(corpus.turn_lengths), -(-int(corpus.turn_bounds[-1]) // _MOST_COUNTED_TOKENS))
    lengths = corpus.turn_lengths[turns] + 1  # an end token on either side
    position = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths) - 1
    tokens = corpus.token_at(np.repeat(turns, lengths), position)
    vectors = fit_vectors(tokens, lengths, len(random), random.shape[1], _SIDES)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)
    # Some of the random weights stay, to part tokens that the counts cannot.
    return _RANDOM_SHARE * random + _COUNTED_SHARE * random.std() * np.sqrt(random.shape[1], dtype=np.float32) * vectors
