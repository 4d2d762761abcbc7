"""Attention over the history's last tokens: one head that reads them, and one that copies (Merity et al. 2017).

A key is a token's embedding, the embedding before it, and how many turns ago it was said. So keys follow from the
tokens alone, and no state has to be kept or carried for them.
"""

from typing import Annotated, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from vhred_jax.arrays import Array
from vhred_jax.corpus.tokenizers import END
from vhred_jax.kernels.layouts import Layout, OneStep
from vhred_jax.kernels.products import matmul
from vhred_jax.model.layers import LayerStyle

_HEADS = 2
_TURNS_TOLD_APART = 4
_TILE_ROWS = 16
_NEVER, _ABSTAIN = -1e30, 5.0  # scores; at the second, the pointer begins with a small share


class Pointer(NamedTuple):
    """The next token is a copy of one of the history's, or else comes from the softmax."""

    tokens: Annotated[jax.Array, "rows window"]
    log_shares: Annotated[jax.Array, "rows window+1"]  # the softmax's is the last

    def mixed_nats(self, softmax_nats: jax.Array, targets: Array) -> jax.Array:
        given_source = jnp.c_[jnp.where(self.tokens == targets[:, None], 0, _NEVER), -softmax_nats]
        return -jax.nn.logsumexp(self.log_shares + given_source, axis=1)

    def mixed_logits(self, logits: jax.Array) -> jax.Array:
        """[rows, vocabulary] log-probabilities, up to a constant in each row."""
        rows = jnp.arange(len(logits))[:, None]
        by_token = jnp.zeros_like(logits).at[rows, self.tokens].add(jnp.exp(self.log_shares[:, :-1]))
        copied = jnp.log(by_token[rows, self.tokens])
        # Only the window's tokens change, if the copies are put on the scale of the logits.
        scale = jax.nn.logsumexp(logits, axis=1, keepdims=True) - self.log_shares[:, -1:]
        return logits.at[rows, self.tokens].set(jnp.logaddexp(logits[rows, self.tokens], copied + scale))


class Attention(nn.Module):
    feature_size: int
    style: LayerStyle
    has_induction: bool = False

    @nn.compact
    def __call__(
        self, embedding: jax.Array, hidden: jax.Array, written: jax.Array, recent: Array, layout: Layout
    ) -> tuple[jax.Array, Pointer]:
        """What to add to each row's features, and its pointer.

        `written` is the embedding of each row's previous token. `recent` has a row for each sequence.
        """
        style, width = self.style, embedding.shape[1]
        tiles = _Tiles.of(layout)
        # Each head has two queries: for a token of the history, and for the token before that one.
        queries = style.dense(_HEADS * 2 * width, name="queries")(hidden).reshape(len(hidden), _HEADS, 2, width)
        if self.has_induction:  # a phrase that has begun as it once did is likely to go on as it did
            weight = self.param("induction", nn.initializers.constant(2.0), (_HEADS * width,), jnp.float32)
            induced = weight.reshape(_HEADS, width) * written[:, None]
            queries += jnp.stack([jnp.zeros_like(induced), induced], axis=2)
        queries = tiles.spread(queries.reshape(len(hidden), -1) / width**0.5)
        embedded = embedding[recent[tiles.sequence]]  # [tiles, window, embedding]
        products = matmul(queries.reshape(len(queries), -1, width), embedded.mT, style.precision)
        products = tiles.gather(products.reshape(*queries.shape[:2], _HEADS, 2, -1))
        scores = products[:, :, 0] + jnp.pad(products[:, :, 1, :-1], ((0, 0), (0, 0), (1, 0)))

        sequence = tiles.gather(jnp.broadcast_to(tiles.sequence[:, None], queries.shape[:2]))
        turns_ago = jnp.cumsum((recent == END)[:, ::-1], axis=1)[:, ::-1].clip(1, _TURNS_TOLD_APART)[sequence]
        by_age = style.dense(_HEADS * _TURNS_TOLD_APART, name="ages")(hidden).reshape(len(hidden), _HEADS, -1)
        for age in range(_TURNS_TOLD_APART):
            scores += jnp.where(turns_ago[:, None] == age + 1, by_age[:, :, age, None], 0)
        by_token = self.param("token_bias", nn.initializers.zeros, (len(embedding), _HEADS), jnp.float32)[recent]
        by_place = self.param("place_bias", nn.initializers.zeros, (recent.shape[1], _HEADS), jnp.float32)
        scores += jnp.where(recent[:, :, None] == END, _NEVER, by_token + by_place).mT[sequence]
        # Each head also has the choice of no token, whose score is fixed, since the ages can shift all others.
        log_shares = jax.nn.log_softmax(jnp.pad(scores, ((0, 0), (0, 0), (0, 1)), constant_values=_ABSTAIN))

        read = tiles.gather(matmul(tiles.spread(jnp.exp(log_shares[:, 0, :-1])), embedded, style.precision))
        added = style.dense(self.feature_size, use_bias=False, name="read")(read)
        return added, Pointer(recent[sequence], log_shares[:, 1])


class _Tiles(NamedTuple):
    """A grid's rows in groups that share a sequence, so that each group's attention is one small product."""

    sequence: Annotated[jax.Array, "tiles"]
    slot: Annotated[jax.Array, "rows"]  # the place of each row among all tiles' rows; past their end for padding
    height: int

    @classmethod
    def of(cls, layout: Layout) -> "_Tiles":
        if isinstance(layout, OneStep):
            return cls(layout.sequence, layout.sequence, 1)
        rows, lengths = len(layout.position), layout.lengths
        count, needed = min(rows, rows // _TILE_ROWS + len(lengths)), -(-lengths // _TILE_ROWS)
        slot = (jnp.cumsum(needed) - needed)[layout.sequence] * _TILE_ROWS + layout.position
        sequence = jnp.repeat(jnp.arange(len(lengths)), needed, total_repeat_length=count)
        return cls(sequence, jnp.where(layout.position >= 0, slot, count * _TILE_ROWS), _TILE_ROWS)

    def spread(self, rows: jax.Array) -> jax.Array:
        """[rows, width] -> [tiles, height, width]."""
        slots = (
            jnp.zeros((len(self.sequence) * self.height, rows.shape[1]), rows.dtype)
            .at[self.slot]
            .add(rows, mode="drop")
        )
        return slots.reshape(len(self.sequence), self.height, -1)

    def gather(self, tiles: jax.Array) -> jax.Array:
        """[tiles, height, ...] -> [rows, ...]."""
        return jnp.take(tiles.reshape(-1, *tiles.shape[2:]), self.slot, axis=0, mode="clip")
