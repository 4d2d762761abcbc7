"""The RNN over a dialogue's turns, and VHCR's latent g for the whole conversation (Park et al. 2018)."""

from typing import Annotated, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from vhred_jax.arrays import Array, PyTree
from vhred_jax.batching.batch import BothWays
from vhred_jax.kernels.layouts import Layout, as_layout
from vhred_jax.kernels.rows import where_rows
from vhred_jax.model.encoder import RnnEncoder
from vhred_jax.model.families.gaussian import Gaussian, GaussianFamily
from vhred_jax.model.latent import LatentNetwork
from vhred_jax.model.rnn import CellCondition, Stack, run, state_from, state_size


class ContextState(NamedTuple):
    layers: tuple[PyTree, ...]
    g: Annotated[jax.Array, "dialogues conversation_size"] | None = None


class ContextRnn(nn.Module):
    stack: Stack
    has_projection: bool

    @nn.compact
    def __call__(
        self, layout: Layout, encoded: Annotated[jax.Array, "rows width"], initial: ContextState
    ) -> tuple[ContextState, Annotated[jax.Array, "rows layers*size+conversation_size"]]:
        """After each turn: the state, and every layer's output with g."""
        if self.has_projection:
            encoded = jnp.tanh(self.stack.style.dense(self.stack.size, "projection")(encoded))
        g = layout.spread(initial.g)
        inputs, outputs = side_by_side(encoded, g), []
        for rnn, state in zip(self.stack.numbered_layers("rnn"), initial.layers, strict=True):
            outputs.append(run(layout, rnn, inputs, state, CellCondition()))
            inputs = outputs[-1].hidden
        return ContextState(tuple(each.state for each in outputs), g), side_by_side(
            *(each.hidden for each in outputs), g
        )


class ConversationLatent(nn.Module):
    context: Stack
    size: int
    hidden_size: int
    variance_scale: float

    def setup(self) -> None:
        style = self.context.style
        self.encoder = RnnEncoder(Stack("gru", self.context.size, 1, style), directions=2)
        self.network = LatentNetwork(GaussianFamily(self.size, self.variance_scale, style), self.hidden_size, 2, style)
        nn.share_scope(self, self.network)
        self.bridge = style.dense(state_size(self.context.zero_state(1)))

    def __call__(self, turns: BothWays, encoded: jax.Array) -> tuple[Gaussian, Gaussian]:
        """p(g), which is the standard normal, and q(g | turns). Without turns they are the same."""
        lengths = as_layout(turns.layout).lengths
        posterior = self.network(self.encoder.read(turns, encoded, len(lengths)).for_context)
        prior = Gaussian(jnp.zeros_like(posterior.mean), jnp.ones_like(posterior.variance))
        return prior, where_rows(lengths > 0, posterior, prior)

    def first_state(self, g: jax.Array) -> ContextState:
        return ContextState(state_from(jnp.tanh(self.bridge(g)), self.context.zero_state(1)), g)


def side_by_side(*arrays: Array | None) -> jax.Array:
    return jnp.concatenate([each for each in arrays if each is not None], axis=-1)
