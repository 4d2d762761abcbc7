"""The bag-of-words loss's predictor (Zhao et al. 2017). Only training uses it."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vhred_jax.config import Config
from vhred_jax.model.layers import Affine


class BagOfWords(nn.Module):
    """It has no earlier tokens to lean on, so it does well only if z tells it the turn's words."""

    config: Config
    vocabulary_size: int

    @nn.compact
    def __call__(self, condition: jax.Array) -> jax.Array:
        """[turns, condition] -> [turns, vocabulary] log-probabilities."""
        hidden = jnp.tanh(Affine(self.config, self.config.bow_size, name="hidden")(condition))
        return jax.nn.log_softmax(Affine(self.config, self.vocabulary_size, name="output")(hidden))
