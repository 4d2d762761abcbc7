"""The training loss of one step. It runs once on each device, under the axis `DEVICES`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from vhred_jax.batching.batches import Turns
from vhred_jax.batching.grids import DecoderGrid, EncoderGrid
from vhred_jax.batching.lanes import Lanes
from vhred_jax.devices.parallel import DEVICES
from vhred_jax.model.dialogue import DialogueModel, Params
from vhred_jax.model.recurrence import final_states, rows_or_zero
from vhred_jax.objective import noise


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


def negative_elbo(
    params: Params,
    model: DialogueModel,
    turns: Turns,
    grids: Grids,
    carried: jax.Array,
    key: jax.Array,
    kl_weight: jax.Array,
) -> tuple[jax.Array, tuple[Totals, jax.Array]]:
    """This device's share of (R + beta * max(K, floor * turns)) / tokens; the totals; the states to carry on.

    The shares add up to the step's loss (less a constant below the floor), and their gradients to its gradient.
    """
    config = model.config
    keys = noise.fold(key, turns.dialogue, turns.number)
    masks = _dropout_masks(model, keys)
    initial = rows_or_zero(carried, turns.carried_from)

    kl = jnp.zeros(())
    if grids.context is not None:
        encoded = _sum_over_parts(lambda grid: _encode(model.bound(params), grid, len(keys), masks), grids.encoder)
        conditions, kl, final = _condition(
            model.bound(params), grids.context, turns, keys, lax.psum(encoded, DEVICES), initial
        )
        start = model.bound(params).begin_turn(*lax.psum(conditions, DEVICES))
    else:
        start = model.bound(params).begin_turn(initial, None)
    reconstruction, tokens, decoder_final = _sum_over_parts(
        lambda grid: _reconstruct(model.bound(params), grid, turns, keys, masks, *start), grids.decoder
    )
    if grids.context is None:
        final = decoder_final

    all_reconstruction, all_kl, all_tokens, final = lax.psum(
        lax.stop_gradient((reconstruction, kl, tokens, final)), DEVICES
    )
    all_turns = turns.scored.sum()
    # The floor applies to the mean over all devices: one per device would give other gradients.
    floor = config.kl_floor * all_turns * config.has_latent
    share = (reconstruction + kl_weight * (all_kl >= floor) * kl) / jnp.maximum(all_tokens, 1)
    loss = all_reconstruction + kl_weight * jnp.maximum(all_kl, floor)
    is_waiting = turns.piece_start[:, None] == 0
    return share, (
        Totals(loss, all_reconstruction, all_kl, all_tokens, all_turns),
        jnp.where(is_waiting, initial, final),
    )


def _encode(model: DialogueModel, grid: EncoderGrid, turns: int, masks: _Masks | None) -> jax.Array:
    """[turns, encoded], zero for turns in other grids."""
    embedded = model.embed_for_encoder(grid.tokens)
    if masks:
        embedded *= masks.encoder_input[grid.lanes.sequence]
    return model.encoder(grid.lanes, embedded, jnp.zeros((turns, model.encoded_size)))


def _condition(
    model: DialogueModel, lanes: Lanes, turns: Turns, keys: jax.Array, encoded: jax.Array, initial: jax.Array
) -> tuple[tuple[jax.Array, jax.Array | None], jax.Array, jax.Array]:
    """Context and z of this device's turns (zero for the others), their summed KL, and the final contexts."""
    is_real = lanes.position >= 0
    turn = jnp.where(is_real, turns.piece_start[lanes.sequence] + lanes.position, 1)
    context = model.context(lanes, encoded[turn - 1], initial)
    z, kl = None, jnp.zeros(())
    if model.config.has_latent:
        prior, posterior = model.latents(context, encoded[turn])
        z = posterior.sample(noise.latent_noise(keys[turn], model.config.latent_size))
        kl = jnp.sum(jnp.where(is_real, posterior.kl_to(prior), 0))

    def by_turn(rows: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(jnp.where(is_real[:, None], rows, 0), turn, len(keys))

    return jax.tree.map(by_turn, (context, z)), kl, final_states(lanes, context)


def _reconstruct(
    model: DialogueModel,
    grid: DecoderGrid,
    turns: Turns,
    keys: jax.Array,
    masks: _Masks | None,
    initial: jax.Array,
    steering: Any,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The summed -log p(token), the number of scored tokens, and each sequence's final state."""
    config, lanes = model.config, grid.lanes
    turn = lanes.sequence if config.has_context else turns.piece_start[lanes.sequence] + grid.turn
    inputs = grid.inputs
    if config.word_drop:
        inputs = noise.drop_words(keys[turn], inputs, grid.position, config.word_drop)
    embedded = model.embed_for_decoder(inputs) * (masks.decoder_input[turn] if masks else 1.0)
    features, states = model.decoder(lanes, embedded, steering, initial, masks.decoder_output[turn] if masks else 1.0)
    scored = (lanes.position >= 0) & turns.scored[turn]
    usable = lanes.usable_rows
    nats = model.output_layer.total_nats(features[usable], grid.targets[usable], scored[usable])
    return nats, scored.sum(), final_states(lanes, states)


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
