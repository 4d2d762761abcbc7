"""An exact softmax, in chunks of rows so that all logits never exist at once."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from vhred_jax.model.layers import matmul


class Softmax(NamedTuple):
    table: jax.Array  # [classes, features]
    bias: jax.Array  # [classes]


class Arithmetic(NamedTuple):
    precision: str
    chunk_rows: int  # the most rows whose logits exist at once


def logits_of(precision: str, softmax: Softmax, features: jax.Array) -> jax.Array:
    return matmul(features, softmax.table.T, precision) + softmax.bias


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def token_nats(
    how: Arithmetic, softmax: Softmax, features: jax.Array, targets: jax.Array, scored: jax.Array
) -> jax.Array:
    """[rows] -log p(target), or zero where the row is not scored. Chunks after the last scored row cost nothing.

    Its gradient computes the logits again.
    """

    def chunk(total: None, features: jax.Array, targets: jax.Array) -> tuple[None, jax.Array]:
        return total, _nats_and_normalizer(logits_of(how.precision, softmax, features), targets)[0]

    _, nats = _over_chunks(chunk, None, (features, targets), jnp.zeros(len(targets)), scored, how.chunk_rows)
    return jnp.where(scored, nats, 0)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def total_nats(
    how: Arithmetic, softmax: Softmax, features: jax.Array, targets: jax.Array, scored: jax.Array
) -> jax.Array:
    """The sum of `token_nats`.

    A sum's gradient is known up to a factor as soon as its logits are, so each chunk is differentiated on
    the way forward. No logits are stored and none are computed twice.
    """
    return jnp.sum(token_nats(how, softmax, features, targets, scored))


def _total_and_gradients(
    how: Arithmetic, softmax: Softmax, features: jax.Array, targets: jax.Array, weights: jax.Array
) -> tuple[jax.Array, tuple[Softmax, jax.Array]]:
    """Of the rows' nats, each times its weight."""

    def chunk(totals: Any, features: jax.Array, targets: jax.Array, weights: jax.Array) -> tuple[Any, jax.Array]:
        logits = logits_of(how.precision, softmax, features)
        nats, normalizer = _nats_and_normalizer(logits, targets)
        is_target = jnp.arange(logits.shape[1]) == targets[:, None]
        d_logits = weights[:, None] * (jnp.exp(logits - normalizer[:, None]) - is_target)
        d_softmax = Softmax(matmul(d_logits.T, features, how.precision), d_logits.sum(0))
        totals = jax.tree.map(jnp.add, totals, (jnp.sum(weights * nats), d_softmax))
        return totals, matmul(d_logits, softmax.table, how.precision)

    zeros = (jnp.zeros(()), jax.tree.map(jnp.zeros_like, softmax))
    (total, d_softmax), d_features = _over_chunks(
        chunk, zeros, (features, targets, weights), jnp.zeros_like(features), weights != 0, how.chunk_rows
    )
    return total, (d_softmax, d_features)


def _scale_gradients(how: Arithmetic, gradients: Any, factor: jax.Array) -> tuple[Any, ...]:
    return *jax.tree.map(lambda each: each * factor, gradients), None, None


def _gradients_by_row(how: Arithmetic, arguments: Any, d_nats: jax.Array) -> tuple[Any, ...]:
    softmax, features, targets, scored = arguments
    return *_total_and_gradients(how, softmax, features, targets, jnp.where(scored, d_nats, 0))[1], None, None


total_nats.defvjp(_total_and_gradients, _scale_gradients)
token_nats.defvjp(lambda how, *arguments: (token_nats(how, *arguments), arguments), _gradients_by_row)


def _nats_and_normalizer(logits: jax.Array, targets: jax.Array) -> tuple[jax.Array, jax.Array]:
    normalizer = jax.nn.logsumexp(logits, axis=1)
    return normalizer - jnp.take_along_axis(logits, targets[:, None], axis=1)[:, 0], normalizer


def _over_chunks(
    chunk: Callable[..., tuple[Any, jax.Array]],
    totals: Any,
    inputs: tuple[jax.Array, ...],
    out: jax.Array,
    scored: jax.Array,
    chunk_rows: int,
) -> tuple[Any, jax.Array]:
    """Fold `chunk(totals, *rows of inputs)` over equal chunks, as far as the last scored row."""
    rows = len(out)
    count, used = -(-rows // chunk_rows), jnp.max(scored * jnp.arange(1, rows + 1))
    size = -(-rows // count)

    def chunked(array: jax.Array) -> jax.Array:
        padding = [(0, count * size - rows)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(count, size, *array.shape[1:])

    def body(index: jax.Array, carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
        totals, values = chunk(carry[0], *(each[index] for each in chunks))
        return totals, lax.dynamic_update_index_in_dim(carry[1], values, index, 0)

    chunks = [chunked(each) for each in inputs]
    totals, out = lax.fori_loop(0, (used + size - 1) // size, body, (totals, chunked(out)))
    return totals, out.reshape(count * size, *out.shape[2:])[:rows]
