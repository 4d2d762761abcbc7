"""One training step's pieces as arrays of fixed shape, divided among devices.

Each RNN's sequences are divided on their own, whatever dialogue they come from. That balances the
devices, and lets any step that fits one device fit several.
"""

from typing import NamedTuple

import numpy as np

from vhred_jax.batching.grids import TOKEN_STEPS, TURN_STEPS, DecoderGrid, EncoderGrid, decoder_grid, encoder_grid
from vhred_jax.batching.lanes import Array, GridShape, Lanes, divide, pack, part_capacity
from vhred_jax.batching.planner import Piece, Planner
from vhred_jax.config import Config
from vhred_jax.corpus.tokenizers import END
from vhred_jax.corpus.tokens import bounds_of


class Turns(NamedTuple):
    """The step's turns, piece by piece, each piece led by the turn before it. Every device has all of it."""

    dialogue: Array  # [turns] these two are the identity from which a turn's noise is drawn
    number: Array  # [turns]
    scored: Array  # [turns] False for leading turns and padding
    speaker: Array  # [turns]
    recent: Array  # [turns, attention_tokens] the tokens before each
    piece_start: Array  # [pieces] the first decoded turn of each piece
    carried_from: Array  # [pieces] its row of the carried states; -1 for none


class Shard(NamedTuple):
    """One device's share of a step. Encoder and decoder have one grid for each accumulated part."""

    encoder: list[EncoderGrid]  # sequences are turns; empty for a language model
    context: Lanes | None  # sequences are pieces, positions their decoded turns
    decoder: list[DecoderGrid]  # sequences are turns, or pieces for a language model


class Batch(NamedTuple):
    turns: Turns
    shards: list[Shard]
    decoded_tokens: int


class BatchBuilder:
    """Builds the shards `local` of a step that runs on `devices` devices."""

    def __init__(self, planner: Planner, config: Config, devices: int, local: range) -> None:
        self._corpus, self._capacity, self._config = planner.corpus, planner.capacity, config
        self._devices, self._local = devices, local
        most, parts = planner.capacity, devices * config.accumulate
        longest_decoded = most.turn_tokens if config.has_context else most.piece_tokens
        self._encoder_shape = _part_shape(most.encoded_tokens, most.turn_tokens, parts, TOKEN_STEPS)
        self._context_shape = _part_shape(most.decoded_turns, most.piece_turns, devices, TURN_STEPS)
        self._decoder_shape = _part_shape(most.decoded_tokens, longest_decoded, parts, TOKEN_STEPS)

    def build(self, pieces: list[Piece]) -> Batch:
        corpus, config, most = self._corpus, self._config, self._capacity
        padding = [Piece(0, 0, -1)] * (most.pieces - len(pieces))
        first, stop, carried_from = np.array(pieces + padding).T
        listed = np.where(stop > first, stop - first + 1, 0)
        listed_bounds = bounds_of(listed)

        piece = np.repeat(np.arange(most.pieces), listed)
        within = np.arange(len(piece)) - listed_bounds[piece]
        spare = (0, most.decoded_turns + most.pieces - len(piece))
        turn = np.pad(first[piece] - 1 + within, spare)
        lengths = np.pad(corpus.turn_lengths[turn[: len(piece)]], spare)
        decoded = np.pad(within > 0, spare)
        is_first_turn = (corpus.turn_numbers[turn] == 1) & config.decodes_first_turn
        dialogue, number = corpus.turn_dialogues[turn], corpus.turn_numbers[turn]
        turns = Turns(
            dialogue=dialogue.astype(np.int32),
            number=number.astype(np.int32),
            scored=decoded & (config.score_first_turn | ~is_first_turn),
            speaker=corpus.turn_speakers[turn].astype(np.int32),
            recent=corpus.last_tokens(dialogue, number, np.full((len(turn), config.window), END, np.int32)),
            piece_start=np.where(listed, listed_bounds[:-1] + 1, 0).astype(np.int32),
            carried_from=carried_from.astype(np.int32),
        )
        piece_tokens = corpus.turn_bounds[stop] - corpus.turn_bounds[first]
        if config.has_context:
            shards = self._hierarchical_shards(turn, lengths, decoded, stop - first)
        else:
            shards = [Shard([], None, grids) for grids in self._decoder_grids(first, piece_tokens)]
        return Batch(turns, shards, int(piece_tokens.sum()))

    def _hierarchical_shards(
        self, turn: np.ndarray, lengths: np.ndarray, decoded: np.ndarray, piece_turns: np.ndarray
    ) -> list[Shard]:
        encoders = [
            [encoder_grid(self._corpus, lanes, turn, np.zeros_like(turn)) for lanes in parts]
            for parts in self._local_lanes(lengths, self._encoder_shape, self._config.accumulate)
        ]
        contexts = [lanes for (lanes,) in self._local_lanes(piece_turns, self._context_shape, 1)]
        return list(map(Shard, encoders, contexts, self._decoder_grids(turn, lengths * decoded)))

    def _decoder_grids(self, turn: np.ndarray, lengths: np.ndarray) -> list[list[DecoderGrid]]:
        return [
            [decoder_grid(self._corpus, lanes, turn, np.zeros_like(turn)) for lanes in parts]
            for parts in self._local_lanes(lengths, self._decoder_shape, self._config.accumulate)
        ]

    def _local_lanes(self, lengths: np.ndarray, shape: GridShape, per_device: int) -> list[list[Lanes]]:
        parts = divide(lengths, self._devices * per_device)
        return [[pack(part, shape) for part in parts[device :: self._devices]] for device in self._local]


def _part_shape(total: int, longest: int, parts: int, steps: int) -> GridShape:
    return GridShape.choose(part_capacity(total, longest, parts), longest, steps)
