"""Recurrent layers: our GRU and LSTM, or any Flax cell, behind one interface."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from vhred_jax.arrays import PyTree
from vhred_jax.kernels.layouts import Layout
from vhred_jax.kernels.recurrence import Cell
from vhred_jax.model.cells import CellInput, GatedCell, Gru, GruState, Lstm, LstmState, Mogrifier
from vhred_jax.model.layers import LayerStyle

_CELLS: dict[str, type[Gru | Lstm]] = {"gru": Gru, "lstm": Lstm}


class CellCondition(NamedTuple):
    """What reaches a cell at every step besides its input."""

    to_cell: jax.Array | None = None  # added to our cells' projections; joined to a Flax cell's input
    to_gate: jax.Array | None = None  # for a cell that gates its condition

    def joined_to(self, projected: jax.Array) -> CellInput:
        return CellInput(projected if self.to_cell is None else projected + self.to_cell, self.to_gate)


class RnnOutput(NamedTuple):
    state: PyTree  # at every row
    hidden: Annotated[jax.Array, "rows size"]
    selected: Annotated[jax.Array, "rows condition"] | None = None  # the condition after its gate


class Rnn(nn.Module):
    """One of our cells, with its weights."""

    cell: GatedCell
    style: LayerStyle
    mogrifier_rounds: int = 0

    @nn.compact
    def prepare(self, inputs: jax.Array, cell_condition: CellCondition) -> tuple[Cell, PyTree, PyTree]:
        """The first arguments of `Layout.scan`. The inputs' share of every gate is one product, outside the loop."""
        cell = self.cell
        weights = {"recurrent": self.param("recurrent", self._initial_recurrent, (cell.size, cell.projection_size))}
        if cell.condition_size:
            weights["selected"] = self.param(
                "selected", self.style.matrix_initializer, (cell.condition_size, cell.size)
            )
        if self.mogrifier_rounds:
            return self._mogrified(weights, inputs, cell_condition)
        return cell, weights, cell_condition.joined_to(self.style.dense(cell.projection_size, "input")(inputs))

    @nn.nowrap
    def output(self, state: GruState | LstmState, selected: jax.Array | None) -> RnnOutput:
        return RnnOutput(state, state.hidden, selected)

    @nn.nowrap
    def _mogrified(
        self, weights: dict[str, jax.Array], inputs: jax.Array, cell_condition: CellCondition
    ) -> tuple[Cell, PyTree, PyTree]:
        mogrifier = Mogrifier(self.cell, self.mogrifier_rounds, self.style.precision)
        (rows, input_size), width = inputs.shape, self.cell.projection_size
        shapes = mogrifier.gate_shapes(input_size) | {"input_kernel": (input_size, width)}
        own = {name: self.param(name, self.style.matrix_initializer, shape) for name, shape in shapes.items()}
        bias = self.param("input_bias", nn.initializers.zeros, (width,), jnp.float32)
        return mogrifier, weights | own, (inputs, cell_condition.joined_to(jnp.broadcast_to(bias, (rows, width))))

    @nn.nowrap
    def _initial_recurrent(self, key: jax.Array, shape: tuple[int, int]) -> jax.Array:
        size, weights = self.cell.size, self.style.matrix_initializer(key, shape, jnp.float32)
        if self.style.initializer == "paper":
            for block in self.cell.orthogonal_blocks:
                orthogonal = jax.random.orthogonal(jax.random.fold_in(key, block), size, dtype=jnp.float32)
                weights = weights.at[:, block * size : (block + 1) * size].set(orthogonal)
        return weights


@dataclasses.dataclass(frozen=True)
class _EachLane:
    """A Flax cell sees one lane at a time, so it cannot let sequences influence each other."""

    cell: nn.RNNCellBase

    def __call__(self, variables: PyTree, state: PyTree, inputs: jax.Array) -> tuple[PyTree, jax.Array]:
        return jax.vmap(lambda *arguments: self.cell.apply(variables, *arguments))(state, inputs)  # type: ignore[return-value]


