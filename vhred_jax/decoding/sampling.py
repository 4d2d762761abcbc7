"""Writing a reply token by token: the likeliest each time, or a draw."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from vhred_jax.corpus.tokenizers import END
from vhred_jax.decoding.stepping import Stepping, Written, in_groups
from vhred_jax.objective import noise


class SamplingState(NamedTuple):
    decoder: jax.Array  # [lanes, state]
    tokens: jax.Array  # [lanes, max_length + 1]
    lengths: jax.Array  # [lanes]
    finished: jax.Array  # [lanes]


@dataclasses.dataclass(frozen=True)
class Sampling:
    """A `pool.Search` for the methods `sample` and `greedy`."""

    stepping: Stepping

    def begin(self, requests: jax.Array) -> SamplingState:
        zeros = jnp.zeros_like(requests)
        return SamplingState(self.stepping.initial[requests], self.stepping.blank(len(requests)), zeros, zeros > 0)

    def advance(self, state: SamplingState, requests: jax.Array) -> SamplingState:
        stepping, decoding = self.stepping, self.stepping.decoding
        logits, decoder = stepping.step(requests, state.decoder, state.tokens, state.lengths)
        logits = stepping.restricted(logits, state.tokens, state.lengths)
        if decoding.method == "greedy":
            token = likeliest_tokens(logits)
        else:
            keys = noise.fold(stepping.keys[requests], noise.Purpose.TOKENS, state.lengths)
            token = draw_tokens(logits, keys, stepping.temperature, decoding.top_k, decoding.top_p)
        tokens = jnp.where(jnp.arange(state.tokens.shape[1]) == state.lengths[:, None], token[:, None], state.tokens)
        return SamplingState(
            decoder, tokens, state.lengths + 1, (token == END) | (state.lengths >= decoding.max_length)
        )

    def result(self, state: SamplingState) -> Written:
        return Written(state.tokens)


def likeliest_tokens(logits: jax.Array) -> jax.Array:
    """argmax by row, several times faster than XLA's on a long one."""
    groups = in_groups(logits, -jnp.inf)
    group = groups.max(axis=2).argmax(axis=1)
    return group * groups.shape[2] + groups[jnp.arange(len(groups)), group].argmax(axis=1)


def draw_tokens(
    logits: jax.Array, keys: jax.Array, temperature: jax.Array | float, top_k: int = 0, top_p: float = 1.0
) -> jax.Array:
    """A token for each row, among those with fewer than `top_k` and less than `top_p` of probability above them.

    Sorting the vocabulary is slow, so this draws again until the token is allowed. A rejected token rules out all
    that are no likelier, which ends it in a few rounds and leaves the allowed ones in their exact proportions.
    """
    gaps = logits - logits.max(axis=1, keepdims=True)
    weights = jnp.where(gaps == 0, 1, jnp.exp(gaps / temperature))
    if not top_k and top_p == 1:
        return _draw(weights, keys)
    rows, most_above = jnp.arange(len(weights)), top_p * weights.sum(axis=1)

    def attempt(carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        number, accepted, token, floor = carry
        drawn = _draw(jnp.where(weights > floor, weights, 0), noise.fold(keys, number))
        token = jnp.where(accepted, token, drawn)
        floor = weights[rows, token][:, None]
        above = jnp.where(weights > floor, weights, 0)
        mass = above.sum(axis=1)
        rejected = (mass > 0) & (mass >= most_above) if top_p < 1 else jnp.zeros_like(accepted)
        if top_k:
            rejected |= jnp.sign(above).sum(axis=1) >= top_k
        return number + 1, ~rejected, token, floor

    start: tuple[jax.Array, ...] = (jnp.int32(0), rows < 0, jnp.zeros_like(rows), jnp.zeros((len(rows), 1)))
    return lax.while_loop(lambda carry: ~carry[1].all(), attempt, start)[2]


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
