"""The model's parts over whole dialogues: every turn and every token, in bounded memory."""

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from vhred_jax.batching.grids import TOKEN_STEPS, TURN_STEPS, DecoderGrid, decoder_grid, encoder_grid, positions_of
from vhred_jax.batching.lanes import GridShape
from vhred_jax.batching.segments import Segments, cut_into_grids
from vhred_jax.config import Config
from vhred_jax.corpus.tokenizers import END
from vhred_jax.corpus.tokens import TokenCorpus, bounds_of
from vhred_jax.devices.parallel import across_local_devices, map_rows, rows_of, stack
from vhred_jax.inference import programs
from vhred_jax.inference.programs import DecoderInput, Latents
from vhred_jax.model.dialogue import DialogueModel, Params, Situation
from vhred_jax.model.families.gaussian import Gaussian
from vhred_jax.model.latent import Distribution, Posterior

BLOCK_TURNS = 4096  # callers pass corpora in blocks of about this size
_ROWS_PER_CALL = 512  # of the networks that work turn by turn
_CPU_POSITIONS, _ACCELERATOR_POSITIONS = 2048, 16384
_POSITIONS_PER_SLOT = 8


class Spans(NamedTuple):
    """Runs of consecutive turns, which may overlap."""

    first: np.ndarray
    lengths: np.ndarray

    def bounds(self) -> np.ndarray:
        return bounds_of(self.lengths)

    def turns(self) -> np.ndarray:
        bounds = self.bounds()
        return np.repeat(self.first - bounds[:-1], self.lengths) + np.arange(bounds[-1])


