"""The latent's distribution, and the network that gives a prior or a posterior."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from vhred_jax.config import Config
from vhred_jax.model.layers import Affine

_LEAST_VARIANCE = 1e-6  # softplus underflows to zero, which would make the KL infinite


class Gaussian(NamedTuple):
    """Independent normal dimensions along the last axis."""

    mean: jax.Array
    variance: jax.Array

    def sample(self, noise: jax.Array) -> jax.Array:
        """The reparameterisation z = mean + sqrt(variance) * noise, for standard normal noise."""
        return self.mean + jnp.sqrt(self.variance) * noise

    def log_density(self, z: jax.Array) -> jax.Array:
        return -0.5 * jnp.sum(jnp.log(2 * math.pi * self.variance) + (z - self.mean) ** 2 / self.variance, axis=-1)

    def kl_to(self, other: "Gaussian") -> jax.Array:
        """KL[self || other] in nats."""
        return self.kl_by_dimension(other).sum(axis=-1)

    def kl_by_dimension(self, other: "Gaussian") -> jax.Array:
        """1/2 (log(vp / vq) + (vq + (mq - mp)^2) / vp - 1), where q is this distribution and p the other."""
        ratio = self.variance / other.variance
        return 0.5 * (ratio - 1 - jnp.log(ratio) + (self.mean - other.mean) ** 2 / other.variance)


class GaussianHead(nn.Module):
    """Two tanh layers, then a mean and a softplus variance."""

    config: Config

    @nn.compact
    def __call__(self, inputs: jax.Array) -> Gaussian:
        config = self.config
        for name in ("first", "second"):
            inputs = jnp.tanh(Affine(config, config.latent_hidden_size, name=name)(inputs))
        mean, raw = jnp.split(Affine(config, 2 * config.latent_size, name="moments")(inputs), 2, axis=-1)
        return Gaussian(mean, config.variance_scale * jax.nn.softplus(raw) + _LEAST_VARIANCE)
