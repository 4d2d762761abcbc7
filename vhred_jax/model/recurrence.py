"""Running a cell along the lanes of a packed grid.

The loop runs only as many steps as the grid's contents need, which autodiff cannot reverse, so the
gradient is written out. That also lets all weight gradients leave the loop, as one large product each.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from vhred_jax.batching.lanes import Lanes
from vhred_jax.model.cells import Cell, CellInput, CellOutput, Weights
from vhred_jax.model.layers import matmul

jax.tree_util.register_dataclass(
    Lanes, ["sequence", "position", "first_row", "last_row", "step_bounds", "phase_ends"], ["widths"]
)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def recur(cell: Cell, weights: Weights, lanes: Lanes, inputs: CellInput, initial: jax.Array) -> CellOutput:
    """The cell's output at every row, each sequence starting from its row of `initial` [sequences, state].

    Padding rows get finite values without meaning, which must not reach the loss.
    """
    return _forward(cell, weights, lanes, inputs, initial)[0]


def final_states(lanes: Lanes, states: jax.Array) -> jax.Array:
    """[sequences, state] each sequence's last state; zero for those that are not in this grid."""
    return rows_or_zero(states, lanes.last_row)


def sequence_lengths(lanes: Lanes) -> jax.Array:
    """[sequences] zero for those that are not in this grid."""
    return jnp.where(lanes.last_row >= 0, lanes.position[lanes.last_row] + 1, 0)


def usable(lanes: Lanes, rows: Any) -> Any:
    """Arrays by row, without the last window of rows, which is always padding."""
    return jax.tree.map(lambda each: each[: len(lanes.position) - lanes.widths[0]], rows)


def rows_or_zero(table: jax.Array, index: jax.Array) -> jax.Array:
    return jnp.where(index[:, None] >= 0, table[index], 0)


def _forward(
    cell: Cell, weights: Weights, lanes: Lanes, inputs: CellInput, initial: jax.Array
) -> tuple[CellOutput, Any]:
    def advance(window: Any, state: jax.Array, is_running: jax.Array) -> tuple[jax.Array, Any]:
        del is_running  # the other lanes write to rows that the next step overwrites
        position, sequence, given = window
        previous = jnp.where(position[:, None] == 0, initial[sequence], state)
        products = {}

        def product(name: str, operand: jax.Array) -> jax.Array:
            products[name] = matmul(operand, weights[name], cell.precision)
            return products[name]

        output = cell(product, previous, given)
        return output.state, (output, previous, products)

    outputs, previous, products = _sweep(
        advance, lanes, (lanes.position, lanes.sequence, inputs), cell.state_size, backwards=False
    )
    return outputs, (weights, lanes, inputs, previous, products)


def _backward(cell: Cell, saved: Any, d_outputs: CellOutput) -> tuple[Weights, None, CellInput, jax.Array]:
    weights, lanes, inputs, previous, products = saved
    transposed = {name: weight.T for name, weight in weights.items()}

    def replay(state: jax.Array, given: CellInput, results: Weights) -> CellOutput:
        return cell(lambda name, x: _recalled(cell.precision, x, transposed[name], results[name]), state, given)

    def retreat(window: Any, d_state: jax.Array, is_running: jax.Array) -> tuple[jax.Array, Any]:
        position, d_output, *primals = window
        d_output = d_output._replace(state=d_output.state + d_state)
        gradients = jax.vjp(replay, *primals)[1](d_output)
        return jnp.where((is_running & (position > 0))[:, None], gradients[0], 0), gradients

    rows = (lanes.position, d_outputs, previous, inputs, products)
    d_previous, d_inputs, d_products = _sweep(retreat, lanes, rows, cell.state_size, backwards=True)
    d_weights = {}

    def weight_gradient(name: str, operand: jax.Array) -> jax.Array:
        d_weights[name] = matmul(operand.T, d_products[name], cell.precision)
        return products[name]

    cell(weight_gradient, previous, inputs)
    return d_weights, None, d_inputs, rows_or_zero(d_previous, lanes.first_row)


recur.defvjp(_forward, _backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _recalled(precision: str, operand: jax.Array, transposed: jax.Array, result: jax.Array) -> jax.Array:
    """A product whose result is known, with the gradients of that result and of its operand."""
    return result


_recalled.defvjp(
    lambda precision, operand, transposed, result: (result, transposed),
    lambda precision, transposed, d_result: (matmul(d_result, transposed, precision), None, d_result),
)


def _sweep(
    step: Callable[..., tuple[jax.Array, Any]], lanes: Lanes, rows: Any, state_size: int, backwards: bool
) -> Any:
    """Call `step(window of rows, state, running lanes)` for each step, and gather what it returns by row."""
    widest = lanes.widths[0]
    state = jnp.zeros((widest, state_size))
    _, shapes = jax.eval_shape(step, _window(rows, lanes.step_bounds[0], widest), state, jnp.ones(widest, bool))
    buffers = jax.tree.map(lambda each: jnp.zeros((len(lanes.position), *each.shape[1:]), each.dtype), shapes)
    stride = -1 if backwards else 1

    def body(_: jax.Array, carry: Any) -> Any:
        index, window, state, buffers = carry
        row, width = lanes.step_bounds[index], len(state)
        is_running = jnp.arange(width) < lanes.step_bounds[index + 1] - row
        state, values = step(window, state, is_running)

        def store(buffer: jax.Array, value: jax.Array) -> jax.Array:
            if backwards:  # the rows behind the running lanes hold later steps, which are done
                value = jnp.where(is_running[:, None], value, _window(buffer, row, width))
            return lax.dynamic_update_slice_in_dim(buffer, value, row, 0, allow_negative_indices=False)

        # The next window is read a step ahead: fused into the gates, the slice stops XLA from vectorising them.
        window = _window(rows, lanes.step_bounds[index + stride], width)
        return index + stride, window, state, jax.tree.map(store, buffers, values)

    phases = list(zip(lanes.widths, (0, *lanes.phase_ends), lanes.phase_ends, strict=False))
    for width, start, stop in phases[::stride]:
        first = jnp.int32(stop - 1 if backwards else start)
        state = jnp.pad(state[:width], ((0, max(0, width - len(state))), (0, 0)))
        window = _window(rows, lanes.step_bounds[first], width)
        _, _, state, buffers = lax.fori_loop(start, stop, body, (first, window, state, buffers))
    return buffers


def _window(arrays: Any, row: jax.Array, width: int) -> Any:
    return jax.tree.map(lambda each: lax.dynamic_slice_in_dim(each, row, width, allow_negative_indices=False), arrays)
