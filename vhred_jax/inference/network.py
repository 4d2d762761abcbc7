"""The model's three RNNs over whole dialogues: every turn and every token, in bounded memory."""

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vhred_jax.batching.grids import TOKEN_STEPS, TURN_STEPS, DecoderGrid, decoder_grid, encoder_grid, positions_of
from vhred_jax.batching.lanes import GridShape
from vhred_jax.batching.segments import Segments, cut_into_grids
from vhred_jax.config import Config
from vhred_jax.corpus.tokenizers import END
from vhred_jax.corpus.tokens import TokenCorpus
from vhred_jax.devices.parallel import across_local_devices, map_rows, stack
from vhred_jax.model.decoder import Steering
from vhred_jax.model.dialogue import DialogueModel, Params
from vhred_jax.model.latent import Gaussian
from vhred_jax.model.recurrence import final_states

BLOCK_TURNS = 4096  # callers pass corpora in blocks of about this size
ROWS_PER_CALL = 512  # of the networks that work turn by turn
_CPU_POSITIONS, _ACCELERATOR_POSITIONS = 2048, 16384
_POSITIONS_PER_SLOT = 8


class History(NamedTuple):
    """What a model makes of some dialogues. A context is the state that sums up a dialogue so far."""

    encoded: np.ndarray  # [turns, encoded]; no columns for a language model
    before: np.ndarray  # [turns, carried] the context that each turn answers
    final: np.ndarray  # [dialogues, carried] the context after each dialogue's last turn


class _DecoderInput(NamedTuple):
    grid: DecoderGrid
    context: Any
    z: Any
    begins: Any  # [slots] False where a segment goes on from a carried state


