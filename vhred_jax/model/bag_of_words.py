"""The bag-of-words loss (Zhao et al. 2017). Only training uses it."""

from typing import Annotated

import flax.linen as nn
import jax
import jax.numpy as jnp

from vhred_jax.batching.batch import Batch, DecoderTokens
from vhred_jax.model.layers import LayerStyle


class BagOfWords(nn.Module):
    """It has no earlier tokens to lean on, so it does well only if z tells it the reply's words."""

    hidden_size: int
    vocabulary_size: int
    style: LayerStyle

    @nn.compact
    def __call__(self, condition: jax.Array, batch: Batch) -> Annotated[jax.Array, "replies"]:
        """-log p of each reply's tokens, in nats."""
        tokens = batch.decoder
        assert isinstance(tokens, DecoderTokens)
        hidden = jnp.tanh(self.style.dense(self.hidden_size, "hidden")(condition))
        log_probabilities = jax.nn.log_softmax(self.style.dense(self.vocabulary_size, "output")(hidden))
        nats = jnp.where(tokens.layout.position >= 0, -log_probabilities[tokens.reply, tokens.targets], 0)
        return jax.ops.segment_sum(nats, tokens.reply, len(condition))
