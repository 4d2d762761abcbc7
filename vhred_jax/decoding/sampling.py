"""Ancestral sampling on the device: z from the prior, then one token after another."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from vhred_jax.config import Decoding
from vhred_jax.corpus.tokenizers import END, UNKNOWN
from vhred_jax.model.dialogue import DialogueModel
from vhred_jax.model.softmax import logits_of
from vhred_jax.objective import noise


class Requests(NamedTuple):
    """A row per reply to write. Its noise follows from the last three fields alone."""

    context: Any  # [rows, carried]
    seed: Any  # [rows] all the same
    place: Any  # [rows] of the context in the input
    sample: Any  # [rows] which of the context's replies


class _SamplingState(NamedTuple):
    decoder: jax.Array  # [rows, state]
    token: jax.Array  # [rows] the last one written
    finished: jax.Array  # [rows]


def sample_replies(model: DialogueModel, requests: Requests, decoding: Decoding, known_tokens: int) -> jax.Array:
    """[rows, max_length] tokens, filled up with the end token. Ids from `known_tokens` on have no text."""
    config = model.config
    keys = noise.fold(noise.root_key(requests.seed[0]), requests.place, requests.sample)
    z = (
        model.prior(requests.context).sample(noise.latent_noise(keys, config.latent_size))
        if config.has_latent
        else None
    )
    initial, steering = model.begin_turn(requests.context, z)
    ids = jnp.arange(model.vocabulary_size)
    never = (ids >= known_tokens) | ((ids == UNKNOWN) & (not decoding.allow_unknown))
    softmax, params = model.softmax, dict(model.variables["params"])

    def write(state: _SamplingState, position: jax.Array) -> _SamplingState:
        inner = model.clone().bound(params)  # a bound module cannot cross into a traced loop
        features, decoder = inner.decoder.step(state.decoder, inner.embed_for_decoder(state.token), steering)
        banned = never | ((ids == END) & (position < decoding.min_length))
        logits = jnp.where(banned, -jnp.inf, logits_of(config.precision, softmax, features))
        if decoding.method == "greedy":
            token = jnp.argmax(logits, axis=1)
        else:
            token = draw_tokens(logits, decoding.temperature, noise.uniforms(keys, noise.Purpose.TOKENS, position))
        token = jnp.where(state.finished, END, token)
        return _SamplingState(decoder, token, token == END)

    def step(state: _SamplingState, position: jax.Array) -> tuple[_SamplingState, jax.Array]:
        state = lax.cond(state.finished.all(), lambda: state, lambda: write(state, position))
        return state, state.token

    start = _SamplingState(initial, jnp.full(len(keys), END, jnp.int32), jnp.zeros(len(keys), bool))
    return lax.scan(step, start, jnp.arange(decoding.max_length))[1].T


def draw_tokens(logits: jax.Array, temperature: float, uniform: jax.Array) -> jax.Array:
    """Invert each row's cumulative distribution, which takes one random number a row instead of one a token.

    It is done in two levels, a group of tokens and then a token in it, as a long running sum is slow.
    """
    rows, size = logits.shape
    width = 2 ** (size.bit_length() // 2)
    gaps = logits - logits.max(axis=1, keepdims=True)
    weights = jnp.where(gaps == 0, 1, jnp.exp(gaps / temperature))
    groups = jnp.pad(weights, ((0, 0), (0, -size % width))).reshape(rows, -1, width)
    totals = groups.sum(axis=2)
    group, rest = _locate(totals, uniform * totals.sum(axis=1))
    return group * width + _locate(groups[jnp.arange(rows), group], rest)[0]


def _locate(weights: jax.Array, amount: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The last entry with weight that starts at or before `amount`, so rounding cannot pick a banned one."""
    starts = jnp.cumsum(jnp.pad(weights[:, :-1], ((0, 0), (1, 0))), axis=1)
    index = jnp.max(jnp.where((weights > 0) & (starts <= amount[:, None]), jnp.arange(weights.shape[1]), 0), axis=1)
    return index, amount - jnp.take_along_axis(starts, index[:, None], axis=1)[:, 0]
