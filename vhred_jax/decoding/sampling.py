"""Writing a reply token by token: the likeliest each time, or a draw."""

import dataclasses
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from vhred_jax.arrays import Array, PyTree
from vhred_jax.batching.tuning import CPU, Tuning
from vhred_jax.corpus.tokenizers import END
from vhred_jax.decoding.stepping import Stepping, Written, in_groups
from vhred_jax.kernels.rows import rows_of
from vhred_jax.model import noise

_WEIGHT_BITS = 30  # of a float32 from 0 to 1


class SamplingState(NamedTuple):
    decoder: PyTree  # its state in each lane
    tokens: Annotated[jax.Array, "lanes max_length+1"]
    lengths: Annotated[jax.Array, "lanes"]
    finished: Annotated[jax.Array, "lanes"]


@dataclasses.dataclass(frozen=True)
class Sampling:
    """A `pool.Search` for the methods `sample` and `greedy`."""

    stepping: Stepping

    def begin(self, requests: jax.Array) -> SamplingState:
        zeros = jnp.zeros_like(requests)
        return SamplingState(
            rows_of(self.stepping.initial, requests), self.stepping.blank(len(requests)), zeros, zeros > 0
        )

    def advance(self, state: SamplingState, requests: jax.Array) -> SamplingState:
        stepping, decoding, own = self.stepping, self.stepping.decoding, rows_of(self.stepping.settings, requests)
        logits, decoder = stepping.step(requests, state.decoder, state.tokens, state.lengths)
        logits = stepping.restricted(requests, logits, state.tokens, state.lengths)
        if decoding.method == "greedy":
            token = likeliest_tokens(logits)
        else:
            keys = noise.fold(stepping.keys[requests], noise.Purpose.TOKENS, state.lengths)
            top_p = own.top_p[:, None] if decoding.top_p < 1 else None
            token = draw_tokens(logits, keys, own.temperature[:, None], decoding.top_k, top_p, stepping.tuning)
        tokens = jnp.where(jnp.arange(state.tokens.shape[1]) == state.lengths[:, None], token[:, None], state.tokens)
        return SamplingState(decoder, tokens, state.lengths + 1, (token == END) | (state.lengths >= own.max_length))

    def result(self, state: SamplingState) -> Written:
        return Written(state.tokens)


def likeliest_tokens(logits: jax.Array) -> jax.Array:
    """argmax by row, several times faster than XLA's on a long one."""
    groups = in_groups(logits, -jnp.inf)
    group = groups.max(axis=2).argmax(axis=1)
    return group * groups.shape[2] + groups[jnp.arange(len(groups)), group].argmax(axis=1)


def draw_tokens(
    logits: jax.Array,
    keys: jax.Array,
    temperature: Array | float,
    top_k: int = 0,
    top_p: Array | float | None = None,
    tuning: Tuning = CPU,
) -> jax.Array:
    """A token for each row, among those with fewer than `top_k` and less than `top_p` of probability above them.

    A draw among all tokens is kept if it is one of those. Only the other rows need the costly search for their
    threshold, and draw again above it. Both ways give each allowed token a chance in proportion to its weight.
    """
    gaps = logits - logits.max(axis=1, keepdims=True)
    weights = jnp.where(gaps == 0, 1, jnp.exp(gaps / temperature))
    tokens, rows = _draw(weights, keys), len(weights)
    if not top_k and top_p is None:
        return tokens
    most_above = None
    if top_p is not None:
        most_above = jnp.maximum(top_p * weights.sum(axis=1, keepdims=True), jnp.finfo(jnp.float32).tiny)
        most_above = jnp.where(top_p < 1, most_above, jnp.inf)
    is_excluded = _are_excluded(jnp.take_along_axis(weights, tokens[:, None], axis=1), weights, top_k, most_above)[:, 0]
    size = -(-rows // tuning.redraw_parts)
    excluded = jnp.flatnonzero(is_excluded, size=size * tuning.redraw_parts, fill_value=rows).reshape(-1, size)

    def redraw(part: jax.Array, tokens: jax.Array) -> jax.Array:
        own_weights, own_keys, own_most = rows_of((weights, keys, most_above), excluded[part])
        threshold = _heaviest_excluded(own_weights, top_k, own_most, tuning.threshold_bits)
        drawn = _draw(jnp.where(own_weights > threshold, own_weights, 0), noise.fold(own_keys, noise.Purpose.TOKENS))
        return tokens.at[excluded[part]].set(drawn, mode="drop")

    return lax.fori_loop(0, 1 if size == rows else -(-is_excluded.sum() // size), redraw, tokens)


def _are_excluded(
    candidates: Annotated[jax.Array, "rows candidates"], weights: jax.Array, top_k: int, most_above: jax.Array | None
) -> Annotated[jax.Array, "rows candidates"]:
    """Whether a token of each candidate's weight would have too many tokens or too much weight above it."""
    is_above, is_excluded = weights[:, None, :] > candidates[:, :, None], jnp.zeros(candidates.shape, bool)
    if most_above is not None:
        is_excluded |= jnp.where(is_above, weights[:, None, :], 0).sum(axis=2) >= most_above
    if top_k:
        is_excluded |= is_above.astype(jnp.float32).sum(axis=2) >= top_k
    return is_excluded


def _heaviest_excluded(
    weights: jax.Array, top_k: int, most_above: jax.Array | None, bits: int
) -> Annotated[jax.Array, "rows 1"]:
    """The greatest weight that is excluded.

    Sorting the vocabulary is slow. Positive floats are in the same order as their bits, so this finds the exact value
    `bits` bits at a time, each time by one pass over the weights.
    """

    def refine(found: jax.Array, shift: jax.Array) -> tuple[jax.Array, None]:
        candidates = (found + (jnp.arange(1, 2**bits) << shift)).view(jnp.float32)
        return found + (_are_excluded(candidates, weights, top_k, most_above).sum(axis=1, keepdims=True) << shift), None

    shifts = jnp.arange(0, _WEIGHT_BITS, bits)[::-1]
    return lax.scan(refine, jnp.zeros((len(weights), 1), jnp.int32), shifts, unroll=bits > 1)[0].view(jnp.float32)


def _draw(weights: jax.Array, keys: jax.Array) -> jax.Array:
    """The Gumbel-max draw in two levels, a group and then a token in it, which needs far fewer random numbers.

    Inverting the cumulative distribution would need only one, but there rounding moves every later boundary, so
    that the same reply would often come out differently in a batch of another size.
    """
    groups = in_groups(weights, 0)
    rows, count, width = groups.shape
    gumbel = jax.vmap(lambda key: jax.random.gumbel(key, (count + width,)))(keys)
    group = jnp.argmax(jnp.log(groups.sum(axis=2)) + gumbel[:, :count], axis=1)
    return group * width + jnp.argmax(jnp.log(groups[jnp.arange(rows), group]) + gumbel[:, count:], axis=1)
