"""Gaussian dimensions, then as many piecewise-constant ones (Serban et al. 2017b)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vhred_jax.arrays import Array
from vhred_jax.model.families.distribution import Distribution
from vhred_jax.model.families.gaussian import Gaussian, gaussian_layer
from vhred_jax.model.families.piecewise import Piecewise, PiecewiseFamily
from vhred_jax.model.layers import LayerStyle


class Hybrid(Distribution):
    gaussian: Gaussian
    piecewise: Piecewise

    @property
    def mean(self) -> jax.Array:
        return _joined(self.gaussian.mean, self.piecewise.mean)

    @property
    def variance(self) -> jax.Array:
        return _joined(self.gaussian.variance, self.piecewise.variance)

    def sample(self, noise: Array) -> jax.Array:
        first, second = self._halves(noise)
        return _joined(self.gaussian.sample(first), self.piecewise.sample(second))

    def log_density(self, z: Array) -> jax.Array:
        first, second = self._halves(z)
        return self.gaussian.log_density(first) + self.piecewise.log_density(second)

    def kl_by_dimension(self, prior: "Hybrid") -> jax.Array:  # type: ignore[override]
        return _joined(self.gaussian.kl_by_dimension(prior.gaussian), self.piecewise.kl_by_dimension(prior.piecewise))  # type: ignore[arg-type]

    def log_density_table(self, z: np.ndarray) -> np.ndarray:
        first, second = np.split(z, [self.gaussian.noise_size], axis=-1)
        return self.gaussian.log_density_table(first) + self.piecewise.log_density_table(second)

    def _halves(self, array: Array) -> tuple[Array, Array]:
        cut = self.gaussian.noise_size
        return array[..., :cut], array[..., cut:]


class HybridFamily(nn.Module):
    size: int
    pieces: int
    has_free_heights: bool
    variance_scale: float
    style: LayerStyle

    @nn.compact
    def __call__(self, hidden: jax.Array, prior: Hybrid | None = None) -> Hybrid:
        half = self.size // 2
        piecewise = PiecewiseFamily(half, self.pieces, self.has_free_heights, self.style)
        nn.share_scope(self, piecewise)
        gaussian = gaussian_layer(hidden, self.size - half, self.variance_scale, self.style)
        return Hybrid(gaussian, piecewise(hidden, None if prior is None else prior.piecewise))


def _joined(*arrays: Array) -> jax.Array:
    return jnp.concatenate(arrays, axis=-1)
