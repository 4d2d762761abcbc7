"""VHCR's latent g, which belongs to a whole conversation (Park et al. 2018). Its prior is the standard normal."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vhred_jax.config import Config
from vhred_jax.model.families.gaussian import Gaussian, gaussian_layer
from vhred_jax.model.latent import tanh_layers
from vhred_jax.model.layers import Affine
from vhred_jax.model.rnn import Encoder


class ConversationLatent(nn.Module):
    config: Config

    def setup(self) -> None:
        config = self.config
        self.encoder = Encoder(config, config.context_size)  # of the turns' summaries, forwards and backwards
        self.bridge = Affine(config, config.context_layers * config.context_size)

    @nn.compact
    def posterior(self, encoded: jax.Array) -> Gaussian:
        """q(g | turns), from what `encoder` made of them."""
        return gaussian_layer(self.config, tanh_layers(self.config, encoded, 2), self.config.conversation_size)

    def first_state(self, g: jax.Array) -> jax.Array:
        """[dialogues, g] -> [dialogues, carried]."""
        return jnp.concatenate([jnp.tanh(self.bridge(g)), g], axis=1)


def standard_normal(like: Gaussian) -> Gaussian:
    return Gaussian(jnp.zeros_like(like.mean), jnp.ones_like(like.variance))
