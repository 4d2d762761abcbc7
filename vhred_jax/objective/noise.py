"""All randomness in the model. Keys belong to turns, so packing and devices cannot change a draw."""

import enum

import jax
import jax.numpy as jnp

from vhred_jax.corpus.tokenizers import END, UNKNOWN
from vhred_jax.model.latent import Distribution


class Purpose(enum.IntEnum):
    """Folded into a key to give each use its own stream. Stored runs repeat only while these numbers stay."""

    WEIGHTS = 0
    TRAINING = 1
    LATENT = 2
    WORD_DROP = 3
    DROPOUT = 4
    TOKENS = 5
    CONVERSATION = 6
    UTTERANCE_DROP = 7
    SPEAKER_DROP = 8


def root_key(seed: int | jax.Array) -> jax.Array:
    return jax.random.key(jnp.asarray(seed, jnp.uint32), impl="threefry2x32")


def fold(keys: jax.Array, *identities: jax.Array | int) -> jax.Array:
    """A key per element of the identities, which broadcast with `keys` to at most one axis."""
    for identity in identities:
        axes = (0 if keys.ndim else None, 0 if jnp.ndim(identity) else None)
        fold_in = jax.random.fold_in if axes == (None, None) else jax.vmap(jax.random.fold_in, axes)
        keys = fold_in(keys, jnp.asarray(identity, jnp.uint32))
    return keys


def latent_noise(keys: jax.Array, size: int) -> jax.Array:
    """[turns] -> [turns, size], standard normal."""
    return jax.vmap(lambda key: jax.random.normal(key, (size,)))(fold(keys, Purpose.LATENT))


def draw(distribution: Distribution, keys: jax.Array) -> jax.Array:
    """[turns, latent] a value from each row's distribution."""
    return distribution.sample(latent_noise(keys, distribution.noise_size))


def uniforms(keys: jax.Array, purpose: Purpose, position: jax.Array | int = 0) -> jax.Array:
    """[rows] one number in [0, 1) for each position of a turn."""
    return jax.vmap(jax.random.uniform)(fold(keys, purpose, position))


def dropout_masks(keys: jax.Array, width: int, rate: float) -> jax.Array:
    """[turns] -> [turns, width], zero or 1 / (1 - rate). All tokens of a turn share one (Gal and Ghahramani 2016)."""
    keep = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - rate, (width,)))(fold(keys, Purpose.DROPOUT))
    return keep / (1 - rate)


def drop_words(keys: jax.Array, tokens: jax.Array, position: jax.Array, rate: float) -> jax.Array:
    """[rows] each input becomes the unknown token with chance `rate`, except the one that begins a turn."""
    return jnp.where((uniforms(keys, Purpose.WORD_DROP, position) < rate) & (tokens != END), UNKNOWN, tokens)
