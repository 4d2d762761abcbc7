"""What each of the three RNNs finds in the rows of its grid, in training and in scoring alike.

Each function takes `turns`, the corpus turn at which each sequence begins, and `skipped`, how many of
the sequence's positions an earlier grid has dealt with.
"""

from typing import NamedTuple

import numpy as np

from vhred_jax.batching.lanes import Array, Lanes
from vhred_jax.corpus.tokens import TokenCorpus

# A grid is made wide enough to take about this many steps, near the length of an ordinary long sequence.
TOKEN_STEPS, TURN_STEPS = 40, 10


class EncoderGrid(NamedTuple):
    lanes: Lanes
    tokens: Array  # [2, rows] the words forwards and backwards, each followed by the end token


class DecoderGrid(NamedTuple):
    lanes: Lanes
    inputs: Array  # [rows] the previous token; the end token where a turn begins
    targets: Array  # [rows]
    turn: Array  # [rows] counted from the sequence's first; only a language model's sequences hold several
    position: Array  # [rows] within the turn


def encoder_grid(corpus: TokenCorpus, lanes: Lanes, turns: np.ndarray, skipped: np.ndarray) -> EncoderGrid:
    turn, position = turns[lanes.sequence], positions_of(lanes, skipped)
    mirrored = corpus.turn_lengths[turn] - 2 - position
    return EncoderGrid(lanes, corpus.token_at(turn, np.stack([position, mirrored])))


def decoder_grid(corpus: TokenCorpus, lanes: Lanes, turns: np.ndarray, skipped: np.ndarray) -> DecoderGrid:
    first = np.where(lanes.position >= 0, turns[lanes.sequence], 0)
    place = corpus.turn_bounds[first] + positions_of(lanes, skipped)
    turn = np.searchsorted(corpus.turn_bounds, place, side="right") - 1
    position = place - corpus.turn_bounds[turn]
    inputs, targets = corpus.token_at(turn, np.stack([position - 1, position]))
    return DecoderGrid(lanes, inputs, targets, (turn - first).astype(np.int32), position.astype(np.int32))


def positions_of(lanes: Lanes, skipped: np.ndarray) -> np.ndarray:
    """[rows] each row's position in its whole sequence; 0 on padding."""
    return np.where(lanes.position >= 0, lanes.position + skipped[lanes.sequence], 0)
