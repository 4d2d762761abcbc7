"""A prior that is a mixture of Gaussians. The posterior is one Gaussian, so the KL is estimated from its draws."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr

from vhred_jax.model.families import gaussian
from vhred_jax.model.latent import Head
from vhred_jax.model.layers import Affine


class Mixture(NamedTuple):
    log_weights: Any  # [rows, components]
    components: gaussian.Gaussian  # [rows, components, latent]

    @property
    def mean(self) -> jax.Array:
        return self._weighted(self.components.mean)

    @property
    def variance(self) -> jax.Array:
        return self._weighted(self.components.variance + (self.components.mean - self.mean[:, None]) ** 2)

    @property
    def noise_size(self) -> int:
        return self.components.noise_size + 1

    def sample(self, noise: jax.Array) -> jax.Array:
        """The last number chooses the component."""
        chosen = jnp.sum(jnp.cumsum(jnp.exp(self.log_weights), axis=1)[:, :-1] <= ndtr(noise[:, -1:]), axis=1)
        return self.components.sample(noise[:, None, :-1])[jnp.arange(len(noise)), chosen]

    def log_density(self, z: jax.Array) -> jax.Array:
        return jax.nn.logsumexp(self.log_weights + self.components.log_density(z[:, None]), axis=1)

    def _weighted(self, by_component: jax.Array) -> jax.Array:
        return jnp.sum(jnp.exp(self.log_weights)[:, :, None] * by_component, axis=1)


def prior(head: Head, hidden: jax.Array, size: int) -> Mixture:
    count = head.config.prior_components
    log_weights = jax.nn.log_softmax(Affine(head.config, count, name="weights")(hidden))
    side_by_side = gaussian.gaussian_layer(head.config, hidden, count * size)
    return Mixture(log_weights, jax.tree.map(lambda each: each.reshape(-1, count, size), side_by_side))


posterior = gaussian.posterior
