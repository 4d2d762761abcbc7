"""What the rest of the model needs of a latent, and the network that gives a prior or a posterior."""

import importlib
from typing import Any, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vhred_jax.config import Config
from vhred_jax.model.layers import Affine


class Distribution(Protocol):
    """A named tuple of arrays with a row per turn."""

    @property
    def mean(self) -> jax.Array: ...

    @property
    def variance(self) -> jax.Array: ...

    @property
    def noise_size(self) -> int:
        """How many standard normal numbers one draw takes."""

    def sample(self, noise: jax.Array) -> jax.Array:
        """[rows, noise] -> [rows, latent]. A posterior's draw must be differentiable."""

    def log_density(self, z: jax.Array) -> jax.Array:
        """[rows, latent] -> [rows]."""


class Posterior(Distribution, Protocol):
    def kl_by_dimension(self, other: Any) -> jax.Array:
        """[rows, latent] KL[self || other] in nats, to a prior of its own type."""

    def log_density_table(self, z: np.ndarray) -> np.ndarray:
        """[draws, rows] every z under every row's distribution, in NumPy and float64."""


def has_exact_kl(posterior: Posterior, prior: Distribution) -> bool:
    return type(posterior) is type(prior)


def kl_terms(posterior: Posterior, prior: Distribution, z: jax.Array) -> jax.Array:
    """[rows, terms] that add up to the KL: one for each dimension, or else one estimate at the posterior's draw."""
    if has_exact_kl(posterior, prior):
        return posterior.kl_by_dimension(prior)
    return (posterior.log_density(z) - prior.log_density(z))[:, None]


def tanh_layers(config: Config, inputs: jax.Array, layers: int) -> jax.Array:
    for name in ("first", "second")[:layers]:
        inputs = jnp.tanh(Affine(config, config.latent_hidden_size, name=name)(inputs))
    return inputs


class Head(nn.Module):
    """Tanh layers, then the family's own. Given the prior, it is the posterior."""

    config: Config
    layers: int

    @nn.compact
    def __call__(self, inputs: jax.Array, prior: Distribution | None = None) -> Any:
        family = importlib.import_module(f"vhred_jax.model.families.{self.config.latent_family}")
        arguments = (self, tanh_layers(self.config, inputs, self.layers), self.config.latent_size)
        return family.prior(*arguments) if prior is None else family.posterior(*arguments, prior)
