"""Gaussian dimensions, then as many piecewise-constant ones (Serban et al. 2017b)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vhred_jax.model.families import gaussian, piecewise
from vhred_jax.model.latent import Head


class Hybrid(NamedTuple):
    smooth: gaussian.Gaussian
    stepped: piecewise.Piecewise

    @property
    def mean(self) -> jax.Array:
        return jnp.hstack([part.mean for part in self])

    @property
    def variance(self) -> jax.Array:
        return jnp.hstack([part.variance for part in self])

    @property
    def noise_size(self) -> int:
        return self.smooth.noise_size + self.stepped.noise_size

    def sample(self, noise: jax.Array) -> jax.Array:
        return jnp.hstack([part.sample(own) for part, own in self._with_columns(noise)])

    def log_density(self, z: jax.Array) -> jax.Array:
        return jnp.add(*(part.log_density(own) for part, own in self._with_columns(z)))

    def kl_by_dimension(self, other: "Hybrid") -> jax.Array:
        return jnp.hstack([self.smooth.kl_by_dimension(other.smooth), self.stepped.kl_by_dimension(other.stepped)])

    def log_density_table(self, z: np.ndarray) -> np.ndarray:
        return np.add(*(part.log_density_table(own) for part, own in self._with_columns(z)))

    def _with_columns(self, array: Any) -> list[tuple[Any, Any]]:
        cut = self.smooth.noise_size
        return [(self.smooth, array[:, :cut]), (self.stepped, array[:, cut:])]


def prior(head: Head, hidden: jax.Array, size: int) -> Hybrid:
    return Hybrid(gaussian.prior(head, hidden, size - size // 2), piecewise.prior(head, hidden, size // 2))


def posterior(head: Head, hidden: jax.Array, size: int, prior: Hybrid) -> Hybrid:
    return Hybrid(
        gaussian.posterior(head, hidden, size - size // 2, prior.smooth),
        piecewise.posterior(head, hidden, size // 2, prior.stepped),
    )
