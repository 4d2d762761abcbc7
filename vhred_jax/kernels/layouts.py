"""Ways to lay sequences out in rows. They offer the same few operations, so a module is written once for all.

Arrays with a value for each position have one leading axis, `rows`, whatever the layout.
"""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Annotated

import jax
import jax.numpy as jnp
from jax import lax

from vhred_jax.arrays import Array, PyTree
from vhred_jax.batching.lanes import GridShape, Lanes
from vhred_jax.kernels.recurrence import Cell, recur
from vhred_jax.kernels.rows import rows_of, rows_or_zero

jax.tree_util.register_static(GridShape)


class Layout(abc.ABC):
    sequence: Annotated[Array, "rows"]  # which sequence each row is part of; any, on padding
    position: Annotated[Array, "rows"]  # within that sequence; -1 on padding
    last_row: Annotated[Array, "sequences"]  # -1 for an empty sequence

    @abc.abstractmethod
    def scan(self, cell: Cell, weights: PyTree, inputs: PyTree, initial: PyTree) -> tuple[PyTree, PyTree]:
        """The cell's state and outputs at every row, each sequence starting from its row of `initial`."""

    def scan_together(
        self, cell: Cell, weights: Sequence[PyTree], inputs: Sequence[PyTree], initial: Sequence[PyTree]
    ) -> list[tuple[PyTree, PyTree]]:
        """`scan` with each of several sets of arguments, such as an encoder's two directions."""
        return [self.scan(cell, *each) for each in zip(weights, inputs, initial, strict=True)]

    def spread(self, by_sequence: PyTree) -> PyTree:
        """Each sequence's value at all of its rows."""
        return rows_of(by_sequence, self.sequence)

    def last(self, by_row: PyTree) -> PyTree:
        """Each sequence's value at its last row; zero for an empty one."""
        return rows_or_zero(by_row, self.last_row)

    @property
    def lengths(self) -> Annotated[jax.Array, "sequences"]:
        return jnp.where(self.last_row >= 0, self.position[self.last_row] + 1, 0)


class Padded(Layout):
    """Every sequence has `width` rows. This is plain JAX, so every transformation works on it."""

    def __init__(self, lengths: Annotated[jax.Array, "sequences"], width: int) -> None:
        self._width = width
        self.sequence, position = jnp.divmod(jnp.arange(len(lengths) * width), width)
        self.position = jnp.where(position < lengths[self.sequence], position, -1)
        self.last_row = jnp.where(lengths > 0, jnp.arange(len(lengths)) * width + lengths - 1, -1)

    def scan(self, cell: Cell, weights: PyTree, inputs: PyTree, initial: PyTree) -> tuple[PyTree, PyTree]:
        def step(state: PyTree, given: PyTree) -> tuple[PyTree, PyTree]:
            state, outputs = cell(weights, state, given)
            return state, (state, outputs)

        by_step = jax.tree.map(lambda each: each.reshape(-1, self._width, *each.shape[1:]).swapaxes(0, 1), inputs)
        _, results = lax.scan(step, initial, by_step)
        return jax.tree.map(lambda each: each.swapaxes(0, 1).reshape(-1, *each.shape[2:]), results)


class Packed(Layout):
    """A grid without holes (see `batching.lanes`), for speed. It has gradients, but no forward-mode derivatives."""

    def __init__(self, lanes: Lanes) -> None:
        self._lanes, self.shape = lanes, lanes.shape
        self.sequence, self.position, self.last_row = lanes.sequence, lanes.position, lanes.last_row

    def scan(self, cell: Cell, weights: PyTree, inputs: PyTree, initial: PyTree) -> tuple[PyTree, PyTree]:
        return recur(cell, weights, self._lanes, inputs, initial)

    def scan_together(
        self, cell: Cell, weights: Sequence[PyTree], inputs: Sequence[PyTree], initial: Sequence[PyTree]
    ) -> list[tuple[PyTree, PyTree]]:
        if self.shape.tuning.spares_arithmetic or len(weights) == 1:
            return super().scan_together(cell, weights, inputs, initial)
        # One loop of batched products takes half the launches.
        stacked = (jax.tree.map(lambda *each: jnp.stack(each), *trees) for trees in (weights, inputs, initial))
        results = jax.vmap(lambda *arguments: self.scan(cell, *arguments))(*stacked)
        return [rows_of(results, number) for number in range(len(weights))]


@dataclasses.dataclass(frozen=True)
class OneStep(Layout):
    """Every row is the next position of a sequence of its own, as in decoding."""

    rows: int

    @property
    def sequence(self) -> jax.Array:  # type: ignore[override]
        return jnp.arange(self.rows)

    def scan(self, cell: Cell, weights: PyTree, inputs: PyTree, initial: PyTree) -> tuple[PyTree, PyTree]:
        return cell(weights, initial, inputs)

    def spread(self, by_sequence: PyTree) -> PyTree:
        return by_sequence

    def last(self, by_row: PyTree) -> PyTree:
        return by_row


def as_layout(layout: Layout | Lanes) -> Layout:
    """A batch from the host holds its grids as plain arrays."""
    return Packed(layout) if isinstance(layout, Lanes) else layout
