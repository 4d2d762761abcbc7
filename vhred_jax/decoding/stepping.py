"""What every decoding method shares: one step of the decoder, and the tokens that are not allowed next."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from vhred_jax.config import Decoding
from vhred_jax.corpus.tokenizers import END, UNKNOWN
from vhred_jax.model.dialogue import DialogueModel, Situation
from vhred_jax.objective import noise


class Requests(NamedTuple):
    """A row per reply to write."""

    situation: Situation
    z: Any  # [rows, latent], or None
    identity: Any  # [rows, 4] the context's identity, the sample and the turn; with the seed, all noise


class Job(NamedTuple):
    """One device's work. Nothing in it causes a compilation."""

    requests: Requests
    count: Any  # of the rows that are real
    seed: Any
    temperature: Any


class Written(NamedTuple):
    tokens: Any  # [rows, max_length + 1] filled up with the end token
    nats: Any = None  # [rows] -log p(reply | context, z), where the method needs it


class Stepping:
    """A job's decoder, for use inside compiled loops."""

    def __init__(self, model: DialogueModel, job: Job, decoding: Decoding, known_tokens: int) -> None:
        """Ids from `known_tokens` on have no text."""
        self.decoding, self.temperature, requests = decoding, job.temperature, job.requests
        self.keys = noise.fold(noise.root_key(job.seed), *requests.identity.T)
        self.initial, self._steering = model.begin_turn(requests.situation, requests.z)
        self._recent = requests.situation.recent
        self._model, self._params = model.clone(), dict(model.variables["params"])
        # Whole groups from the start: padding the logits at every step would take a quarter of the time.
        spare = -model.vocabulary_size % _group_width(model.vocabulary_size)
        self._output, self._ids = model.output_layer.padded(spare), jnp.arange(model.vocabulary_size + spare)
        self._never = (self._ids >= known_tokens) | ((self._ids == UNKNOWN) & (not decoding.allow_unknown))

    def blank(self, *shape: int) -> jax.Array:
        """Replies without a token yet."""
        return jnp.full((*shape, self.decoding.max_length + 1), END, jnp.int32)

    def step(
        self, requests: jax.Array, states: jax.Array, tokens: jax.Array, lengths: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The logits of what follows each row's `lengths` tokens, and the decoder's new states."""
        model = self._model.bound(self._params)  # a bound module cannot cross into a traced loop
        previous = tokens[jnp.arange(len(tokens)), lengths - 1]  # the last column is always the end token
        steering = jax.tree.map(lambda each: each[requests], self._steering)
        decoded = model.decoder.step(states, model.embed_for_decoder(previous), steering)
        features, pointer = model.predict(decoded, self._recent[requests])
        logits = self._output.logits(features)
        return pointer.mixed_logits(logits) if pointer else logits, decoded.state

    def restricted(self, logits: jax.Array, tokens: jax.Array, lengths: jax.Array) -> jax.Array:
        """`logits` with minus infinity for what may not come next. At the greatest length, only the end may."""
        decoding, length = self.decoding, lengths[:, None]
        too_early, too_late = length < decoding.min_length, length >= decoding.max_length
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
