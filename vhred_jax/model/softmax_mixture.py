"""A mixture of softmaxes (Yang et al. 2018), which can express what one softmax over narrow features cannot.

The components share the softmax's table. Each adds its own offset to the decoder's features.
"""

from typing import Annotated, NamedTuple

import flax.linen as nn
import jax

from vhred_jax.model.layers import LayerStyle


class Components(NamedTuple):
    features: Annotated[jax.Array, "rows components features"]
    log_weights: Annotated[jax.Array, "rows components"]

    def mixed_nats(self, nats: Annotated[jax.Array, "rows components"]) -> Annotated[jax.Array, "rows"]:
        return -jax.nn.logsumexp(self.log_weights - nats, axis=1)

    def mixed_logits(
        self, logits: Annotated[jax.Array, "rows components classes"]
    ) -> Annotated[jax.Array, "rows classes"]:
        return jax.nn.logsumexp(self.log_weights[:, :, None] + jax.nn.log_softmax(logits), axis=1)


class SoftmaxMixture(nn.Module):
    components: int
    style: LayerStyle

    @nn.compact
    def __call__(self, features: jax.Array, hidden: jax.Array) -> Components:
        rows, width = features.shape
        offsets = self.style.dense(self.components * width, name="offsets")(hidden)
        log_weights = jax.nn.log_softmax(self.style.dense(self.components, name="weights")(hidden))
        return Components(features[:, None] + offsets.reshape(rows, self.components, width), log_weights)
