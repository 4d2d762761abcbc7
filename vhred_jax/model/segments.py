"""Reading sequences of any length in bounded memory, one segment after the other."""

from collections.abc import Callable
from typing import TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from vhred_jax.arrays import PyTree
from vhred_jax.batching.batch import BothWays, DecoderTokens, Segments
from vhred_jax.kernels.layouts import as_layout
from vhred_jax.kernels.rows import rows_of

Module = TypeVar("Module", bound=nn.Module)
Grid = TypeVar("Grid", BothWays, DecoderTokens)


def read_through(
    module: Module,
    read: Callable[[Module, Grid, PyTree, PyTree, PyTree], tuple[PyTree, PyTree]],
    tokens: Grid | Segments[Grid],
    constants: PyTree,
    state: PyTree,
    totals: PyTree = None,
) -> tuple[PyTree, PyTree]:
    """`read(module, grid, constants, state, totals) -> (state, totals)`, once for each grid that `tokens` has.

    `constants` and `state` have a row for each sequence, and `read` gets the rows of those in its grid.
    """
    if not isinstance(tokens, Segments):
        return read(module, tokens._replace(layout=as_layout(tokens.layout)), constants, state, totals)
    unbound, variables = module.unbind()  # a bound module cannot cross into a traced loop

    def read_segment(number: jax.Array, so_far: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        (state, totals), grid, sequences = so_far, rows_of(tokens.grids, number), tokens.sequences[number]
        own_constants, own = rows_of((constants, state), sequences)
        own, totals = read_through(unbound.bind(variables), read, grid, own_constants, own, totals)

        def stored(whole: jax.Array, rows: jax.Array) -> jax.Array:
            places = jnp.where(sequences >= 0, sequences, len(whole) + jnp.arange(len(sequences)))
            return whole.at[places].set(rows, mode="drop", unique_indices=True)

        return jax.tree.map(stored, state, own), totals

    return lax.fori_loop(0, tokens.used, read_segment, (state, totals))
