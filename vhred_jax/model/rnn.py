"""A recurrent layer with its weights, and the two networks that read a dialogue."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from vhred_jax.batching.lanes import Lanes
from vhred_jax.config import Config
from vhred_jax.model.cells import Cell, CellInput, CellOutput
from vhred_jax.model.layers import Affine, matrix_initializer
from vhred_jax.model.recurrence import final_states, recur


class Rnn(nn.Module):
    """The same weights over a packed grid (`__call__`) or for one step of decoding (`step`)."""

    config: Config
    cell: Cell

    def setup(self) -> None:
        cell = self.cell
        self.input = Affine(self.config, cell.input_width)
        weights = {"recurrent": self.param("recurrent", self._initial_recurrent, (cell.size, cell.input_width))}
        if cell.gated_size:
            weights["selected"] = self.param("selected", matrix_initializer(self.config), (cell.gated_size, cell.size))
        self.weights = weights

    def project(self, inputs: jax.Array) -> jax.Array:
        """The inputs' share of every gate: one product for all rows, outside the loop."""
        return self.input(inputs)

    def __call__(self, lanes: Lanes, inputs: CellInput, initial: jax.Array) -> CellOutput:
        return recur(self.cell, dict(self.weights), lanes, inputs, initial)

    def step(self, state: jax.Array, inputs: CellInput) -> CellOutput:
        return self.cell.step(self.weights, state, inputs)

    @nn.nowrap
    def _initial_recurrent(self, key: jax.Array, shape: tuple[int, int]) -> jax.Array:
        """The paper makes each block of a GRU orthogonal, and the candidate's block of an LSTM."""
        size = self.cell.size
        weights = matrix_initializer(self.config)(key, shape)
        if self.config.initializer == "paper":
            for block in range(3) if self.cell.kind == "gru" else [3]:
                orthogonal = jax.random.orthogonal(jax.random.fold_in(key, block), size)
                weights = weights.at[:, block * size : (block + 1) * size].set(orthogonal)
        return weights


class Encoder(nn.Module):
    """Sequences -> the final states of a stack of GRUs per direction, then perhaps a pool of each stack's outputs."""

    config: Config
    size: int
    layers: int = 1
    is_pooled: bool = False

    @nn.compact
    def __call__(self, lanes: Lanes, inputs: jax.Array, initial: jax.Array) -> jax.Array:
        """[directions, rows, width] and [sequences, encoded] -> [sequences, encoded].

        The pool is one more than the maximum, so that zero stands for a sequence of which nothing has been read.
        """
        final_size = len(inputs) * self.layers * self.size
        starts, finals, outputs = jnp.split(initial[:, :final_size], len(inputs), axis=1), [], []
        for name, own, start in zip(("forward", "backward"), inputs, starts, strict=False):
            states = _gru_stack(self.config, name, self.size, lanes, own, start)
            finals.append(final_states(lanes, states))
            outputs.append(states[:, -self.size :])
        if self.is_pooled:
            raised = jnp.where(lanes.position[:, None] >= 0, jnp.concatenate(outputs, axis=1) + 1, 0)
            finals.append(initial[:, final_size:].at[lanes.sequence].max(raised))
        return jnp.concatenate(finals, axis=1)


class Context(nn.Module):
    """A stack of GRUs over the encoded turns of a dialogue. A conversation's latent rides at the end of its state."""

    config: Config

    @nn.compact
    def __call__(self, lanes: Lanes, encoded: jax.Array, initial: jax.Array) -> jax.Array:
        """[rows, encoded] and [dialogues, state] -> [rows, state], the state after each turn."""
        config = self.config
        if config.context_projection:
            encoded = jnp.tanh(Affine(config, config.context_size, name="projection")(encoded))
        start, latent = jnp.split(initial, [config.context_layers * config.context_size], axis=1)
        inputs = jnp.concatenate([encoded, latent[lanes.sequence]], axis=1)
        states = _gru_stack(config, "rnn", config.context_size, lanes, inputs, start)
        return jnp.concatenate([states, latent[lanes.sequence]], axis=1)


def _gru_stack(config: Config, name: str, size: int, lanes: Lanes, inputs: jax.Array, initial: jax.Array) -> jax.Array:
    """[rows, layers * size] the states of as many layers as `initial` has room for, each reading the one below."""
    states = []
    for layer, start in enumerate(jnp.split(initial, initial.shape[1] // size, axis=1)):
        rnn = Rnn(config, Cell("gru", size, config.precision), name=f"{name}_{layer + 1}" if layer else name)
        inputs = rnn(lanes, CellInput(rnn.project(inputs)), start).state
        states.append(inputs)
    return jnp.concatenate(states, axis=1)
