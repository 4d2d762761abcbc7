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
    """A turn's tokens -> the final state of one GRU per direction."""

    config: Config

    @nn.compact
    def __call__(self, lanes: Lanes, embedded: jax.Array, initial: jax.Array) -> jax.Array:
        """[directions, rows, embedding] and [turns, directions * encoder] -> [turns, directions * encoder]."""
        cell = Cell("gru", self.config.encoder_size, self.config.precision)
        finals = []
        for name, inputs, start in zip(
            ("forward", "backward"), embedded, jnp.split(initial, len(embedded), 1), strict=False
        ):
            rnn = Rnn(self.config, cell, name=name)
            finals.append(final_states(lanes, rnn(lanes, CellInput(rnn.project(inputs)), start).state))
        return jnp.concatenate(finals, axis=1)


class Context(nn.Module):
    """A GRU over the encoded turns of a dialogue."""

    config: Config

    @nn.compact
    def __call__(self, lanes: Lanes, encoded: jax.Array, initial: jax.Array) -> jax.Array:
        """[rows, encoded] and [dialogues, context] -> [rows, context], the state after each turn."""
        config = self.config
        if config.context_projection:
            encoded = jnp.tanh(Affine(config, config.context_size, name="projection")(encoded))
        rnn = Rnn(config, Cell("gru", config.context_size, config.precision), name="rnn")
        return rnn(lanes, CellInput(rnn.project(encoded)), initial).state
