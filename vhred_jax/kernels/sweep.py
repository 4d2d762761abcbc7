"""The loop over a packed grid's steps, forwards or backwards. It runs only as many as the grid's contents need."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from vhred_jax.arrays import PyTree
from vhred_jax.batching.lanes import Lanes
from vhred_jax.kernels.rows import rows_of, where_rows

_UNROLLED_STEPS = 8  # XLA fuses a step's gates with the next one's reads; more would mostly add compiling


class Carry(NamedTuple):
    state: PyTree  # a row for each lane
    totals: PyTree = None  # anything else that passes from step to step


# (carry, a window of rows, which lanes are running) -> (carry, values for the window's rows)
Visit = Callable[[Carry, PyTree, jax.Array], tuple[Carry, PyTree]]


def sweep(visit: Visit, lanes: Lanes, rows: PyTree, carry: Carry, backwards: bool = False) -> tuple[PyTree, PyTree]:
    """The values that `visit` gives, by row, and the final totals. `carry.state` has a row for every lane.

    On the way back, padding rows stay zero. On the way forward they may get finite values without meaning.
    """
    widths = lanes.shape.widths
    _, shapes = jax.eval_shape(visit, carry, _window(rows, 0, widths[0]), jnp.ones(widths[0], bool))
    buffers = jax.tree.map(lambda each: jnp.zeros((lanes.shape.rows, *each.shape[1:]), each.dtype), shapes)
    run = _step_by_step if lanes.shape.tuning.spares_arithmetic else _in_blocks
    carry, buffers = run(visit, lanes, rows, carry, buffers, backwards)
    return buffers, carry.totals


def _step_by_step(
    visit: Visit, lanes: Lanes, rows: PyTree, carry: Carry, buffers: PyTree, backwards: bool
) -> tuple[Carry, PyTree]:
    """For CPUs: each step reads and writes one slice, and the last steps work on fewer lanes."""
    stride = -1 if backwards else 1

    def body(width: int, _: jax.Array, loop: tuple[jax.Array, PyTree, Carry, PyTree]) -> PyTree:
        step, window, carry, buffers = loop
        row = lanes.step_bounds[step]
        is_running = jnp.arange(width) < lanes.step_bounds[step + 1] - row
        carry, values = visit(carry, window, is_running)
        if backwards:  # the rows behind the running lanes hold later steps, which are done
            values = where_rows(is_running, values, _window(buffers, row, width))
        store = functools.partial(
            lax.dynamic_update_slice_in_dim, start_index=row, axis=0, allow_negative_indices=False
        )
        # The next window is read a step ahead: fused into the gates, the slice stops XLA from vectorising them.
        window = _window(rows, lanes.step_bounds[step + stride], width)
        return step + stride, window, carry, jax.tree.map(store, buffers, values)

    phases = list(zip(lanes.shape.widths, (0, *lanes.phase_ends), lanes.phase_ends, strict=False))
    for width, start, stop in phases[::stride]:
        first = jnp.int32(stop - 1 if backwards else start)
        carry = carry._replace(state=jax.tree.map(functools.partial(_resized, width), carry.state))
        loop = (first, _window(rows, lanes.step_bounds[first], width), carry, buffers)
        _, _, carry, buffers = lax.fori_loop(start, stop, functools.partial(body, width), loop)
    return carry, buffers


def _in_blocks(
    visit: Visit, lanes: Lanes, rows: PyTree, carry: Carry, buffers: PyTree, backwards: bool
) -> tuple[Carry, PyTree]:
    """For accelerators: one gather, a fixed number of steps and one scatter, before the next wait for the host."""
    shape, (width,) = lanes.shape, lanes.shape.widths
    block = min(shape.tuning.steps_per_trip, shape.most_steps)
    trips = 1 if block == shape.most_steps else (lanes.phase_ends[0] + block - 1) // block

    def body(trip: jax.Array, loop: tuple[Carry, PyTree]) -> tuple[Carry, PyTree]:
        carry, buffers = loop
        steps = block * (trips - 1 - trip if backwards else trip) + jnp.arange(block + 1)
        bounds = lanes.step_bounds[jnp.minimum(steps, shape.most_steps)]
        row = bounds[:-1, None] + jnp.arange(width)
        is_running = row < bounds[1:, None]
        carry, values = lax.scan(
            lambda carry, inputs: visit(carry, *inputs),
            carry,
            (rows_of(rows, row), is_running),
            reverse=backwards,
            unroll=_UNROLLED_STEPS,
        )
        target = jnp.where(is_running, row, shape.rows + jnp.arange(row.size).reshape(row.shape))
        return carry, jax.tree.map(
            lambda buffer, value: buffer.at[target].set(value, mode="drop", unique_indices=True), buffers, values
        )

    return lax.fori_loop(0, trips, body, (carry, buffers))


def _window(arrays: PyTree, row: jax.Array | int, width: int) -> PyTree:
    return jax.tree.map(lambda each: lax.dynamic_slice_in_dim(each, row, width, allow_negative_indices=False), arrays)


def _resized(width: int, state: jax.Array) -> jax.Array:
    return jnp.pad(state[:width], [(0, max(0, width - len(state)))] + [(0, 0)] * (state.ndim - 1))
