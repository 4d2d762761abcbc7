"""Beam search under one z.

Each step keeps the `beam_width` cheapest extensions, and sets aside those that end. It stops when as many have
ended, or none is left. The reply is the ended one with the fewest nats per token, the end token included.
Banned tokens are left out without renormalising, so a reply's cost is what scoring gives it.
"""

import dataclasses
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from vhred_jax.arrays import PyTree
from vhred_jax.corpus.tokenizers import END
from vhred_jax.decoding.stepping import Stepping, Written, in_groups
from vhred_jax.kernels.rows import rows_of, where_rows


class BeamState(NamedTuple):
    decoder: Annotated[PyTree, "lanes beams ..."]
    tokens: Annotated[jax.Array, "lanes beams max_length+1"]
    nats: Annotated[jax.Array, "lanes beams"]  # infinite where a beam holds no live hypothesis
    lengths: Annotated[jax.Array, "lanes"]
    ended: Annotated[jax.Array, "lanes"]  # how many hypotheses have
    best: Written  # of those
    best_nats_per_token: Annotated[jax.Array, "lanes"]
    finished: Annotated[jax.Array, "lanes"]


@dataclasses.dataclass(frozen=True)
class BeamSearch:
    """A `pool.Search`."""

    stepping: Stepping

    def begin(self, requests: jax.Array) -> BeamState:
        stepping, lanes, beams = self.stepping, len(requests), self.stepping.decoding.beam_width
        zeros, infinite = jnp.zeros_like(requests), jnp.full(lanes, jnp.inf, jnp.float32)
        return BeamState(
            decoder=rows_of(stepping.initial, jnp.repeat(requests[:, None], beams, axis=1)),
            tokens=stepping.blank(lanes, beams),
            nats=jnp.full((lanes, beams), jnp.inf, jnp.float32).at[:, 0].set(0),
            lengths=zeros,
            ended=zeros,
            best=Written(stepping.blank(lanes), infinite),
            best_nats_per_token=infinite,
            finished=zeros > 0,
        )

    def advance(self, state: BeamState, requests: jax.Array) -> BeamState:
        stepping, (lanes, beams) = self.stepping, state.nats.shape
        # The decoder sees [lanes * beams] rows.
        decoder, tokens = jax.tree.map(lambda each: each.reshape(-1, *each.shape[2:]), (state.decoder, state.tokens))
        lengths, by_row = jnp.repeat(state.lengths, beams), jnp.repeat(requests, beams)
        logits, decoder = stepping.step(by_row, decoder, tokens, lengths)
        spent = state.nats + jax.nn.logsumexp(logits, axis=1).reshape(lanes, beams)
        nats, parent, token = cheapest_extensions(stepping.restricted(by_row, logits, tokens, lengths), spent)

        lane = jnp.arange(lanes)
        rows = lane[:, None] * beams + parent
        is_next = jnp.arange(tokens.shape[1]) == state.lengths[:, None, None]
        tokens = jnp.where(is_next, token[:, :, None], tokens[rows])
        ending, live = jnp.where(token == END, nats, jnp.inf), jnp.where(token == END, jnp.inf, nats)
        cheapest, least = ending.argmin(axis=1), ending.min(axis=1)
        per_token = least / (state.lengths + 1)
        ended = state.ended + jnp.isfinite(ending).sum(axis=1)
        return BeamState(
            decoder=rows_of(decoder, rows),
            tokens=tokens,
            nats=live,
            lengths=state.lengths + 1,
            ended=ended,
            best=where_rows(per_token < state.best_nats_per_token, Written(tokens[lane, cheapest], least), state.best),
            best_nats_per_token=jnp.minimum(per_token, state.best_nats_per_token),
            finished=(ended >= beams) | ~jnp.isfinite(live).any(axis=1),
        )

    def result(self, state: BeamState) -> Written:
        return state.best


def cheapest_extensions(logits: jax.Array, spent: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The `beams` least of spent - logit in each lane: their costs, beams and tokens, each [lanes, beams].

    `logits` is [lanes * beams, vocabulary] and `spent` [lanes, beams]. The best extensions lie in the groups of
    tokens with the best maxima, so only those groups are searched.
    """
    lanes, beams = spent.shape
    groups = in_groups(logits, -jnp.inf)
    groups, lane = groups.reshape(lanes, beams, *groups.shape[1:]), jnp.arange(lanes)[:, None]
    count, width = groups.shape[2:]
    beam, group = jnp.divmod(lax.top_k((groups.max(axis=3) - spent[:, :, None]).reshape(lanes, -1), beams)[1], count)
    gains, index = lax.top_k((groups[lane, beam, group] - spent[lane, beam][:, :, None]).reshape(lanes, -1), beams)
    rank, within = jnp.divmod(index, width)
    return -gains, beam[lane, rank], group[lane, rank] * width + within
