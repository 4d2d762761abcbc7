"""One step of a GRU or an LSTM. All that does not depend on the state is projected beforehand, outside the loop."""

import dataclasses
from typing import Annotated, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from vhred_jax.kernels.recurrence import Product, ProductCell


class GruState(NamedTuple):
    hidden: jax.Array


class LstmState(NamedTuple):
    hidden: jax.Array
    memory: jax.Array


class CellInput(NamedTuple):
    projected: Annotated[jax.Array, "rows projection"]
    condition: Annotated[jax.Array, "rows condition"] | None = None  # for a cell that gates it


@dataclasses.dataclass(frozen=True)
class GatedCell(ProductCell):
    """A projection is blocks side by side: the gates, the candidate, then the condition's gate if there is one.

    A step gives the new state, and the condition after its gate (the paper's Twitter decoder).
    """

    size: int
    precision: str
    condition_size: int = 0
    gates: ClassVar[int]
    orthogonal_blocks: ClassVar[tuple[int, ...]]  # of the recurrent weights, as the paper starts them

    @property
    def projection_size(self) -> int:
        return (self.gates + 1) * self.size + self.condition_size

    def _activations(
        self, product: Product, hidden: jax.Array, inputs: CellInput
    ) -> tuple[list[jax.Array], jax.Array, jax.Array, jax.Array | None]:
        """The gates; the input's and the state's shares of the candidate; the gated condition."""
        cuts = [self.size * block for block in range(1, self.gates + 2)]
        *input_gates, input_share, input_selection = jnp.split(inputs.projected, cuts, axis=1)
        *state_gates, state_share, state_selection = jnp.split(product("recurrent", hidden), cuts, axis=1)
        gates = [_sigmoid(a + b) for a, b in zip(input_gates, state_gates, strict=True)]
        if inputs.condition is None:
            return gates, input_share, state_share, None
        selected = _sigmoid(input_selection + state_selection) * inputs.condition
        return gates, input_share + product("selected", selected), state_share, selected


class Gru(GatedCell):
    gates, orthogonal_blocks = 2, (0, 1, 2)

    def step(self, product: Product, state: GruState, inputs: CellInput) -> tuple[GruState, jax.Array | None]:
        (reset_gate, update_gate), input_share, state_share, selected = self._activations(product, state.hidden, inputs)
        candidate = jnp.tanh(input_share + reset_gate * state_share)
        return GruState(state.hidden + update_gate * (candidate - state.hidden)), selected


class Lstm(GatedCell):
    gates, orthogonal_blocks = 3, (3,)

    def step(self, product: Product, state: LstmState, inputs: CellInput) -> tuple[LstmState, jax.Array | None]:
        gates, input_share, state_share, selected = self._activations(product, state.hidden, inputs)
        input_gate, forget_gate, output_gate = gates
        memory = forget_gate * state.memory + input_gate * jnp.tanh(input_share + state_share)
        return LstmState(output_gate * jnp.tanh(memory), memory), selected


@dataclasses.dataclass(frozen=True)
class Mogrifier(ProductCell):
    """A cell before whose step the state and the input take turns to gate each other (Melis et al. 2020).

    The input then depends on the state, so it is projected inside the loop.
    """

    cell: GatedCell
    rounds: int
    precision: str

    def gate_shapes(self, input_size: int) -> dict[str, tuple[int, int]]:
        """Of each round's weights, in order. The state gates the input first."""
        shapes = ((self.cell.size, input_size), (input_size, self.cell.size))
        return {f"gate_{number}": shapes[number % 2] for number in range(self.rounds)}

    def step(
        self, product: Product, state: GruState | LstmState, inputs: tuple[jax.Array, CellInput]
    ) -> tuple[GruState | LstmState, jax.Array | None]:
        """`inputs` are the input itself, and what the cell gets besides its projection."""
        (given, rest), hidden = inputs, state.hidden
        for number, name in enumerate(self.gate_shapes(given.shape[1])):
            if number % 2:
                hidden = 2 * _sigmoid(product(name, given)) * hidden
            else:
                given = 2 * _sigmoid(product(name, hidden)) * given

        def with_gated_state(name: str, left: jax.Array) -> jax.Array:
            """What a GRU keeps of its state is not gated, or it could double at every step."""
            return product(name, hidden if name == "recurrent" else left)

        projected = rest.projected + product("input_kernel", given)
        return self.cell.step(with_gated_state, state, rest._replace(projected=projected))


def _sigmoid(x: jax.Array) -> jax.Array:
    """Through tanh, which XLA fuses with its neighbours; `jax.nn.sigmoid` is an exponential and a division."""
    return 0.5 * jnp.tanh(0.5 * x) + 0.5
