"""Padded arrays in, terms by dialogue and turn out. Packed batches pass through unchanged."""

import jax
import jax.numpy as jnp

from vhred_jax.arrays import Array
from vhred_jax.batching.batch import (
    Batch,
    BothWays,
    Conversations,
    DecoderTokens,
    EncoderTokens,
    History,
    Identity,
    PaddedTurns,
    Replies,
)
from vhred_jax.batching.padding import PaddedBatch
from vhred_jax.config import ModelConfig
from vhred_jax.corpus.tokenizers import END
from vhred_jax.corpus.turn_fields import NOT_GIVEN
from vhred_jax.kernels.layouts import Padded
from vhred_jax.model.terms import Terms


def as_batch(given: Batch | PaddedBatch, config: ModelConfig, labels: int = 0, whole_turns: bool = False) -> Batch:
    if isinstance(given, Batch):
        return jax.tree.map(jnp.asarray, given)
    if not isinstance(given, PaddedBatch):
        raise TypeError(f"The model takes what `run.batch(dialogues)` gives, not a {type(given).__name__}.")
    axes = jnp.ndim(given.lengths) - 1  # of dialogues: none under `vmap`
    padded = jax.tree.map(lambda each: jnp.asarray(each).reshape(-1, *jnp.shape(each)[axes:]), given)
    dialogues, turns, length = padded.tokens.shape
    tokens = jnp.where(jnp.arange(length) < padded.lengths[..., None] - 1, padded.tokens, END)
    dialogue, number = jnp.divmod(jnp.arange(dialogues * turns), turns)
    skipped = 0 if config.score_first_turn else 1
    opening_tokens, opening_lengths = jnp.full((dialogues, length), END), jnp.ones(dialogues, padded.lengths.dtype)
    if config.reads_background and padded.background is not None:
        opening_tokens, opening_lengths = padded.background, padded.background_lengths
    opened = jnp.concatenate([opening_tokens[:, None], tokens], axis=1), jnp.c_[opening_lengths, padded.lengths]
    given_labels = jnp.full((dialogues * turns, labels), NOT_GIVEN)
    if labels and padded.labels is not None:
        given_labels = padded.labels.reshape(-1, labels)
    replies = Replies(
        turn=jnp.arange(dialogues * turns),
        dialogue=dialogue,
        history_row=dialogue * turns + jnp.maximum(number - skipped, 0),
        speaker=padded.speakers.ravel(),
        labels=given_labels,
        recent=_recent_tokens(*opened, config.attended_tokens),
        scored_tokens=jnp.where(number >= skipped, padded.lengths.ravel(), 0),
    )
    identity: Identity = (padded.checksums.ravel(), jnp.zeros(dialogues * turns, jnp.uint32))
    if not config.has_context:
        return Batch(identity, replies, _decoder_tokens(tokens, padded.lengths))

    # After the real turns come those that open the dialogues.
    opening = dialogues * turns + jnp.arange(dialogues)
    identity = (jnp.r_[identity[0], ~padded.checksums[:, 0]], jnp.zeros(dialogues * (turns + 1), jnp.uint32))
    all_tokens = jnp.r_[tokens.reshape(-1, length), opening_tokens]
    all_lengths = jnp.r_[padded.lengths.ravel(), opening_lengths]
    counts, by_turn = (padded.lengths > 0).sum(axis=1), replies.turn.reshape(dialogues, turns)
    read = jnp.c_[opening, by_turn][:, skipped : skipped + turns]
    history = History(Padded(jnp.maximum(counts - skipped, 0), turns), read.ravel())

    conversations = None
    if config.has_conversation_latent:
        last = jnp.take_along_axis(padded.checksums, jnp.maximum(counts - 1, 0)[:, None], axis=1)[:, 0]
        both_ways = BothWays(Padded(counts, turns), replies.turn, _reversed(by_turn, counts).ravel())
        is_charged = (number == 0) & (padded.lengths.ravel() > 0)
        conversations = Conversations(both_ways, (last, jnp.zeros_like(last)), jnp.float32(1), is_charged)
        identity = (*identity, identity[1])  # as in scoring, which numbers the draws of g and those of z under each
    encoder: EncoderTokens
    if whole_turns:
        encoder = (PaddedTurns(all_tokens[None], jnp.maximum(all_lengths, 1)[None], jnp.arange(len(all_tokens))[None]),)
    else:
        backward = _reversed(all_tokens, all_lengths - 1)
        encoder = BothWays(Padded(all_lengths, length), all_tokens.ravel(), backward.ravel())
    decoder = _decoder_tokens(tokens.reshape(-1, 1, length), padded.lengths.reshape(-1, 1))
    return Batch(identity, replies, decoder, encoder, history, conversations)


def shaped_like(given: Batch | PaddedBatch, terms: Terms) -> Terms:
    terms = terms.only_where(terms.tokens > 0)
    if isinstance(given, Batch):
        return terms
    shape = jnp.shape(given.lengths)
    return jax.tree.map(lambda each: each.reshape(*shape, *each.shape[1:]), terms._replace(final_state=None))


def _decoder_tokens(tokens: jax.Array, lengths: Array) -> DecoderTokens:
    """From [sequences, turns, length]: a sequence's turns follow each other without gaps."""
    sequences, turns, length = tokens.shape
    reply, position = jnp.divmod(jnp.arange(tokens.size).reshape(tokens.shape), length)
    inputs = jnp.where(position > 0, jnp.roll(tokens, 1, axis=2), END)
    columns = [each.reshape(sequences, -1) for each in (inputs, tokens, reply, position)]
    if turns > 1:
        order = _real_first(lengths, length)
        columns = [jnp.take_along_axis(each, order, axis=1) for each in columns]
    return DecoderTokens(Padded(jnp.sum(lengths, axis=1), turns * length), *(each.ravel() for each in columns))


def _recent_tokens(tokens: jax.Array, lengths: Array, count: int) -> jax.Array:
    """[replies, count] the tokens before each turn but the opening one."""
    dialogues, turns, length = tokens.shape
    if not count:
        return jnp.zeros((dialogues * (turns - 1), 0), tokens.dtype)
    text = jnp.take_along_axis(tokens.reshape(dialogues, -1), _real_first(lengths, length), axis=1)
    places = (jnp.cumsum(lengths, axis=1) - lengths)[:, 1:, None] + jnp.arange(-count, 0)
    return jnp.where(places >= 0, text[jnp.arange(dialogues)[:, None, None], places], END).reshape(-1, count)


def _real_first(lengths: Array, length: int) -> jax.Array:
    """[sequences, turns * length] the order that moves each sequence's padding to its end."""
    return jnp.argsort((jnp.arange(length) >= lengths[..., None]).reshape(len(lengths), -1), axis=1, stable=True)


def _reversed(rows: Array, lengths: jax.Array) -> jax.Array:
    """With the first `lengths` of each row reversed."""
    position = jnp.arange(rows.shape[1])
    return jnp.take_along_axis(
        rows, jnp.where(position < lengths[:, None], lengths[:, None] - 1 - position, position), 1
    )
