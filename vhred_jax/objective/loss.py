"""The training loss: (R + beta * K + the labels' cross-entropies + bag-of-words loss) / tokens."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from vhred_jax.arrays import Array
from vhred_jax.config import LossConfig
from vhred_jax.errors import UserError
from vhred_jax.model.terms import Terms


class Totals(NamedTuple):
    """Sums over a batch. Costs are in nats."""

    loss: jax.Array  # what is minimised, before dividing by the tokens
    reconstruction: jax.Array
    kl: jax.Array  # of z and g
    tokens: jax.Array
    turns: jax.Array

    @property
    def loss_per_token(self) -> jax.Array:
        return self.loss / jnp.maximum(self.tokens, 1)


def totals_of(terms: Terms, config: LossConfig, kl_weight: Array | float = 1.0) -> Totals:
    """`terms` must be those of a whole step, since the KL that is free goes by their mean."""
    reconstruction, turns = terms.reconstruction.sum(), jnp.sum(terms.tokens > 0)
    loss = reconstruction
    if terms.z is not None:
        loss += kl_weight * _charged_kl(terms, config, turns)
    if terms.labels is not None:
        loss += terms.labels.kl.sum() + terms.labels.proposal_nats.sum()
    if terms.bag_of_words is not None:
        loss += config.bow_weight * terms.bag_of_words.sum()
    return Totals(loss, reconstruction, terms.latent_kl.sum(), jnp.sum(terms.tokens), turns)


def _charged_kl(terms: Terms, config: LossConfig, turns: jax.Array) -> jax.Array:
    """The summed KL, or what is free if that is more: for the whole, or with free bits for each dimension."""
    if not config.free_bits:
        return _at_least(terms.latent_kl.sum(), config.kl_floor * turns)
    if terms.kl_by_dimension is None:
        raise UserError("--free_bits needs a KL for each dimension, and this latent family has none: use --kl_floor.")
    latents = [(terms.kl_by_dimension, turns)]
    if terms.conversation is not None:
        latents.append((terms.conversation.kl_by_dimension, jnp.sum(terms.conversation.is_charged)))
    by_dimension = [
        _at_least(kl.reshape(-1, kl.shape[-1]).sum(axis=0), config.free_bits * draws) for kl, draws in latents
    ]
    return jnp.concatenate(by_dimension).sum()


def _at_least(nats: jax.Array, free: jax.Array) -> jax.Array:
    """`jnp.maximum` would halve the gradient at a tie."""
    return jnp.where(nats >= free, nats, free)
