"""Piecewise-constant dimensions on [-1, 1], which can have several modes (Serban et al. 2017b)."""

import math
from typing import Annotated

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr

from vhred_jax.arrays import Array
from vhred_jax.model.families.distribution import Distribution
from vhred_jax.model.layers import LayerStyle

_MARGIN = 1e-4  # of a piece; rounding must not move a draw into the next, which has another density
_LOG_HEIGHT_LIMIT = 15.0  # keeps the gradient of a draw finite


class Piecewise(Distribution):
    log_heights: Annotated[Array, "... latent pieces"]  # of pieces of equal width, up to a constant

    @property
    def log_masses(self) -> jax.Array:
        return jax.nn.log_softmax(self.log_heights)

    @property
    def pieces(self) -> int:
        return self.log_heights.shape[-1]

    @property
    def mean(self) -> jax.Array:
        return jnp.sum(jnp.exp(self.log_masses) * self._centres, axis=-1)

    @property
    def variance(self) -> jax.Array:
        between = jnp.sum(jnp.exp(self.log_masses) * (self._centres - self.mean[..., None]) ** 2, axis=-1)
        return between + (2 / self.pieces) ** 2 / 12

    def sample(self, noise: Array) -> jax.Array:
        """The inverse of the cumulative distribution, at a uniform number."""
        uniform, masses = ndtr(noise)[..., None], jnp.exp(self.log_masses)
        below = jnp.cumsum(masses, axis=-1) - masses
        piece = jnp.sum(below[..., 1:] <= uniform, axis=-1, keepdims=True)
        within = (uniform - jnp.take_along_axis(below, piece, -1)) / jnp.take_along_axis(masses, piece, -1)
        return 2 * (piece + within.clip(_MARGIN, 1 - _MARGIN))[..., 0] / self.pieces - 1

    def log_density(self, z: Array) -> jax.Array:
        log_masses = jnp.take_along_axis(self.log_masses, self._piece_of(z)[..., None], -1)[..., 0]
        return jnp.sum(log_masses + math.log(self.pieces / 2), axis=-1)

    def kl_by_dimension(self, prior: "Piecewise") -> jax.Array:  # type: ignore[override]
        return jnp.sum(jnp.exp(self.log_masses) * (self.log_masses - prior.log_masses), axis=-1)

    def log_density_table(self, z: np.ndarray) -> np.ndarray:
        by_piece = np.asarray(self.log_masses, float) + math.log(self.pieces / 2)
        return np.eye(self.pieces)[self._piece_of(z)].reshape(len(z), -1) @ by_piece.reshape(len(by_piece), -1).T

    @property
    def _centres(self) -> jax.Array:
        return (2 * jnp.arange(self.pieces, dtype=jnp.float32) + 1) / self.pieces - 1

    def _piece_of(self, z: Array) -> Array:
        return ((z + 1) / 2 * self.pieces).astype(np.int32).clip(0, self.pieces - 1)


class PiecewiseFamily(nn.Module):
    size: int
    pieces: int
    has_free_heights: bool
    style: LayerStyle

    @nn.compact
    def __call__(self, hidden: jax.Array, prior: Piecewise | None = None) -> Piecewise:
        is_free = self.has_free_heights
        limit = _LOG_HEIGHT_LIMIT if is_free else math.sinh(_LOG_HEIGHT_LIMIT / 2)
        raw = self.style.dense(self.size * self.pieces, "heights")(hidden).reshape(len(hidden), self.size, self.pieces)
        raw = raw.clip(-limit, limit)
        if prior is None:
            # Left free, prior and posterior soon put all mass in one piece, which spares the decoder noise for no KL.
            return Piecewise(raw if is_free else 0.5 * jnp.tanh(0.1 * raw))

        # The posterior's heights lie between the prior's and its own, by a learned share for each dimension.
        own = raw if is_free else 2 * jnp.arcsinh(raw)  # a power and no exponential: its gradient does not vanish
        share = self.param("own_share", nn.initializers.constant(0.0 if is_free else 0.9, jnp.float32), (self.size,))
        # Folded into [0, 1]. Clipped, a share that once passed a limit would have no gradient to bring it back.
        share = 1 - jnp.abs(1 - share[:, None] % 2)
        return Piecewise(jnp.log((1 - share) * jnp.exp(prior.log_heights) + share * jnp.exp(own)))
