"""What `Network` runs on a device. Those that take a grid return its sequences' final states and a result by row."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from vhred_jax.batching.grids import DecoderGrid
from vhred_jax.model.conversation import standard_normal
from vhred_jax.model.decoder import Steering
from vhred_jax.model.dialogue import DialogueModel, Situation
from vhred_jax.model.families.gaussian import Gaussian
from vhred_jax.model.latent import Distribution, Posterior, has_exact_kl
from vhred_jax.model.recurrence import final_states, usable
from vhred_jax.objective import noise


class Latents(NamedTuple):
    """Each is [replies, latent]."""

    prior_mean: Any
    prior_variance: Any
    posterior_mean: Any
    posterior_variance: Any


class DecoderInput(NamedTuple):
    grid: DecoderGrid
    situation: Situation
    z: Any
    begins: Any  # [slots] False where a segment goes on from a carried state


def encode(model: DialogueModel, shard: Any) -> tuple[jax.Array, jax.Array]:
    grid, states = shard
    return model.encoder(grid.lanes, model.embed_for_encoder(grid.tokens), states), jnp.zeros(())


def advance_context(model: DialogueModel, shard: Any) -> tuple[jax.Array, jax.Array]:
    (lanes, encoded), states = shard
    contexts = model.context(lanes, encoded, states)
    return final_states(lanes, contexts), contexts


def skim(model: DialogueModel, shard: tuple[DecoderGrid, jax.Array]) -> tuple[jax.Array, jax.Array]:
    grid, initial = shard
    states = model.decoder(grid.lanes, model.embed_for_decoder(grid.inputs), Steering(), initial).state
    return final_states(grid.lanes, states), states


def encode_conversation(model: DialogueModel, shard: Any) -> tuple[jax.Array, jax.Array]:
    (lanes, summaries), states = shard
    return model.conversation.encoder(lanes, summaries, states), jnp.zeros(())


def conversation_latents(model: DialogueModel, rows: Any) -> tuple[Gaussian, Gaussian, jax.Array]:
    read, has_turns = rows
    prior = standard_normal(posterior := model.conversation.posterior(read))
    posterior = jax.tree.map(functools.partial(jnp.where, has_turns[:, None]), posterior, prior)
    return posterior, prior, posterior.kl_by_dimension(prior).sum(axis=1)


def first_states(model: DialogueModel, g: jax.Array) -> jax.Array:
    return model.conversation.first_state(g)


def latents(model: DialogueModel, rows: Any) -> tuple[Distribution, Posterior, Latents, jax.Array]:
    prior, posterior = model.latents(*rows)
    kl = posterior.kl_by_dimension(prior) if has_exact_kl(posterior, prior) else posterior.mean[:, :0]
    return prior, posterior, Latents(prior.mean, prior.variance, posterior.mean, posterior.variance), kl


def draw(model: DialogueModel, rows: Any) -> tuple[jax.Array, jax.Array]:
    proposal, prior, seeds, identity = rows
    z = noise.draw(proposal, noise.fold(noise.root_key(seeds[0]), *identity.T))
    return z, proposal.log_density(z) - prior.log_density(z)


def decode(model: DialogueModel, shard: tuple[DecoderInput, jax.Array]) -> tuple[jax.Array, jax.Array]:
    (grid, situation, z, begins), carried = shard
    lanes, (start, steering) = grid.lanes, model.begin_turn(situation, z)
    decoded = model.decoder(
        lanes, model.embed_for_decoder(grid.inputs), steering, jnp.where(begins[:, None], start, carried)
    )
    prediction = model.predict(decoded, situation.recent, lanes)
    nats = model.token_nats(*usable(lanes, (prediction, grid.targets, lanes.position >= 0)))
    return final_states(lanes, decoded.state), nats
