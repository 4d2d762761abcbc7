"""The RNN that writes a turn, and the ways in which context and z reach it."""

import dataclasses
from collections.abc import Callable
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


class Decoded(NamedTuple):
    features: jax.Array  # [rows, features] for the softmax
    hidden: jax.Array  # [rows, decoder] the layers' outputs, summed
    state: jax.Array  # [rows, state] of all layers


def decoder_cell(config: Config) -> Cell:
    gated = config.has_context and config.conditioning == "gated"
    condition_size = (
        config.context_state_size + config.speaker_size * config.has_speakers + config.latent_size * config.has_latent
    )
    return Cell(config.decoder, config.decoder_size, config.precision, condition_size * gated)


class Decoder(nn.Module):
    """Previous tokens and a condition [context; speaker; z] -> the features that the softmax reads.

    In a stack, each further layer reads the sum of the outputs below it, and adds its own.
    """

    config: Config

    def setup(self) -> None:
        config, cell = self.config, decoder_cell(self.config)
        self.rnn = Rnn(config, cell)
        self.upper = [Rnn(config, dataclasses.replace(cell, gated_size=0)) for _ in range(1, config.decoder_layers)]
        self.bridge = Affine(config, config.decoder_layers * cell.state_size)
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
    ) -> Decoded:
        """At every row. `steering` is per sequence; `keep` is the outputs' dropout mask."""
        steering = jax.tree.map(lambda each: each[lanes.sequence], steering)
        return self._run(lambda rnn, state, inputs: rnn(lanes, inputs, state), initial, embedded, steering, keep)

    def step(self, state: jax.Array, embedded: jax.Array, steering: Steering) -> Decoded:
        """After one more token."""
        return self._run(lambda rnn, state, inputs: rnn.step(state, inputs), state, embedded, steering, 1.0)

    def _run(
        self,
        advance: Callable[[Rnn, jax.Array, CellInput], CellOutput],
        state: jax.Array,
        embedded: jax.Array,
        steering: Steering,
        keep: jax.Array | float,
    ) -> Decoded:
        size, (first, *others) = self.config.decoder_size, jnp.split(state, self.config.decoder_layers, axis=1)
        projected = self.rnn.project(embedded)
        projected = projected if steering.to_cell is None else projected + steering.to_cell
        output = advance(self.rnn, first, CellInput(projected, steering.to_gate))
        states, hidden = [output.state], output.state[:, :size] * keep
        for rnn, own in zip(self.upper, others, strict=True):
            states.append(advance(rnn, own, CellInput(rnn.project(hidden))).state)
            hidden += states[-1][:, :size] * keep
        features = hidden
        if self.config.output_layer != "direct":
            seen = [hidden, embedded] if output.selected is None else [hidden, embedded, output.selected]
            features = self.projection(jnp.concatenate(seen, axis=1))
            features = features if steering.to_output is None else features + steering.to_output
        return Decoded(features, hidden, jnp.concatenate(states, axis=1))