class Network:
    """Compiled once, for any weights. Always float32: a score should not depend on how training was sped up."""

    def __init__(self, model: DialogueModel, positions: int | None = None) -> None:
        self.config = model.config.architecture()
        self.model = DialogueModel(self.config, model.vocabulary_size)
        positions = positions or (_CPU_POSITIONS if jax.default_backend() == "cpu" else _ACCELERATOR_POSITIONS)
        self._slots = max(positions // _POSITIONS_PER_SLOT, 2)
        self._token_shape = GridShape.choose(positions, positions, TOKEN_STEPS)
        self._turn_shape = GridShape.choose(self._slots, 0, TURN_STEPS)
        self._encode, self._advance, self._skim, self._decode, self._latents = map(
            self.compiled, (_encode, _advance_context, _skim, _decode, _latents)
        )

    def compiled(self, function: Callable[..., Any], *constants: Hashable) -> Callable[[Params, Any], Any]:
        """`function(model, shard, *constants)` as `(params, shards) -> results` on this process's devices."""
        return _compiled(self.config, self.model.vocabulary_size, function, constants)

    def read(self, params: Params, corpus: TokenCorpus, initial: np.ndarray | None = None) -> History:
        """`initial` [dialogues, carried] holds the contexts to go on from. Without it, the dialogues begin here."""
        if initial is None:
            initial = np.repeat(self._opening(params), len(corpus), axis=0)
        final = initial.copy()
        read = self._read_hierarchically if self.config.has_context else self._read_with_decoder
        encoded, after = read(params, corpus, final)
        before, firsts = np.roll(after, 1, axis=0), corpus.turn_numbers == 0
        before[firsts] = initial[corpus.turn_dialogues[firsts]]
        return History(encoded, before, final)

    def latents(self, params: Params, context: np.ndarray, encoded: np.ndarray) -> tuple[Gaussian, Gaussian, Any]:
        """For each row: the prior, the posterior given the encoded reply, and the KL of each dimension."""
        return map_rows(self._latents, params, (context, encoded), ROWS_PER_CALL)

    def decode(
        self,
        params: Params,
        corpus: TokenCorpus,
        turns: np.ndarray,
        context: np.ndarray,
        z: np.ndarray | None,
        on_tokens: Callable[[int], object] | None = None,
    ) -> np.ndarray:
        """-log p of each of these turns of the corpus, given its row of `context` and of `z`."""

        def inputs_of(part: Segments) -> _DecoderInput:
            grid = decoder_grid(corpus, part.lanes, turns[part.sequences], part.skipped)
            given = jax.tree.map(lambda each: each[part.sequences], (context, z))
            return _DecoderInput(grid, given[0], given[1], part.skipped == 0)

        nats, states = np.zeros(len(turns)), np.zeros((len(turns), self.model.decoder_state_size), np.float32)
        lengths = corpus.turn_lengths[turns]
        for part, _, rows in self._sweep(self._decode, params, lengths, self._token_shape, states, inputs_of):
            real = slice(part.lanes.step_bounds[-1])
            np.add.at(nats, part.sequences[part.lanes.sequence[real]], rows[real].astype(float))
            if on_tokens:
                on_tokens(int(real.stop))
        return nats

    def _opening(self, params: Params) -> np.ndarray:
        """[1, carried] the context of a first turn. Where first turns are learned, an empty turn precedes them."""
        zeros = np.zeros((1, self.model.carried_size), np.float32)
        if not (self.config.has_context and self.config.score_first_turn):
            return zeros
        empty_turn = TokenCorpus.from_lengths(np.array([END]), np.zeros(1, np.int32), np.ones(1, np.int32))
        return self.read(params, empty_turn, zeros).final

    def _read_hierarchically(
        self, params: Params, corpus: TokenCorpus, states: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each turn's encoding and the context after it. Advances `states` in place."""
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

        after, lengths = np.zeros((len(encoded), states.shape[1]), np.float32), np.diff(corpus.dialogue_bounds)
        for part, _, rows in self._sweep(self._advance, params, lengths, self._turn_shape, states, encodings_of):
            real = part.lanes.position >= 0
            after[turns_of(part)[real]] = rows[real]
        return encoded, after

    def _read_with_decoder(
        self, params: Params, corpus: TokenCorpus, states: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same for a language model, whose context is its decoder's state at the end of a turn."""

        def tokens_of(part: Segments) -> DecoderGrid:
            return decoder_grid(corpus, part.lanes, corpus.dialogue_bounds[part.sequences], part.skipped)

        after = np.zeros((len(corpus.turn_lengths), states.shape[1]), np.float32)
        lengths = np.diff(corpus.turn_bounds[corpus.dialogue_bounds])
        for part, grid, rows in self._sweep(self._skim, params, lengths, self._token_shape, states, tokens_of):
            ends = (part.lanes.position >= 0) & (grid.targets == END)
            after[corpus.dialogue_bounds[part.sequences[part.lanes.sequence[ends]]] + grid.turn[ends]] = rows[ends]
        return after[:, :0], after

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


@functools.cache
def _compiled(config: Config, vocabulary_size: int, function: Callable[..., Any], constants: tuple) -> Any:
    """Runs of one architecture share their programs, which JAX would otherwise keep once for each."""

    @functools.wraps(function)
    def with_weights(params: Params, shard: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(DialogueModel(config, vocabulary_size).bound(params), shard, *constants)

    return across_local_devices(with_weights)


def _encode(model: DialogueModel, shard: Any) -> tuple[jax.Array, jax.Array]:
    grid, states = shard
    return model.encoder(grid.lanes, model.embed_for_encoder(grid.tokens), states), jnp.zeros(())


def _advance_context(model: DialogueModel, shard: Any) -> tuple[jax.Array, jax.Array]:
    (lanes, encoded), states = shard
    contexts = model.context(lanes, encoded, states)
    return final_states(lanes, contexts), contexts


def _skim(model: DialogueModel, shard: tuple[DecoderGrid, jax.Array]) -> tuple[jax.Array, jax.Array]:
    grid, initial = shard
    _, states = model.decoder(grid.lanes, model.embed_for_decoder(grid.inputs), Steering(), initial)
    return final_states(grid.lanes, states), states


def _latents(model: DialogueModel, rows: Any) -> tuple[Gaussian, Gaussian, jax.Array]:
    prior, posterior = model.latents(*rows)
    return prior, posterior, posterior.kl_by_dimension(prior)


def _decode(model: DialogueModel, shard: tuple[_DecoderInput, jax.Array]) -> tuple[jax.Array, jax.Array]:
    given, carried = shard
    grid = given.grid
    start, steering = model.begin_turn(given.context, given.z)
    initial = jnp.where(given.begins[:, None], start, carried)
    features, states = model.decoder(grid.lanes, model.embed_for_decoder(grid.inputs), steering, initial)
    usable = grid.lanes.usable_rows
    nats = model.output_layer.token_nats(features[usable], grid.targets[usable], grid.lanes.position[usable] >= 0)
    return final_states(grid.lanes, states), nats
