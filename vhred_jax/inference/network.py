"""The model's three RNNs over whole dialogues: every turn and every token, in bounded memory."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vhred_jax.batching.grids import TOKEN_STEPS, TURN_STEPS, DecoderGrid, decoder_grid, encoder_grid, positions_of
from vhred_jax.batching.lanes import GridShape
from vhred_jax.batching.segments import Segments, cut_into_grids
from vhred_jax.corpus.tokens import TokenCorpus, bounds_of
from vhred_jax.devices.parallel import across_local_devices, stack
from vhred_jax.model.dialogue import DialogueModel, Params
from vhred_jax.model.recurrence import final_states
from vhred_jax.model.softmax import token_nats

BLOCK_TURNS = 4096  # callers pass corpora in blocks of about this size
_CPU_POSITIONS, _ACCELERATOR_POSITIONS = 2048, 16384
_POSITIONS_PER_SLOT = 8


class Passages(NamedTuple):
    """What the decoder is to read: single turns, or runs of turns for a language model."""

    first_turn: np.ndarray  # [passages]
    stop_turn: np.ndarray  # [passages]
    context: np.ndarray  # [passages, carried]
    z: np.ndarray | None = None  # [passages, latent]


class _DecoderInput(NamedTuple):
    grid: DecoderGrid
    context: Any
    z: Any
    begins: Any  # [slots] False where a segment goes on from a carried state
    used: Any  # rows to score


class Network:
    """Compiled once, for any weights. Always float32: a score should not depend on how training was sped up."""

    def __init__(self, model: DialogueModel, positions: int | None = None) -> None:
        self.config = dataclasses.replace(model.config, precision="float32")
        self.model = DialogueModel(self.config, model.vocabulary_size)
        positions = positions or (_CPU_POSITIONS if jax.default_backend() == "cpu" else _ACCELERATOR_POSITIONS)
        self._slots = max(positions // _POSITIONS_PER_SLOT, 2)
        self._token_shape = GridShape.choose(positions, positions, TOKEN_STEPS)
        self._turn_shape = GridShape.choose(self._slots, 0, TURN_STEPS)
        self._encode, self._advance, self._decode = map(self.compiled, (_encode, _advance_context, _decode))

    def compiled(self, function: Callable[[DialogueModel, Any], Any]) -> Callable[[Params, Any], Any]:
        """`function(model, shard)` as `(params, shards) -> results` on this process's devices."""

        @functools.wraps(function)
        def with_weights(params: Params, shard: Any) -> Any:
            with jax.default_matmul_precision("highest"):
                return function(self.model.bound(params), shard)

        return across_local_devices(with_weights)

    def read(self, params: Params, corpus: TokenCorpus) -> tuple[np.ndarray, np.ndarray]:
        """Each turn's encoding [turns, encoded], and the context after it [turns, context]."""
        encoded = np.zeros((len(corpus.turn_lengths), self.model.encoded_size), np.float32)

        def tokens_of(part: Segments) -> Any:
            return encoder_grid(corpus, part.lanes, part.sequences, part.skipped)

        for _ in self._sweep(self._encode, params, corpus.turn_lengths, self._token_shape, encoded, tokens_of):
            pass

        def turns_of(part: Segments) -> np.ndarray:
            first = corpus.dialogue_bounds[part.sequences[part.lanes.sequence]]
            return first + positions_of(part.lanes, part.skipped)

        def encodings_of(part: Segments) -> Any:
            return part.lanes, encoded[turns_of(part)]

        contexts = np.zeros((len(encoded), self.config.context_size), np.float32)
        states = np.zeros((len(corpus), self.config.context_size), np.float32)
        lengths = np.diff(corpus.dialogue_bounds)
        for part, _, rows in self._sweep(self._advance, params, lengths, self._turn_shape, states, encodings_of):
            real = part.lanes.position >= 0
            contexts[turns_of(part)[real]] = rows[real]
        return encoded, contexts

    def decode(
        self,
        params: Params,
        corpus: TokenCorpus,
        passages: Passages,
        on_tokens: Callable[[int], None] | None = None,
        score: bool = True,
    ) -> tuple[np.ndarray, np.ndarray]:
        """-log p of each turn of each passage, in order, and each passage's final state."""

        def inputs_of(part: Segments) -> _DecoderInput:
            grid = decoder_grid(corpus, part.lanes, passages.first_turn[part.sequences], part.skipped)
            context, z = jax.tree.map(lambda each: each[part.sequences], (passages.context, passages.z))
            return _DecoderInput(grid, context, z, part.skipped == 0, part.lanes.step_bounds[-1] * np.int32(score))

        lengths = corpus.turn_bounds[passages.stop_turn] - corpus.turn_bounds[passages.first_turn]
        places = bounds_of(passages.stop_turn - passages.first_turn)
        nats, states = np.zeros(places[-1]), np.zeros((len(lengths), self.model.decoder_state_size), np.float32)
        for part, given, rows in self._sweep(self._decode, params, lengths, self._token_shape, states, inputs_of):
            real = slice(part.lanes.step_bounds[-1])
            np.add.at(nats, places[part.sequences[part.lanes.sequence[real]]] + given.grid.turn[real], rows[real])
            if on_tokens:
                on_tokens(int(real.stop))
        return nats, states

    def dialogues_as_passages(self, corpus: TokenCorpus) -> Passages:
        """For a language model: each dialogue after its opening, from a zero state."""
        zeros = np.zeros((len(corpus), self.model.carried_size), np.float32)
        return Passages(corpus.dialogue_bounds[:-1] + 1, corpus.dialogue_bounds[1:], zeros)

    def _sweep(
        self,
        function: Callable[[Params, Any], Any],
        params: Params,
        lengths: np.ndarray,
        shape: GridShape,
        states: np.ndarray,
        inputs_of: Callable[[Segments], Any],
    ) -> Iterator[tuple[Segments, Any, np.ndarray]]:
        """Advance `states` [sequences, state] in place to the sequences' ends, yielding each grid's row results."""
        for parts in cut_into_grids(lengths, shape, self._slots, jax.local_device_count()):
            inputs = [inputs_of(part) for part in parts]
            shards = stack([(given, states[part.sequences]) for given, part in zip(inputs, parts, strict=True)])
            finals, rows = jax.device_get(function(params, shards))
            for device, part in enumerate(parts):
                states[part.sequences[: part.filled]] = finals[device, : part.filled]
                yield part, inputs[device], rows[device]


def _encode(model: DialogueModel, shard: Any) -> tuple[jax.Array, jax.Array]:
    grid, states = shard
    return model.encoder(grid.lanes, model.embed_for_encoder(grid.tokens), states), jnp.zeros(())


def _advance_context(model: DialogueModel, shard: Any) -> tuple[jax.Array, jax.Array]:
    (lanes, encoded), states = shard
    contexts = model.context(lanes, encoded, states)
    return final_states(lanes, contexts), contexts


def _decode(model: DialogueModel, shard: tuple[_DecoderInput, jax.Array]) -> tuple[jax.Array, jax.Array]:
    given, carried = shard
    grid = given.grid
    start, steering = model.begin_turn(given.context, given.z)
    initial = jnp.where(given.begins[:, None], start, carried)
    features, states = model.decoder(grid.lanes, model.embed_for_decoder(grid.inputs), steering, initial)
    usable = grid.lanes.usable_rows
    nats = token_nats(model.config.precision, model.softmax, features[usable], grid.targets[usable], given.used)
    return final_states(grid.lanes, states), nats
