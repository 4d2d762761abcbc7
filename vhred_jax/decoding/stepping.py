"""What every decoding method shares: one step of the decoder, and the tokens that are not allowed next."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vhred_jax.arrays import Array, Params, PyTree
from vhred_jax.batching.tuning import Tuning
from vhred_jax.config import Decoding
from vhred_jax.corpus.tokenizers import END, UNKNOWN
from vhred_jax.kernels.layouts import OneStep
from vhred_jax.kernels.rows import rows_of
from vhred_jax.model import noise
from vhred_jax.model.base import BaseModel
from vhred_jax.model.families.distribution import Distribution
from vhred_jax.model.terms import Context


class ReplyIdentity(NamedTuple):
    """With the seed, these decide all of a reply's noise."""

    place: Array  # of its context in the input
    checksum: Array  # of its context's last turn
    sample: Array
    turn: Array  # of a continuation


class ReplySettings(NamedTuple):
    """Those of `Decoding` that may differ from reply to reply within one call."""

    seed: Array
    temperature: Array
    latent_temperature: Array
    top_p: Array  # has an effect only in a program that was compiled for some top_p below 1
    max_length: Array  # at most the program's

    @classmethod
    def of(cls, decoding: Decoding, replies: int) -> "ReplySettings":
        return cls(
            seed=np.full(replies, decoding.seed, np.uint32),
            temperature=np.full(replies, min(decoding.temperature, 1e30), np.float32),
            latent_temperature=np.full(
                replies, 0 if decoding.latent == "mean" else decoding.latent_temperature, np.float32
            ),
            top_p=np.full(replies, decoding.top_p, np.float32),
            max_length=np.full(replies, decoding.max_length, np.int32),
        )

    def keys(self, identity: ReplyIdentity) -> jax.Array:
        return noise.fold(jax.vmap(noise.root_key)(self.seed), *identity)

    def drawn(self, distribution: Distribution, keys: jax.Array) -> jax.Array:
        """Each reply's z."""
        return noise.draw(distribution, keys, self.latent_temperature[:, None])


class Requests(NamedTuple):
    """A row per reply to write."""

    context: Context
    z: Distribution | Annotated[Array, "replies latent"] | None  # what it is drawn from, or its value
    identity: ReplyIdentity
    settings: ReplySettings


class Job(NamedTuple):
    """One device's work. No value in it causes a compilation."""

    requests: Requests
    used: Array  # how many of the rows are real


class Written(NamedTuple):
    tokens: Annotated[Array, "replies max_length+1"]  # filled up with the end token
    nats: Annotated[Array, "replies"] | None = None  # -log p(reply | context, z), where the method needs it


class Stepping:
    """A job's decoder, for use inside compiled loops."""

    def __init__(
        self, model: BaseModel, params: Params, job: Job, decoding: Decoding, tuning: Tuning, known_tokens: int
    ) -> None:
        """Ids from `known_tokens` on have no text."""
        self.decoding, self.tuning = decoding, tuning
        self._bound = lambda: model.bind({"params": params})  # a bound module cannot cross into a traced loop
        context, z, identity, self.settings = job.requests
        self.keys = self.settings.keys(identity)
        if isinstance(z, Distribution):
            z = self.settings.drawn(z, self.keys)
        self.initial, self._condition = self._bound().begin(context, z)
        # Whole groups from the start: padding the logits at every step would take a quarter of the time.
        spare = -model.vocabulary_size % _group_width(model.vocabulary_size)
        self._output, self._ids = self._bound().output_layer().padded(spare), jnp.arange(model.vocabulary_size + spare)
        self._never = (self._ids >= known_tokens) | ((self._ids == UNKNOWN) & (not decoding.allow_unknown))

    def blank(self, *shape: int) -> jax.Array:
        """Replies without a token yet."""
        return jnp.full((*shape, self.decoding.max_length + 1), END, jnp.int32)

    def step(
        self, requests: jax.Array, states: PyTree, tokens: jax.Array, lengths: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        """The logits of what follows each row's `lengths` tokens, and the decoder's new states."""
        previous = tokens[jnp.arange(len(tokens)), lengths - 1]  # the last column is always the end token
        condition = rows_of(self._condition, requests)
        features, components, pointer, states = self._bound().predict(OneStep(len(tokens)), previous, condition, states)
        logits = self._output.logits(features, components)
        return pointer.mixed_logits(logits) if pointer else logits, states

    def restricted(self, requests: jax.Array, logits: jax.Array, tokens: jax.Array, lengths: jax.Array) -> jax.Array:
        """`logits` with minus infinity for what may not come next. At the greatest length, only the end may."""
        decoding, length = self.decoding, lengths[:, None]
        too_early, too_late = length < decoding.min_length, length >= self.settings.max_length[requests, None]
        logits = jnp.where(jnp.where(self._ids == END, too_early, self._never | too_late), -jnp.inf, logits)
        if not 0 < (size := decoding.no_repeat_ngram) <= decoding.max_length:
            return logits
        rows, starts = jnp.arange(len(tokens))[:, None], tokens.shape[1] - size + 1
        repeats = jnp.arange(starts) + size <= length
        for offset in range(size - 1):
            repeats &= tokens[:, offset : offset + starts] == tokens[rows, length - size + 1 + offset]
        return logits.at[rows, jnp.where(repeats, tokens[:, size - 1 :], len(self._ids))].set(-jnp.inf, mode="drop")


def in_groups(values: jax.Array, fill: float) -> jax.Array:
    """[rows, tokens] -> [rows, groups, width]. Choosing a group first leaves only short rows to search."""
    rows, size = values.shape
    width = _group_width(size)
    return jnp.pad(values, ((0, 0), (0, -size % width)), constant_values=fill).reshape(rows, -1, width)


def _group_width(size: int) -> int:
    return 2 ** (size.bit_length() // 2)
