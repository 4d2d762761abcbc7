"""VHRED's own latent: independent normal dimensions."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vhred_jax.config import Config
from vhred_jax.model.latent import Head
from vhred_jax.model.layers import Affine

_LEAST_VARIANCE = 1e-6  # softplus underflows to zero, which would make the KL infinite


class Gaussian(NamedTuple):
    mean: Any
    variance: Any

    @property
    def noise_size(self) -> int:
        return self.mean.shape[-1]

    def sample(self, noise: jax.Array) -> jax.Array:
        """The reparameterisation z = mean + sqrt(variance) * noise."""
        return self.mean + jnp.sqrt(self.variance) * noise

    def log_density(self, z: jax.Array) -> jax.Array:
        return -0.5 * jnp.sum(jnp.log(2 * math.pi * self.variance) + (z - self.mean) ** 2 / self.variance, axis=-1)

    def kl_by_dimension(self, other: "Gaussian") -> jax.Array:
        """1/2 (log(vp / vq) + (vq + (mq - mp)^2) / vp - 1), where q is this distribution and p the other."""
        ratio = self.variance / other.variance
        return 0.5 * (ratio - 1 - jnp.log(ratio) + (self.mean - other.mean) ** 2 / other.variance)

    def log_density_table(self, z: np.ndarray) -> np.ndarray:
        """With the square multiplied out, it is one matrix product."""
        mean, precision = np.asarray(self.mean, float), 1 / np.asarray(self.variance, float)
        constant = 0.5 * np.sum(np.log(precision / (2 * math.pi)) - mean**2 * precision, axis=1)
        return np.c_[z**2, z, np.ones(len(z))] @ np.c_[-0.5 * precision, mean * precision, constant].T


def gaussian_layer(config: Config, hidden: jax.Array, size: int) -> Gaussian:
    """A mean and a softplus variance."""
    mean, raw = jnp.split(Affine(config, 2 * size, name="moments")(hidden), 2, axis=-1)
    return Gaussian(mean, config.variance_scale * jax.nn.softplus(raw) + _LEAST_VARIANCE)


def prior(head: Head, hidden: jax.Array, size: int) -> Gaussian:
    return gaussian_layer(head.config, hidden, size)


def posterior(head: Head, hidden: jax.Array, size: int, prior: object) -> Gaussian:
    return gaussian_layer(head.config, hidden, size)
