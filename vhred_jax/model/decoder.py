"""The RNN that writes a turn, and the ways in which context and z reach it."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from vhred_jax.batching.lanes import Lanes
from vhred_jax.config import Config
from vhred_jax.model.cells import Cell, CellInput, CellOutput
from vhred_jax.model.layers import Affine
from vhred_jax.model.rnn import Rnn


class Steering(NamedTuple):
    """What a turn's condition adds to each of its steps. Computed once per turn; None where unused."""

    to_cell: jax.Array | None = None
    to_output: jax.Array | None = None
    to_gate: jax.Array | None = None  # the condition itself


def decoder_cell(config: Config) -> Cell:
    gated = config.has_context and config.conditioning == "gated"
    condition_size = config.context_size + config.latent_size * config.has_latent
    return Cell(config.decoder, config.decoder_size, config.precision, condition_size * gated)


class Decoder(nn.Module):
    """Previous tokens and a condition [context; z] -> the features that the softmax reads."""

    config: Config

    def setup(self) -> None:
        config, cell = self.config, decoder_cell(self.config)
        self.rnn = Rnn(config, cell)
        self.bridge = Affine(config, cell.state_size)
        self.condition_to_cell = Affine(config, cell.gated_size or cell.input_width, use_bias=False)
        self.condition_to_output = Affine(config, config.embedding_size, use_bias=False)
        self.projection = Affine(config, config.embedding_size)

    def start(self, condition: jax.Array) -> jax.Array:
        """[turns, condition] -> [turns, state]."""
        return jnp.tanh(self.bridge(condition))

    def steer(self, condition: jax.Array) -> Steering:
        if self.config.conditioning == "initial_state":
            return Steering()
        to_cell = self.condition_to_cell(condition)
        if self.config.conditioning == "gated":
            # Only the condition's own gate, the last block, sees it directly.
            other_blocks = self.rnn.cell.input_width - to_cell.shape[1]
            return Steering(to_cell=jnp.pad(to_cell, ((0, 0), (other_blocks, 0))), to_gate=condition)
        return Steering(to_cell, None if self.config.output_layer == "direct" else self.condition_to_output(condition))

    def __call__(
        self, lanes: Lanes, embedded: jax.Array, steering: Steering, initial: jax.Array, keep: jax.Array | float = 1.0
    ) -> tuple[jax.Array, jax.Array]:
        """Features and states at every row. `steering` is per sequence; `keep` is the outputs' dropout mask."""
        steering = jax.tree.map(lambda each: each[lanes.sequence], steering)
        output = self.rnn(lanes, self._cell_input(embedded, steering), initial)
        return self._features(output, embedded, steering, keep), output.state

    def step(self, state: jax.Array, embedded: jax.Array, steering: Steering) -> tuple[jax.Array, jax.Array]:
        """Features and states after one more token."""
        output = self.rnn.step(state, self._cell_input(embedded, steering))
        return self._features(output, embedded, steering, 1.0), output.state

    def _cell_input(self, embedded: jax.Array, steering: Steering) -> CellInput:
        projected = self.rnn.project(embedded)
        return CellInput(projected if steering.to_cell is None else projected + steering.to_cell, steering.to_gate)

    def _features(
        self, output: CellOutput, embedded: jax.Array, steering: Steering, keep: jax.Array | float
    ) -> jax.Array:
        hidden = output.state[:, : self.config.decoder_size] * keep
        if self.config.output_layer == "direct":
            return hidden
        seen = [hidden, embedded] if output.selected is None else [hidden, embedded, output.selected]
        features = self.projection(jnp.concatenate(seen, axis=1))
        return features if steering.to_output is None else features + steering.to_output
