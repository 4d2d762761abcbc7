"""An exact softmax's cross-entropy, in chunks of rows so that all logits never exist at once."""

import functools
from collections.abc import Callable
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from vhred_jax.arrays import PyTree
from vhred_jax.kernels.products import matmul, operand, transposed_matmul


class Softmax(NamedTuple):
    table: Annotated[jax.Array, "classes features"]
    bias: Annotated[jax.Array, "classes"]

    def logits(self, features: jax.Array, precision: str) -> Annotated[jax.Array, "rows classes"]:
        return matmul(features, self.table.T, precision) + self.bias


class Chunking(NamedTuple):
    """How the work is done. Every choice gives the same values and gradients, but for the precision."""

    precision: str
    rows: int  # the most whose logits exist at once
    expects_sum: bool  # whether the loss probably weighs all rows alike


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def cross_entropy(
    how: Chunking, softmax: Softmax, features: jax.Array, targets: jax.Array, is_scored: jax.Array
) -> Annotated[jax.Array, "rows"]:
    """-log p(target) in nats, or zero where the row is not scored. Chunks after the last scored row cost nothing."""
    matrix = operand(softmax.table.T, how.precision)

    def chunk(totals: None, features: jax.Array, targets: jax.Array) -> tuple[None, jax.Array]:
        logits = matmul(features, matrix, how.precision) + softmax.bias
        return totals, jax.nn.logsumexp(logits, axis=1) - _of_targets(logits, targets)

    _, nats = _over_chunks(chunk, None, (features, targets), is_scored, how.rows)
    return jnp.where(is_scored, nats, 0)


def _forward(how: Chunking, *arguments: PyTree) -> tuple[jax.Array, PyTree]:
    """A sum's gradient is known up to a factor as soon as its logits are. Then none are stored or computed twice."""
    if not how.expects_sum:
        return cross_entropy(how, *arguments), (arguments, None)
    softmax, features, targets, is_scored = arguments
    sweep = _sweep(how, softmax, features, targets, is_scored.astype(jnp.float32))
    return jnp.where(is_scored, sweep.nats, 0), (arguments, sweep)


def _backward(how: Chunking, saved: PyTree, d_nats: jax.Array) -> tuple[Softmax, jax.Array, None, None]:
    (softmax, features, targets, is_scored), sweep = saved
    d_nats = jnp.where(is_scored, d_nats, 0)
    if sweep is None:
        sweep = _sweep(how, softmax, features, targets, d_nats)
        expected = sweep.features_by_class
    else:
        # Rows whose weight is not the first one's are corrected. For a sum there are none, and that loop never runs.
        factor = d_nats[jnp.argmax(is_scored)]
        excess = jnp.where(is_scored, d_nats - factor, 0)
        expected = _sweep(how, softmax, features, targets, excess, factor * sweep.features_by_class).features_by_class
    # Each gradient is what the softmax expects, less what the targets are.
    d_table = expected[:-1].T.at[targets].add(-d_nats[:, None] * features)
    d_features = d_nats[:, None] * (sweep.mean_table_row - operand(softmax.table[targets], how.precision))
    return Softmax(d_table, expected[-1].at[targets].add(-d_nats)), d_features, None, None


cross_entropy.defvjp(_forward, _backward)


class _Sweep(NamedTuple):
    nats: Annotated[jax.Array, "rows"]
    mean_table_row: Annotated[jax.Array, "rows features"]  # under each row's probabilities
    features_by_class: Annotated[jax.Array, "features+1 classes"]  # and a one, summed by weight times probability


def _sweep(
    how: Chunking,
    softmax: Softmax,
    features: jax.Array,
    targets: jax.Array,
    weights: jax.Array,
    added_to: jax.Array | None = None,
) -> _Sweep:
    """All that needs the logits. They are never normalised: the small operands are, which saves passes over memory."""
    precision = how.precision
    table, matrix = operand(softmax.table, precision), operand(softmax.table.T, precision)

    def chunk(total: jax.Array, features: jax.Array, targets: jax.Array, weights: jax.Array) -> PyTree:
        logits = matmul(features, matrix, precision) + softmax.bias
        peak = logits.max(axis=1, keepdims=True)
        exponentials = operand(jnp.exp(logits - peak), precision)
        sums = exponentials.sum(axis=1, keepdims=True, dtype=jnp.float32)
        scaled = jnp.pad(features, ((0, 0), (0, 1)), constant_values=1) * (weights[:, None] / sums)
        nats = (peak + jnp.log(sums))[:, 0] - _of_targets(logits, targets)
        return total + transposed_matmul(scaled, exponentials, precision), (
            nats,
            matmul(exponentials, table, precision) / sums,
        )

    total = jnp.zeros((features.shape[1] + 1, len(table)), jnp.float32) if added_to is None else added_to
    inputs = (features, targets, weights)
    total, by_row = _over_chunks(chunk, total, inputs, weights != 0, how.rows, may_be_empty=added_to is not None)
    return _Sweep(*by_row, features_by_class=total)  # type: ignore[misc]


def _of_targets(logits: jax.Array, targets: jax.Array) -> jax.Array:
    return jnp.take_along_axis(logits, targets[:, None], axis=1)[:, 0]


def _over_chunks(
    chunk: Callable[..., tuple[PyTree, PyTree]],
    totals: PyTree,
    inputs: tuple[jax.Array, ...],
    is_needed: jax.Array,
    chunk_rows: int,
    may_be_empty: bool = False,
) -> tuple[PyTree, PyTree]:
    """Fold `chunk(totals, *rows of inputs) -> (totals, rows)` over equal chunks, as far as the last needed row."""
    rows = len(is_needed)
    count = -(-rows // chunk_rows)
    if count == 1 and not may_be_empty:
        return chunk(totals, *inputs)
    size, used = -(-rows // count), jnp.max(is_needed * jnp.arange(1, rows + 1))

    def chunked(array: jax.Array) -> jax.Array:
        padding = [(0, count * size - rows)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(count, size, *array.shape[1:])

    def body(index: jax.Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        totals, values = chunk(carry[0], *(each[index] for each in chunks))
        return totals, jax.tree.map(
            lambda out, own: lax.dynamic_update_index_in_dim(out, own, index, 0), carry[1], values
        )

    chunks = [chunked(each) for each in inputs]
    _, shapes = jax.eval_shape(chunk, totals, *(each[0] for each in chunks))
    results = jax.tree.map(lambda each: jnp.zeros((count, *each.shape), each.dtype), shapes)
    totals, results = lax.fori_loop(0, (used + size - 1) // size, body, (totals, results))
    return totals, jax.tree.map(lambda each: each.reshape(count * size, *each.shape[2:])[:rows], results)
