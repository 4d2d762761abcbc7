"""Between encoder and decoder in a training step: each turn's context and z, and the KL that they cost."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from vhred_jax.batching.batches import Turns
from vhred_jax.batching.lanes import Lanes
from vhred_jax.model.conversation import standard_normal
from vhred_jax.model.dialogue import DialogueModel, Situation
from vhred_jax.model.latent import kl_terms
from vhred_jax.model.recurrence import final_states, sequence_lengths
from vhred_jax.objective import noise


class Kl(NamedTuple):
    """Term by term, which is by dimension where the KL has a closed form."""

    nats: jax.Array  # [terms] summed over the draws
    draws: jax.Array  # [terms] turns for z, and pieces for a conversation's latent

    @classmethod
    def none(cls) -> "Kl":
        return cls(jnp.zeros(0), jnp.zeros(0))

    def extended(self, terms: jax.Array, is_real: jax.Array) -> "Kl":
        """With the terms [rows, terms] of another latent."""
        nats = jnp.where(is_real[:, None], terms, 0).sum(axis=0)
        return Kl(jnp.r_[self.nats, nats], jnp.r_[self.draws, jnp.full_like(nats, is_real.sum())])


def conditions(
    model: DialogueModel, lanes: Lanes, turns: Turns, keys: jax.Array, encoded: jax.Array, initial: jax.Array
) -> tuple[tuple[jax.Array, jax.Array | None], Kl, jax.Array]:
    """Context and z of this device's turns (zero for the others), their KL, and the final contexts."""
    config, is_real, kl = model.config, lanes.position >= 0, Kl.none()
    turn = jnp.where(is_real, turns.piece_start[lanes.sequence] + lanes.position, 1)
    summaries = encoded[:, : model.summary_size]
    if config.has_conversation_latent:
        initial, kl = _with_conversation_latent(model, lanes, turns, keys, summaries, initial)
    if config.utterance_drop:
        is_dropped = noise.uniforms(keys, noise.Purpose.UTTERANCE_DROP) < config.utterance_drop
        summaries = jnp.where(is_dropped[:, None], model.dropped_turn, summaries)
    context, z = model.context(lanes, summaries[turn - 1], initial), None
    if config.has_latent:
        prior, posterior = model.latents(Situation(context, None, turns.speaker[turn]), encoded[turn])
        z = noise.draw(posterior, keys[turn])
        kl = kl.extended(kl_terms(posterior, prior, z), is_real)

    def by_turn(rows: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(jnp.where(is_real[:, None], rows, 0), turn, len(keys))

    return jax.tree.map(by_turn, (context, z)), kl, final_states(lanes, context)


def _with_conversation_latent(
    model: DialogueModel, lanes: Lanes, turns: Turns, keys: jax.Array, summaries: jax.Array, carried: jax.Array
) -> tuple[jax.Array, Kl]:
    """Each piece's first state, with a g drawn given the piece's turns. After a cut, the GRU keeps its state."""
    config, lengths, first = model.config, sequence_lengths(lanes), turns.piece_start[lanes.sequence]
    both_ways = jnp.stack([first + lanes.position, first + lengths[lanes.sequence] - 1 - lanes.position])
    unread = jnp.zeros((len(lengths), 2 * config.context_size))
    posterior = model.conversation.posterior(model.conversation.encoder(lanes, summaries[both_ways], unread))
    g = noise.draw(posterior, noise.fold(keys[turns.piece_start], noise.Purpose.CONVERSATION))
    continued = jnp.concatenate([carried[:, : -config.conversation_size], g], axis=1)
    initial = jnp.where(turns.carried_from[:, None] >= 0, continued, model.conversation.first_state(g))
    return initial, Kl.none().extended(posterior.kl_by_dimension(standard_normal(posterior)), lengths > 0)
