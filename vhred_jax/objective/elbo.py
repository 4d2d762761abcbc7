"""The training loss of one step. It runs once on each device, under the axis `DEVICES`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from vhred_jax.batching.batches import Turns
from vhred_jax.batching.grids import DecoderGrid, EncoderGrid
from vhred_jax.batching.lanes import Lanes
from vhred_jax.config import Config
from vhred_jax.devices.parallel import DEVICES
from vhred_jax.model.decoder import Steering
from vhred_jax.model.dialogue import DialogueModel, Params, Situation
from vhred_jax.model.recurrence import final_states, rows_or_zero, usable
from vhred_jax.objective import noise
from vhred_jax.objective.conditions import Kl, conditions


class Grids(NamedTuple):
    """A device's `Shard`, with its accumulated parts stacked on a leading axis."""

    encoder: EncoderGrid | None
    context: Lanes | None
    decoder: DecoderGrid


class Totals(NamedTuple):
    """Sums over the whole step, the same on every device."""

    loss: jax.Array  # nats: what is minimised, before dividing by the tokens
    reconstruction: jax.Array  # nats
    kl: jax.Array  # nats
    tokens: jax.Array
    turns: jax.Array


class _Masks(NamedTuple):
    encoder_input: jax.Array
    decoder_input: jax.Array
    decoder_output: jax.Array


class _Start(NamedTuple):
    """What each of the decoder's sequences begins with."""

    state: jax.Array
    steering: Steering
    bag: jax.Array | None = None  # [turns, vocabulary] log-probabilities


def negative_elbo(
    params: Params,
    model: DialogueModel,
    turns: Turns,
    grids: Grids,
    carried: jax.Array,
    key: jax.Array,
    kl_weight: jax.Array,
) -> tuple[jax.Array, tuple[Totals, jax.Array]]:
    """This device's share of (R + beta * K + bag-of-words loss) / tokens; the totals; the states to carry on.

    The shares add up to the step's loss (less a constant for free KL), and their gradients to its gradient.
    """
    config = model.config
    keys = noise.fold(key, turns.dialogue, turns.number)
    masks = _dropout_masks(model, keys)
    initial = rows_or_zero(carried, turns.carried_from)

    if grids.context is not None:
        encoded = _sum_over_parts(lambda grid: _encode(model.bound(params), grid, len(keys), masks), grids.encoder)
        if config.speaker_drop and config.has_speakers:
            is_known = noise.uniforms(keys, noise.Purpose.SPEAKER_DROP) >= config.speaker_drop
            turns = turns._replace(speaker=turns.speaker * is_known)
        own, kl, final = conditions(
            model.bound(params), grids.context, turns, keys, lax.psum(encoded, DEVICES), initial
        )
        start = _start(model.bound(params), turns, *lax.psum(own, DEVICES))
    else:
        start, kl = _Start(initial, Steering()), Kl.none()
    reconstruction, bag, tokens, decoder_final = _sum_over_parts(
        lambda grid: _reconstruct(model.bound(params), grid, turns, keys, masks, start), grids.decoder
    )
    if grids.context is None:
        final = decoder_final

    all_reconstruction, all_bag, all_kl, all_tokens, final = lax.psum(
        lax.stop_gradient((reconstruction, bag, kl, tokens, final)), DEVICES
    )
    all_turns = turns.scored.sum()
    is_charged, charged_kl = _charges(config, all_kl, all_turns)
    share = reconstruction + kl_weight * jnp.sum(is_charged * kl.nats) + config.bow_weight * bag
    loss = all_reconstruction + kl_weight * charged_kl + config.bow_weight * all_bag
    is_waiting = turns.piece_start[:, None] == 0
    return share / jnp.maximum(all_tokens, 1), (
        Totals(loss, all_reconstruction, all_kl.nats.sum(), all_tokens, all_turns),
        jnp.where(is_waiting, initial, final),
    )


def _charges(config: Config, kl: Kl, turns: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Which of the KL's terms are above what is free, and the KL that the loss counts.

    Both go by the mean over all devices: a floor for each device would give other gradients.
    """
    if config.free_bits:
        nats, free = kl.nats, config.free_bits * kl.draws
    else:
        nats, free = kl.nats.sum(), config.kl_floor * turns * config.has_latent
    return nats >= free, jnp.maximum(nats, free).sum()


def _start(model: DialogueModel, turns: Turns, states: jax.Array, z: jax.Array | None) -> _Start:
    situation = Situation(states, turns.recent, turns.speaker)
    has_bag = model.config.has_latent and model.config.bow_weight
    bag = model.bag_of_words(model.condition(situation, z)) if has_bag else None
    return _Start(*model.begin_turn(situation, z), bag)


def _encode(model: DialogueModel, grid: EncoderGrid, turns: int, masks: _Masks | None) -> jax.Array:
    """[turns, encoded], zero for turns in other grids."""
    embedded = model.embed_for_encoder(grid.tokens)
    if masks:
        embedded *= masks.encoder_input[grid.lanes.sequence]
    return model.encoder(grid.lanes, embedded, jnp.zeros((turns, model.encoded_size)))


def _reconstruct(
    model: DialogueModel, grid: DecoderGrid, turns: Turns, keys: jax.Array, masks: _Masks | None, start: _Start
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """The summed -log p(token) of the decoder and of the bag of words, the scored tokens, and the final states."""
    config, lanes = model.config, grid.lanes
    turn = lanes.sequence if config.has_context else turns.piece_start[lanes.sequence] + grid.turn
    inputs = grid.inputs
    if config.word_drop:
        inputs = noise.drop_words(keys[turn], inputs, grid.position, config.word_drop)
    embedded = model.embed_for_decoder(inputs) * (masks.decoder_input[turn] if masks else 1.0)
    decoded = model.decoder(lanes, embedded, start.steering, start.state, masks.decoder_output[turn] if masks else 1.0)
    scored = (lanes.position >= 0) & turns.scored[turn]
    nats = model.total_nats(*usable(lanes, (model.predict(decoded, turns.recent, lanes), grid.targets, scored)))
    bag = jnp.zeros(()) if start.bag is None else -jnp.sum(jnp.where(scored, start.bag[turn, grid.targets], 0))
    return nats, bag, scored.sum(), final_states(lanes, decoded.state)


def _dropout_masks(model: DialogueModel, keys: jax.Array) -> _Masks | None:
    config = model.config
    if not config.dropout:
        return None
    masks = noise.dropout_masks(keys, 2 * config.embedding_size + config.decoder_size, config.dropout)
    return _Masks(*jnp.split(masks, [config.embedding_size, 2 * config.embedding_size], axis=1))


def _sum_over_parts(function: Callable[[Any], Any], parts: Any) -> Any:
    """Gradient accumulation. Only one part's activations are alive at a time; they are recomputed on the way back."""
    first = jax.tree.map(lambda each: each[0], parts)
    if len(parts.lanes.position) == 1:
        return function(first)
    function = jax.checkpoint(function)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, first))
    return lax.scan(lambda total, part: (jax.tree.map(jnp.add, total, function(part)), None), zeros, parts)[0]
