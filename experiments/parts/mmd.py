"""A loss term that pulls the posterior's draws, taken together, towards the prior's (Zhao et al. 2019, InfoVAE).

vhred train --parts=experiments/parts/mmd.py --part_settings=mmd.weight=5
"""

import dataclasses

import jax
import jax.numpy as jnp

import vhred_jax
from vhred_jax.model import Terms


@dataclasses.dataclass(frozen=True)
class Mmd:
    """The unbiased estimate of the squared maximum mean discrepancy, under a Gaussian kernel."""

    weight: float = 1.0
    bandwidth: float = 1.0  # the kernel's variance, for each dimension of z

    def __call__(self, terms: Terms, key: jax.Array) -> jax.Array:
        assert terms.z is not None and terms.prior is not None, "this loss term needs a model with a latent"
        from_prior = terms.prior.sample(jax.random.normal(key, (len(terms.z), terms.prior.noise_size)))
        is_real = terms.tokens > 0
        pairs = is_real[:, None] & is_real & ~jnp.eye(len(is_real), dtype=bool)

        def mean_kernel(a: jax.Array, b: jax.Array) -> jax.Array:
            distances = jnp.mean((a[:, None] - b) ** 2, axis=-1)
            return jnp.sum(jnp.exp(-distances / (2 * self.bandwidth)), where=pairs) / jnp.maximum(pairs.sum(), 1)

        within = mean_kernel(terms.z, terms.z) + mean_kernel(from_prior, from_prior)
        return self.weight * (within - 2 * mean_kernel(terms.z, from_prior))


parts = vhred_jax.Parts(losses={"mmd": Mmd()})
