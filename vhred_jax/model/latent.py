"""The network that gives a prior or a posterior."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vhred_jax.config import ModelConfig
from vhred_jax.model.families.distribution import Distribution
from vhred_jax.model.families.gaussian import GaussianFamily
from vhred_jax.model.families.hybrid import HybridFamily
from vhred_jax.model.families.mixture import MixtureFamily
from vhred_jax.model.families.piecewise import PiecewiseFamily
from vhred_jax.model.layers import LayerStyle


class LatentNetwork(nn.Module):
    """Tanh layers, then the family's own. Given the prior, it gives the posterior."""

    family: nn.Module
    hidden_size: int
    layers: int
    style: LayerStyle

    @nn.compact
    def __call__(self, inputs: jax.Array, prior: Distribution | None = None) -> Distribution:
        for name in ("first", "second")[: self.layers]:
            inputs = jnp.tanh(self.style.dense(self.hidden_size, name)(inputs))
        family = self.family.copy(parent=self, name="own")
        nn.share_scope(self, family)
        return family(inputs, prior)


def built_in_family(config: ModelConfig, style: LayerStyle) -> nn.Module:
    size, pieces, is_free = config.latent_size, config.latent_pieces, config.piecewise_heights == "free"
    families = {
        "gaussian": GaussianFamily(size, config.variance_scale, style, parent=None),
        "mixture": MixtureFamily(size, config.prior_components, config.variance_scale, style, parent=None),
        "piecewise": PiecewiseFamily(size, pieces, is_free, style, parent=None),
        "hybrid": HybridFamily(size, pieces, is_free, config.variance_scale, style, parent=None),
    }
    return families[config.latent_family]
