"""An exact softmax's cross-entropy, in chunks of rows so that all logits never exist at once."""

import functools
from collections.abc import Callable
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from vhred_jax.arrays import PyTree
from vhred_jax.kernels.products import matmul, operand, transposed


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
    matrix = transposed(softmax.table, how.precision)

    def chunk(totals: None, features: jax.Array, targets: jax.Array) -> tuple[None, jax.Array]:
        return totals, _nats_and_normalizer(matmul(features, matrix, how.precision) + softmax.bias, targets)[0]

    _, nats = _over_chunks(chunk, None, (features, targets), is_scored, how.rows)
    return jnp.where(is_scored, nats, 0)


def _forward(how: Chunking, *arguments: PyTree) -> tuple[jax.Array, PyTree]:
    """A sum's gradient is known up to a factor as soon as its logits are. Then none are stored or computed twice."""
    if not how.expects_sum:
        return cross_entropy(how, *arguments), (arguments, None)
    softmax, features, targets, is_scored = arguments
    zeros = jax.tree.map(jnp.zeros_like, softmax)
    d_softmax, (nats, d_features) = _add_gradients(
        how, zeros, softmax, features, targets, is_scored.astype(jnp.float32)
    )
    return jnp.where(is_scored, nats, 0), (arguments, (d_softmax, d_features))


def _backward(how: Chunking, saved: PyTree, d_nats: jax.Array) -> tuple[Softmax, jax.Array, None, None]:
    (softmax, features, targets, is_scored), of_sum = saved
    d_nats = jnp.where(is_scored, d_nats, 0)
    if of_sum is None:
        zeros = jax.tree.map(jnp.zeros_like, softmax)
        d_softmax, (_, d_features) = _add_gradients(how, zeros, softmax, features, targets, d_nats)
        return d_softmax, d_features, None, None
    # Rows whose weight is not the first one's are corrected. For a sum there are none, and that loop never runs.
    factor = d_nats[jnp.argmax(is_scored)]
    d_softmax = jax.tree.map(lambda each: each * factor, of_sum[0])
    excess = jnp.where(is_scored, d_nats - factor, 0)
    d_softmax, _ = _add_gradients(how, d_softmax, softmax, features, targets, excess, may_be_empty=True)
    return d_softmax, of_sum[1] * d_nats[:, None], None, None


cross_entropy.defvjp(_forward, _backward)


def _add_gradients(
    how: Chunking,
    d_softmax: Softmax,
    softmax: Softmax,
    features: jax.Array,
    targets: jax.Array,
    weights: jax.Array,
    may_be_empty: bool = False,
) -> tuple[Softmax, tuple[jax.Array, jax.Array]]:
    """Add the gradient of the weighted sum of nats to `d_softmax`. Also gives the nats, and the features' gradient."""
    precision = how.precision
    table, matrix = operand(softmax.table, precision), transposed(softmax.table, precision)

    def chunk(totals: Softmax, features: jax.Array, targets: jax.Array, weights: jax.Array) -> tuple[Softmax, PyTree]:
        logits = matmul(features, matrix, precision) + softmax.bias
        nats, normalizer = _nats_and_normalizer(logits, targets)
        is_target = jnp.arange(logits.shape[1]) == targets[:, None]
        d_logits = weights[:, None] * (jnp.exp(logits - normalizer[:, None]) - is_target)
        own = Softmax(matmul(transposed(d_logits, precision), features, precision), d_logits.sum(0))
        return jax.tree.map(jnp.add, totals, own), (nats, matmul(d_logits, table, precision))

    return _over_chunks(chunk, d_softmax, (features, targets, weights), weights != 0, how.rows, may_be_empty)


def _nats_and_normalizer(logits: jax.Array, targets: jax.Array) -> tuple[jax.Array, jax.Array]:
    normalizer = jax.nn.logsumexp(logits, axis=1)
    return normalizer - jnp.take_along_axis(logits, targets[:, None], axis=1)[:, 0], normalizer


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
