"""From each turn's tokens to one vector."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from vhred_jax.arrays import Array, PyTree
from vhred_jax.batching.batch import BothWays, EncoderTokens, PaddedTurns, Segments
from vhred_jax.kernels.layouts import Layout
from vhred_jax.model.noise import Noise, Purpose, fold
from vhred_jax.model.rnn import Stack, run_together
from vhred_jax.model.segments import read_through

_DIRECTIONS = ("forward", "backward")
_LOWEST = -1e30


class Encoded(NamedTuple):
    for_context: Annotated[jax.Array, "turns width"]
    for_posterior: Annotated[jax.Array, "turns width"]  # the same, unless the posterior reads a pool


class _SoFar(NamedTuple):
    """For each sequence, after the positions that have been read."""

    states: tuple[tuple[PyTree, ...], ...]  # by direction and layer
    last_outputs: Annotated[jax.Array, "sequences directions*layers*size"]
    pool: Annotated[jax.Array, "sequences directions*size"] | None  # the maximum of the top layers' outputs


class RnnEncoder(nn.Module):
    """A stack of RNNs for each direction. A sequence's encoding is every layer's last output."""

    stack: Stack
    directions: int
    is_pooled: bool = False

    def __call__(self, tokens: EncoderTokens, embedding: jax.Array, noise: Noise) -> Encoded:
        assert isinstance(tokens, BothWays | Segments)
        return self.read(tokens, embedding, len(noise.keys), None if noise.masks is None else noise.masks.encoder_input)

    def read(
        self, tokens: BothWays | Segments[BothWays], table: jax.Array, sequences: int, mask: jax.Array | None = None
    ) -> Encoded:
        """`tokens` index `table`. `mask` [sequences, width] is the dropout of its rows."""

        def read_grid(encoder: RnnEncoder, grid: BothWays, mask: jax.Array | None, so_far: _SoFar, _: None) -> PyTree:
            inputs = [table[each] for each in (grid.forward, grid.backward)[: encoder.directions]]
            if mask is not None:
                inputs = [each * grid.layout.spread(mask) for each in inputs]
            return encoder.advance(grid.layout, inputs, so_far), None

        width = self.directions * self.stack.size
        nothing_read = _SoFar(
            states=(self.stack.zero_state(sequences),) * self.directions,
            last_outputs=jnp.zeros((sequences, self.stack.layers * width), jnp.float32),
            pool=jnp.full((sequences, width), _LOWEST, jnp.float32) if self.is_pooled else None,
        )
        (_, outputs, pool), _ = read_through(self, read_grid, tokens, mask, nothing_read)
        return Encoded(outputs, outputs if pool is None else jnp.where(pool > _LOWEST, pool, 0))

    @nn.compact
    def advance(self, layout: Layout, inputs: Sequence[jax.Array], so_far: _SoFar) -> _SoFar:
        by_direction = [self.stack.numbered_layers(name) for name in _DIRECTIONS[: self.directions]]
        by_layer = []
        for rnns, initial in zip(zip(*by_direction, strict=True), zip(*so_far.states, strict=True), strict=True):
            outputs = run_together(layout, rnns, inputs, initial)
            inputs = [each.hidden for each in outputs]
            by_layer.append(layout.last(outputs))
        lasts, pool = list(zip(*by_layer, strict=True)), so_far.pool
        if pool is not None:
            top = jnp.where(layout.position[:, None] >= 0, jnp.concatenate(inputs, axis=1), _LOWEST)
            pool = pool.at[layout.sequence].max(top)
        return _SoFar(
            states=tuple(tuple(layer.state for layer in direction) for direction in lasts),
            last_outputs=jnp.concatenate([layer.hidden for direction in lasts for layer in direction], axis=1),
            pool=pool,
        )


class WholeTurnEncoder(nn.Module):
    """A user's module `(embedded, mask, train) -> vector`. It sees one whole turn at a time, and no other."""

    module: nn.Module

    def __call__(self, tokens: EncoderTokens, table: jax.Array, noise: Noise) -> Encoded:
        by_length = [each for each in tokens if isinstance(each, PaddedTurns)]
        if self.is_initializing():
            self.module(table[:1], jnp.ones(1, bool), False)
        module, variables = self.module.unbind()

        def encode_turn(tokens: Array, length: Array, turn: Array) -> jax.Array:
            embedded = table[tokens] * (1 if noise.masks is None else noise.masks.encoder_input[turn])
            rngs = {"dropout": fold(noise.keys[turn], Purpose.OWN_PART)}
            return module.apply(variables, embedded, jnp.arange(len(tokens)) < length, noise.train, rngs=rngs)  # type: ignore[return-value]

        def encode_group(group: PaddedTurns) -> jax.Array:
            return jax.vmap(encode_turn)(*group)

        size = jax.eval_shape(encode_turn, *(each[0, 0] for each in by_length[0])).shape[-1]

        @jax.checkpoint  # or every group would keep room for its activations, used or not
        def unless_spare(group: PaddedTurns) -> jax.Array:
            return lax.cond(
                group.turn[0] >= 0, encode_group, lambda _: jnp.zeros((len(group.turn), size), jnp.float32), group
            )

        encoded = jnp.zeros((len(noise.keys), size), jnp.float32)
        for turns in by_length:
            is_single = len(turns.turn) == 1
            vectors = (
                encode_group(PaddedTurns(*(each[0] for each in turns))) if is_single else lax.map(unless_spare, turns)
            )
            places = jnp.where(turns.turn >= 0, turns.turn, len(encoded)).ravel()
            encoded = encoded.at[places].set(vectors.reshape(-1, size), mode="drop")
        return Encoded(encoded, encoded)
