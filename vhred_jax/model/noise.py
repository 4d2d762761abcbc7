"""All randomness in the model. Keys belong to turns, so packing and devices cannot change a draw."""

import dataclasses
import enum
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp

from vhred_jax.arrays import Array
from vhred_jax.kernels.rows import rows_of
from vhred_jax.model.families.distribution import Distribution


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
    OWN_PART = 9
    LABEL = 10


class DropoutMasks(NamedTuple):
    """Zero or 1 / (1 - rate). All tokens of a turn share one mask (Gal and Ghahramani 2016)."""

    encoder_input: Annotated[jax.Array, "turns embedding"]
    decoder_input: Annotated[jax.Array, "turns embedding"]
    decoder_output: Annotated[jax.Array, "turns decoder"]


@dataclasses.dataclass(frozen=True)
class Noise:
    """The noise of some turns."""

    keys: Annotated[jax.Array, "turns"]
    train: bool  # without it, nothing is dropped
    masks: DropoutMasks | None = None

    def with_dropout(self, rate: float, embedding_size: int, decoder_size: int) -> "Noise":
        if not (self.train and rate):
            return self
        shape, chance = (2 * embedding_size + decoder_size,), jnp.float32(1 - rate)
        keep = jax.vmap(lambda key: jax.random.bernoulli(key, chance, shape))(fold(self.keys, Purpose.DROPOUT))
        masks = jnp.split(keep / chance, [embedding_size, 2 * embedding_size], axis=1)
        return dataclasses.replace(self, masks=DropoutMasks(*masks))

    def of(self, turns: Array) -> "Noise":
        return Noise(self.keys[turns], self.train, rows_of(self.masks, turns))

    def drops(self, purpose: Purpose, rate: float, position: Array | int = 0) -> Annotated[jax.Array, "turns"] | bool:
        """True with chance `rate`, for each turn or for a position in each."""
        if not (self.train and rate):
            return False
        return jax.vmap(lambda key: jax.random.uniform(key, (), jnp.float32))(fold(self.keys, purpose, position)) < rate


def root_key(seed: int | Array) -> jax.Array:
    return jax.random.key(jnp.asarray(seed, jnp.uint32), impl="threefry2x32")


def fold(keys: jax.Array, *identities: Array | int) -> jax.Array:
    """A key per element of the identities, which broadcast with `keys` to at most one axis."""
    if not jnp.issubdtype(keys.dtype, jax.dtypes.prng_key):  # from `jax.random.PRNGKey`
        keys = jax.random.wrap_key_data(keys)
    for identity in identities:
        axes = (0 if keys.ndim else None, 0 if jnp.ndim(identity) else None)
        fold_in = jax.random.fold_in if axes == (None, None) else jax.vmap(jax.random.fold_in, axes)
        keys = fold_in(keys, jnp.asarray(identity, jnp.uint32))
    return keys


def latent_noise(keys: jax.Array, size: int) -> Annotated[jax.Array, "turns size"]:
    """Standard normal."""
    return jax.vmap(lambda key: jax.random.normal(key, (size,), jnp.float32))(fold(keys, Purpose.LATENT))


def draw(distribution: Distribution, keys: jax.Array, temperature: Array | None = None) -> jax.Array:
    """A value from each row's distribution. `temperature` multiplies its distance from the mean."""
    value = distribution.sample(latent_noise(keys, distribution.noise_size))
    if temperature is None:
        return value
    return jnp.where(temperature == 1, value, distribution.mean + temperature * (value - distribution.mean))
