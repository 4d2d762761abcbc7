"""VHRED's own latent: independent normal dimensions."""

import math
from typing import Annotated

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vhred_jax.arrays import Array
from vhred_jax.model.families.distribution import Distribution
from vhred_jax.model.layers import LayerStyle

_LEAST_VARIANCE = 1e-6  # softplus underflows to zero, which would make the KL infinite


class Gaussian(Distribution):
    mean: Annotated[Array, "... latent"]
    variance: Annotated[Array, "... latent"]

    def sample(self, noise: Array) -> jax.Array:
        """The reparameterisation z = mean + sqrt(variance) * noise."""
        return jnp.sqrt(self.variance) * noise + self.mean

    def log_density(self, z: Array) -> jax.Array:
        return -0.5 * jnp.sum(jnp.log(2 * math.pi * self.variance) + (z - self.mean) ** 2 / self.variance, axis=-1)

    def kl_by_dimension(self, prior: Distribution) -> jax.Array | None:
        """1/2 (log(vp / vq) + (vq + (mq - mp)^2) / vp - 1), where q is this distribution and p the prior."""
        if not isinstance(prior, Gaussian):
            return None
        ratio = self.variance / prior.variance
        return 0.5 * (jnp.subtract(ratio - 1, jnp.log(ratio)) + (self.mean - prior.mean) ** 2 / prior.variance)

    def log_density_table(self, z: np.ndarray) -> np.ndarray:
        """With the square multiplied out, it is one matrix product."""
        mean, precision = np.asarray(self.mean, float), 1 / np.asarray(self.variance, float)
        constant = 0.5 * np.sum(np.log(precision / (2 * math.pi)) - mean**2 * precision, axis=1)
        return np.c_[z**2, z, np.ones(len(z))] @ np.c_[-0.5 * precision, mean * precision, constant].T


class GaussianFamily(nn.Module):
    size: int
    variance_scale: float
    style: LayerStyle

    @nn.compact
    def __call__(self, hidden: jax.Array, prior: Distribution | None = None) -> Gaussian:
        return gaussian_layer(hidden, self.size, self.variance_scale, self.style)


def gaussian_layer(hidden: jax.Array, size: int, variance_scale: float, style: LayerStyle) -> Gaussian:
    """A mean and a softplus variance, from a layer of the calling module."""
    mean, raw = jnp.split(style.dense(2 * size, "moments")(hidden), 2, axis=-1)
    return Gaussian(mean, variance_scale * jax.nn.softplus(raw) + _LEAST_VARIANCE)
