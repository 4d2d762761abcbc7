"""Choosing rows of all the arrays in a pytree."""

import jax
import jax.numpy as jnp

from vhred_jax.arrays import Array, PyTree


def rows_of(tree: PyTree, rows: Array | slice | tuple | int) -> PyTree:
    return jax.tree.map(lambda each: each[rows], tree)


def where_rows(condition: Array, chosen: PyTree, others: PyTree) -> PyTree:
    """Both have a row for each entry of `condition`."""
    return jax.tree.map(lambda a, b: jnp.where(_broadcastable(condition, a), a, b), chosen, others)


def zero_unless(condition: Array, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda each: jnp.where(_broadcastable(condition, each), each, jnp.zeros_like(each)), tree)


def rows_or_zero(tree: PyTree, rows: Array) -> PyTree:
    """Zeros where the row is -1."""
    return zero_unless(rows >= 0, rows_of(tree, rows))


def _broadcastable(condition: Array, array: Array) -> jax.Array:
    return jnp.expand_dims(condition, range(condition.ndim, array.ndim))