class Network:
    """Compiled once, for any weights. Always float32: a score should not depend on how training was sped up."""

    def __init__(self, model: DialogueModel, positions: int | None = None) -> None:
        self.config = model.config.architecture()
        self.model = DialogueModel(self.config, model.vocabulary_size)
        positions = positions or (_CPU_POSITIONS if jax.default_backend() == "cpu" else _ACCELERATOR_POSITIONS)
        self._slots = max(positions // _POSITIONS_PER_SLOT, 2)
        self._token_shape = GridShape.choose(positions, positions, TOKEN_STEPS)
        self._turn_shape = GridShape.choose(self._slots, 0, TURN_STEPS)

    def compiled(self, function: Callable[..., Any], *constants: Hashable) -> Callable[[Params, Any], Any]:
        """`function(model, shard, *constants)` as `(params, shards) -> results` on this process's devices."""
        return _compiled(self.config, self.model.vocabulary_size, function, constants)

    def encode(self, params: Params, corpus: TokenCorpus) -> np.ndarray:
        """[turns, encoded]; no columns for a language model."""
        encoded = np.zeros((len(corpus.turn_lengths), self.model.encoded_size * self.config.has_context), np.float32)

        def tokens_of(part: Segments) -> Any:
            return encoder_grid(corpus, part.lanes, part.sequences, part.skipped)

        if self.config.has_context:
            for _ in self._sweep(programs.encode, params, corpus.turn_lengths, self._token_shape, encoded, tokens_of):
                pass
        return encoded

    def advance(
        self, params: Params, encoded: np.ndarray, spans: Spans, initial: np.ndarray, every_turn: bool = False
    ) -> np.ndarray:
        """The context after each span, or after each of its turns."""

        def summaries_of(part: Segments) -> Any:
            turns = spans.first[part.sequences[part.lanes.sequence]] + positions_of(part.lanes, part.skipped)
            return part.lanes, encoded[turns, : self.model.summary_size]

        states, bounds = initial.copy(), spans.bounds()
        after = np.zeros((bounds[-1] * every_turn, states.shape[1]), np.float32)
        for part, _, rows in self._sweep(
            programs.advance_context, params, spans.lengths, self._turn_shape, states, summaries_of
        ):
            if every_turn:
                real = part.lanes.position >= 0
                places = bounds[part.sequences[part.lanes.sequence]] + positions_of(part.lanes, part.skipped)
                after[places[real]] = rows[real]
        return after if every_turn else states

    def skim(self, params: Params, corpus: TokenCorpus, initial: np.ndarray) -> np.ndarray:
        """[turns, state] a language model's context after each turn, which is its decoder's state."""

        def tokens_of(part: Segments) -> DecoderGrid:
            return decoder_grid(corpus, part.lanes, corpus.dialogue_bounds[part.sequences], part.skipped)

        after = np.zeros((len(corpus.turn_lengths), initial.shape[1]), np.float32)
        lengths = np.diff(corpus.turn_bounds[corpus.dialogue_bounds])
        for part, grid, rows in self._sweep(
            programs.skim, params, lengths, self._token_shape, initial.copy(), tokens_of
        ):
            ends = (part.lanes.position >= 0) & (grid.targets == END)
            after[corpus.dialogue_bounds[part.sequences[part.lanes.sequence[ends]]] + grid.turn[ends]] = rows[ends]
        return after

    def conversation_latents(self, params: Params, encoded: np.ndarray, spans: Spans) -> tuple[Gaussian, Gaussian, Any]:
        """For each span: the posterior of g, which for an empty span is the prior; the prior; and their KL."""

        def summaries_of(part: Segments) -> Any:
            span, position = part.sequences[part.lanes.sequence], positions_of(part.lanes, part.skipped)
            both_ways = spans.first[span] + np.stack([position, spans.lengths[span] - 1 - position])
            return part.lanes, encoded[both_ways, : self.model.summary_size]

        read = np.zeros((len(spans.first), 2 * self.config.context_size), np.float32)
        for _ in self._sweep(programs.encode_conversation, params, spans.lengths, self._turn_shape, read, summaries_of):
            pass
        return self._by_row(programs.conversation_latents, params, (read, spans.lengths > 0))

    def first_states(self, params: Params, g: np.ndarray) -> np.ndarray:
        return self._by_row(programs.first_states, params, g)

    def latents(
        self, params: Params, situation: Situation, encoded: np.ndarray
    ) -> tuple[Distribution, Posterior, Latents, np.ndarray]:
        """For each row: the prior, the posterior given the encoded reply, their moments, and each dimension's KL."""
        return self._by_row(programs.latents, params, (situation, encoded))

    def draw(
        self, params: Params, sources: tuple[Distribution, Distribution], seed: int, identity: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A draw from the first source for each `identity` [rows, any], and log first - log second there."""
        seeds = np.full(len(identity), seed, np.uint32)
        return self._by_row(programs.draw, params, (*sources, seeds, identity.astype(np.uint32)))

    def decode(
        self,
        params: Params,
        corpus: TokenCorpus,
        turns: np.ndarray,
        situation: Situation,
        z: np.ndarray | None,
        on_tokens: Callable[[int], object] | None = None,
    ) -> np.ndarray:
        """-log p of each of these turns of the corpus, given its row of `situation` and of `z`."""

        def inputs_of(part: Segments) -> DecoderInput:
            grid = decoder_grid(corpus, part.lanes, turns[part.sequences], part.skipped)
            return DecoderInput(grid, rows_of(situation, part.sequences), rows_of(z, part.sequences), part.skipped == 0)

        nats, states = np.zeros(len(turns)), np.zeros((len(turns), self.model.decoder_state_size), np.float32)
        lengths = corpus.turn_lengths[turns]
        for part, _, rows in self._sweep(programs.decode, params, lengths, self._token_shape, states, inputs_of):
            real = slice(part.lanes.step_bounds[-1])
            np.add.at(nats, part.sequences[part.lanes.sequence[real]], rows[real].astype(float))
            if on_tokens:
                on_tokens(int(real.stop))
        return nats

    def _by_row(self, function: Callable[..., Any], params: Params, rows: Any) -> Any:
        return map_rows(self.compiled(function), params, rows, _ROWS_PER_CALL)

    def _sweep(
        self,
        function: Callable[..., Any],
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
            finals, rows = jax.device_get(self.compiled(function)(params, shards))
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
