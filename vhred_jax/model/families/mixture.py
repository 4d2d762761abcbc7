"""A prior that is a mixture of Gaussians. The posterior is one Gaussian, so the KL is estimated from its draws."""

from typing import Annotated

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr

from vhred_jax.arrays import Array
from vhred_jax.model.families.distribution import Distribution
from vhred_jax.model.families.gaussian import Gaussian, gaussian_layer
from vhred_jax.model.layers import LayerStyle


class Mixture(Distribution):
    log_weights: Annotated[Array, "... components"]
    components: Annotated[Gaussian, "... components latent"]

    @property
    def mean(self) -> jax.Array:
        return self._weighted(self.components.mean)

    @property
    def variance(self) -> jax.Array:
        return self._weighted(self.components.variance + (self.components.mean - self.mean[..., None, :]) ** 2)

    @property
    def noise_size(self) -> int:
        return self.components.noise_size + 1

    def sample(self, noise: Array) -> jax.Array:
        """The last number chooses the component."""
        below = jnp.cumsum(jnp.exp(self.log_weights), axis=-1)[..., :-1]
        chosen = jnp.sum(below <= ndtr(noise[..., -1:]), axis=-1)
        draws = self.components.sample(noise[..., None, :-1])
        return jnp.take_along_axis(draws, chosen[..., None, None], axis=-2)[..., 0, :]

    def log_density(self, z: Array) -> jax.Array:
        return jax.nn.logsumexp(self.log_weights + self.components.log_density(z[..., None, :]), axis=-1)

    def _weighted(self, by_component: Array) -> jax.Array:
        return jnp.sum(jnp.exp(self.log_weights)[..., None] * by_component, axis=-2)


class MixtureFamily(nn.Module):
    size: int
    components: int
    variance_scale: float
    style: LayerStyle

    @nn.compact
    def __call__(self, hidden: jax.Array, prior: Distribution | None = None) -> Distribution:
        if prior is not None:
            return gaussian_layer(hidden, self.size, self.variance_scale, self.style)
        log_weights = jax.nn.log_softmax(self.style.dense(self.components, "weights")(hidden))
        side_by_side = gaussian_layer(hidden, self.components * self.size, self.variance_scale, self.style)
        return Mixture(
            log_weights, jax.tree.map(lambda each: each.reshape(-1, self.components, self.size), side_by_side)
        )