class FlaxRnn(nn.Module):
    """Any `nn.RNNCellBase`."""

    cell: nn.RNNCellBase

    def prepare(self, inputs: jax.Array, cell_condition: CellCondition) -> tuple[Cell, PyTree, PyTree]:
        if cell_condition.to_cell is not None:
            inputs = jnp.concatenate([inputs, cell_condition.to_cell], axis=1)
        if self.is_initializing():
            self.cell(self.cell.initialize_carry(jax.random.key(0), inputs[0].shape), inputs[0])
        cell, variables = self.cell.unbind()
        return _EachLane(cell), variables, inputs

    @nn.nowrap
    def output(self, state: PyTree, hidden: jax.Array) -> RnnOutput:
        return RnnOutput(state, hidden)


@dataclasses.dataclass(frozen=True)
class Stack:
    """The settings of some stacked recurrent layers."""

    cell: str | nn.RNNCellBase  # "gru", "lstm", or a Flax cell, whose `features` become `size`
    size: int
    layers: int
    style: LayerStyle
    mogrifier_rounds: int = 0  # for our cells

    def layer(self, name: str | None = None, condition_size: int = 0) -> Rnn | FlaxRnn:
        if isinstance(self.cell, str):
            cell = _CELLS[self.cell](self.size, self.style.precision, condition_size)
            return Rnn(cell, self.style, self.mogrifier_rounds, name=name)
        return FlaxRnn(self.cell.clone(features=self.size), name=name)

    @property
    def projection_size(self) -> int:
        """Of the input's share in our cells' gates and candidate. A Flax cell projects its input itself."""
        return (_CELLS[self.cell].gates + 1) * self.size if isinstance(self.cell, str) else 0

    def numbered_layers(self, name: str) -> list[Rnn | FlaxRnn]:
        return [self.layer(f"{name}_{number}" if number > 1 else name) for number in range(1, self.layers + 1)]

    def zero_state(self, rows: int) -> tuple[PyTree, ...]:
        """For each layer, the state before anything is read."""
        if isinstance(self.cell, str):
            zeros = jnp.zeros(self.size, jnp.float32)
            state = GruState(zeros) if self.cell == "gru" else LstmState(zeros, zeros)
        else:
            state = self.cell.clone(features=self.size).initialize_carry(jax.random.key(0), (self.size,))
        return (jax.tree.map(lambda each: jnp.broadcast_to(each, (rows, *each.shape)), state),) * self.layers


def run(
    layout: Layout, rnn: Rnn | FlaxRnn, inputs: jax.Array, initial: PyTree, cell_condition: CellCondition
) -> RnnOutput:
    return rnn.output(*layout.scan(*rnn.prepare(inputs, cell_condition), initial))


def run_together(
    layout: Layout, rnns: Sequence[Rnn | FlaxRnn], inputs: Sequence[jax.Array], initial: Sequence[PyTree]
) -> list[RnnOutput]:
    """Layers of one kind and size, each on its own inputs."""
    cells, weights, given = zip(
        *(rnn.prepare(own, CellCondition()) for rnn, own in zip(rnns, inputs, strict=True)), strict=True
    )
    return [rnns[0].output(*each) for each in layout.scan_together(cells[0], weights, given, initial)]


def state_size(state: PyTree) -> int:
    return sum(math.prod(each.shape[1:]) for each in jax.tree.leaves(state))


def state_from(columns: Annotated[jax.Array, "rows state_size"], like: PyTree) -> PyTree:
    """A state in the structure of `like`, such as a dense layer gives or a checkpoint stores."""
    leaves, structure = jax.tree.flatten(like)
    start, parts = 0, []
    for leaf in leaves:
        stop = start + math.prod(leaf.shape[1:])
        parts.append(columns[:, start:stop].reshape(len(columns), *leaf.shape[1:]))
        start = stop
    return jax.tree.unflatten(structure, parts)
