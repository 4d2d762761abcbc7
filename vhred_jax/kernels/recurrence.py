"""Running a cell along the lanes of a packed grid, and its gradient.

Autodiff cannot reverse a loop whose length depends on the data, so the way back is a second loop, which
differentiates one step at a time. That is right for any cell. A `ProductCell` gets a faster gradient.
"""

import abc
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from vhred_jax.arrays import PyTree
from vhred_jax.batching.lanes import Lanes
from vhred_jax.kernels.products import matmul, operand, transposed_matmul
from vhred_jax.kernels.rows import rows_of, rows_or_zero, where_rows, zero_unless
from vhred_jax.kernels.sweep import Carry, sweep

# (weights, state, inputs) -> (state, outputs), with a row for each lane. It must be hashable.
Cell = Callable[[PyTree, PyTree, PyTree], tuple[PyTree, PyTree]]
Product = Callable[[str, jax.Array], jax.Array]  # product(name, x) is x @ weights[name]


class ProductCell(abc.ABC):
    """A cell whose weights are all matrices, which it uses through `product` alone.

    The way forward records each product, so the way back need not compute it again. Each weight's gradient is then
    one large product after the loop, in place of a small one at every step.
    """

    precision: str

    @abc.abstractmethod
    def step(self, product: Product, state: PyTree, inputs: PyTree) -> tuple[PyTree, PyTree]: ...

    def __call__(self, weights: dict[str, jax.Array], state: PyTree, inputs: PyTree) -> tuple[PyTree, PyTree]:
        return self.step(lambda name, left: matmul(left, weights[name], self.precision), state, inputs)


class _Saved(NamedTuple):
    weights: PyTree
    lanes: Lanes
    inputs: PyTree
    previous: PyTree  # the state before each row
    products: list[jax.Array]  # of a `ProductCell`, by row, in the order in which it asked for them


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def recur(cell: Cell, weights: PyTree, lanes: Lanes, inputs: PyTree, initial: PyTree) -> tuple[PyTree, PyTree]:
    """The cell's state and outputs at every row, each sequence starting from its row of `initial`.

    Padding rows get finite values without meaning, which must not reach the loss.
    """
    return _forward(cell, weights, lanes, inputs, initial)[0]


def _forward(cell: Cell, weights: PyTree, lanes: Lanes, inputs: PyTree, initial: PyTree) -> tuple[PyTree, _Saved]:
    if isinstance(cell, ProductCell):
        matrices = {name: operand(each, cell.precision) for name, each in weights.items()}

    def advance(carry: Carry, window: PyTree, is_running: jax.Array) -> tuple[Carry, PyTree]:
        del is_running  # what the other lanes compute is never read
        position, sequence, given = window
        previous, products = where_rows(position == 0, rows_of(initial, sequence), carry.state), []
        if isinstance(cell, ProductCell):

            def product(name: str, left: jax.Array) -> jax.Array:
                products.append(matmul(left, matrices[name], cell.precision))
                return products[-1]

            state, outputs = cell.step(product, previous, given)
        else:
            state, outputs = cell(weights, previous, given)
        return Carry(state), ((state, outputs), previous, products)

    rows = (lanes.position, lanes.sequence, inputs)
    (results, previous, products), _ = sweep(advance, lanes, rows, Carry(_zero_lanes(lanes, initial)))
    return results, _Saved(weights, lanes, inputs, previous, products)


def _backward(cell: Cell, saved: _Saved, d_results: PyTree) -> tuple[PyTree, None, PyTree, PyTree]:
    weights, lanes, inputs, previous, products = saved
    if isinstance(cell, ProductCell):
        matrices = {name: operand(each.T, cell.precision) for name, each in weights.items()}

    def retreat(carry: Carry, window: PyTree, is_running: jax.Array) -> tuple[Carry, PyTree]:
        position, (d_state, d_outputs), state, given, results = window
        d_result = (jax.tree.map(jnp.add, d_state, carry.state), d_outputs)
        if isinstance(cell, ProductCell):
            replay = functools.partial(_replay, cell, matrices)
            d_results, d_previous, d_given = jax.vjp(replay, results, state, given)[1](d_result)
            d_weights = None
        else:
            d_own, d_previous, d_given = jax.vjp(cell, weights, state, given)[1](zero_unless(is_running, d_result))
            d_weights, d_results = jax.tree.map(jnp.add, carry.totals, d_own), []
        return Carry(zero_unless(is_running & (position > 0), d_previous), d_weights), (d_previous, d_given, d_results)

    d_weights = None if isinstance(cell, ProductCell) else jax.tree.map(jnp.zeros_like, weights)
    rows, carry = (
        (lanes.position, d_results, previous, inputs, products),
        Carry(_zero_lanes(lanes, previous), d_weights),
    )
    (d_previous, d_inputs, d_products), d_weights = sweep(retreat, lanes, rows, carry, backwards=True)
    if isinstance(cell, ProductCell):
        d_weights = _weight_gradients(cell, saved, d_products)
    return d_weights, None, d_inputs, rows_or_zero(d_previous, lanes.first_row)


recur.defvjp(_forward, _backward)


def _replay(
    cell: ProductCell, matrices: dict[str, jax.Array], results: list[jax.Array], state: PyTree, inputs: PyTree
) -> tuple[PyTree, PyTree]:
    """A step whose products are known."""
    known = iter(results)
    return cell.step(lambda name, left: _recalled(cell.precision, left, matrices[name], next(known)), state, inputs)


def _weight_gradients(cell: ProductCell, saved: _Saved, d_products: list[jax.Array]) -> dict[str, jax.Array]:
    """Steps all rows at once to find each product's operand. A weight that is used twice gets both gradients."""
    gradients = jax.tree.map(jnp.zeros_like, saved.weights)
    known = zip(saved.products, d_products, strict=True)

    def product(name: str, left: jax.Array) -> jax.Array:
        result, d_result = next(known)
        gradients[name] += transposed_matmul(left, d_result, cell.precision)
        return result

    cell.step(product, saved.previous, saved.inputs)
    return gradients


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _recalled(precision: str, left: jax.Array, transposed_weight: jax.Array, result: jax.Array) -> jax.Array:
    """A product whose result is known, with the gradients of that result and of its left operand."""
    return result


_recalled.defvjp(
    lambda precision, left, transposed_weight, result: (result, transposed_weight),
    lambda precision, transposed_weight, d_result: (matmul(d_result, transposed_weight, precision), None, d_result),
)


def _zero_lanes(lanes: Lanes, state: PyTree) -> PyTree:
    return jax.tree.map(lambda each: jnp.zeros((lanes.shape.widths[0], *each.shape[1:]), each.dtype), state)
