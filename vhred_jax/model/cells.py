"""One step of a GRU or LSTM, given its inputs' projections."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from vhred_jax.model.layers import matmul

Weights = dict[str, jax.Array]
# product(name, x) is x @ weights[name]. Cells ask for products this way so that `recurrence` can
# record them on the way forward, and skip them on the way back.
Product = Callable[[str, jax.Array], jax.Array]


class CellInput(NamedTuple):
    projected: jax.Array  # [rows, cell.input_width] everything that does not depend on the state
    condition: jax.Array | None = None  # [rows, cell.gated_size] for a gated cell


class CellOutput(NamedTuple):
    state: jax.Array  # [rows, cell.state_size]; its first `size` columns are the output
    selected: jax.Array | None = None  # [rows, cell.gated_size] the condition after its gate


@dataclasses.dataclass(frozen=True)
class Cell:
    """Projections are blocks side by side: the gates, the candidate, then the condition's gate if there is one."""

    kind: str  # gru or lstm
    size: int
    precision: str
    gated_size: int = 0

    @property
    def blocks(self) -> int:
        return 3 if self.kind == "gru" else 4

    @property
    def input_width(self) -> int:
        return self.blocks * self.size + self.gated_size

    @property
    def state_size(self) -> int:
        """An LSTM's state is its output and its memory."""
        return self.size if self.kind == "gru" else 2 * self.size

    def step(self, weights: Weights, state: jax.Array, inputs: CellInput) -> CellOutput:
        return self(lambda name, operand: matmul(operand, weights[name], self.precision), state, inputs)

    def __call__(self, product: Product, state: jax.Array, inputs: CellInput) -> CellOutput:
        output, memory = state[:, : self.size], state[:, self.size :]
        cuts = [self.size * block for block in range(1, self.blocks + 1)]
        *given_gates, given_candidate, given_selection = jnp.split(inputs.projected, cuts, axis=1)
        *own_gates, own_candidate, own_selection = jnp.split(product("recurrent", output), cuts, axis=1)
        gates = [_sigmoid(given + own) for given, own in zip(given_gates, own_gates, strict=True)]

        selected = None
        if inputs.condition is not None:
            selected = _sigmoid(given_selection + own_selection) * inputs.condition
            given_candidate += product("selected", selected)

        if self.kind == "gru":
            reset, update = gates
            return CellOutput(output + update * (jnp.tanh(given_candidate + reset * own_candidate) - output), selected)
        admit, keep, emit = gates
        memory = keep * memory + admit * jnp.tanh(given_candidate + own_candidate)
        return CellOutput(jnp.concatenate([emit * jnp.tanh(memory), memory], axis=1), selected)


def _sigmoid(x: jax.Array) -> jax.Array:
    """Through tanh, which XLA fuses with its neighbours; `jax.nn.sigmoid` is an exponential and a division."""
    return 0.5 * jnp.tanh(0.5 * x) + 0.5
