"""The RNN that writes a turn, and the ways in which context and z reach it."""

from typing import Annotated, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from vhred_jax.arrays import PyTree
from vhred_jax.kernels.layouts import Layout
from vhred_jax.model.context import side_by_side
from vhred_jax.model.rnn import CellCondition, Stack, run, state_from, state_size


class Conditioning(NamedTuple):
    """What a reply's condition adds to each of its steps. It is computed once for the reply."""

    cell_condition: CellCondition = CellCondition()
    to_output: Annotated[jax.Array, "replies features"] | None = None


class Decoded(NamedTuple):
    features: Annotated[jax.Array, "rows features"]  # for the softmax
    hidden: Annotated[jax.Array, "rows size"]  # the layers' outputs, summed
    state: tuple[PyTree, ...]  # of each layer, at every row


class Decoder(nn.Module):
    """Previous tokens and a condition [context; z] -> the features that the softmax reads.

    In a stack, each further layer reads the sum of the outputs below it, and adds its own.
    """

    stack: Stack
    conditioning: str  # as `ModelConfig.conditioning`
    projection_size: int | None  # of the layer before the softmax, if there is one

    @nn.compact
    def start(self, condition: Annotated[jax.Array, "replies condition"]) -> tuple[tuple[PyTree, ...], Conditioning]:
        """Each reply's first state, and its conditioning."""
        dense, like = self.stack.style.dense, self.stack.zero_state(1)
        state = state_from(jnp.tanh(dense(state_size(like), "bridge")(condition)), like)
        if self.conditioning == "initial_state":
            return state, Conditioning()
        projection_size = self.stack.projection_size
        if self.conditioning == "gated":
            # Only the condition's own gate, the last block of the cell's projection, sees it directly.
            to_gate = dense(condition.shape[1], "condition_to_cell", use_bias=False)(condition)
            return state, Conditioning(CellCondition(jnp.pad(to_gate, ((0, 0), (projection_size, 0))), condition))
        to_cell, to_output = condition, None
        if projection_size:
            to_cell = dense(projection_size, "condition_to_cell", use_bias=False)(condition)
        if self.projection_size:
            to_output = dense(self.projection_size, "condition_to_output", use_bias=False)(condition)
        return state, Conditioning(CellCondition(to_cell), to_output)

    @nn.compact
    def __call__(
        self,
        layout: Layout,
        embedded: Annotated[jax.Array, "rows embedding"],
        conditioning: Conditioning,
        initial: tuple[PyTree, ...],
        dropout_mask: jax.Array | float = 1.0,
    ) -> Decoded:
        """`conditioning` and `initial` have a row for each sequence."""
        cell_condition, to_output = layout.spread(conditioning)
        gated_size = 0 if cell_condition.to_gate is None else cell_condition.to_gate.shape[1]
        first = run(layout, self.stack.layer("rnn", gated_size), embedded, initial[0], cell_condition)
        states, hidden = [first.state], first.hidden * dropout_mask
        for number, state in enumerate(initial[1:]):
            output = run(layout, self.stack.layer(f"upper_{number}"), hidden, state, CellCondition())
            states.append(output.state)
            hidden += output.hidden * dropout_mask
        features = hidden
        if self.projection_size:
            projection = self.stack.style.dense(self.projection_size, "projection")
            features = projection(side_by_side(hidden, embedded, first.selected))
        if to_output is not None:
            features += to_output
        return Decoded(features, hidden, tuple(states))
