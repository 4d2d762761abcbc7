"""Choosing which turns each training step sees. Nothing here depends on the devices."""

import bisect
import dataclasses
import math
from typing import NamedTuple

import numpy as np

from vhred_jax.config import BatchConfig
from vhred_jax.corpus.tokens import TokenCorpus


class Piece(NamedTuple):
    """Consecutive turns of one dialogue to decode in one step. The turn before them is encoded as well."""

    first: int  # corpus turn
    stop: int  # equal to `first` if the dialogue found no room and only passes its state on
    carried_from: int  # the dialogue's place among the previous step's pieces; -1 if it begins here


@dataclasses.dataclass(frozen=True)
class Cursor:
    """The position in the data. It follows from seed and step, and is stored so that resuming replays nothing."""

    epoch: int = 0
    begun: int = 0  # dialogues of this epoch
    unfinished: tuple[tuple[int, int], ...] = ()  # each one's next turn, and its place in the last step


@dataclasses.dataclass(frozen=True)
class Capacity:
    """The most that one step holds. Compiled shapes follow from it."""

    decoded_tokens: int
    encoded_tokens: int
    decoded_turns: int
    pieces: int
    turn_tokens: int
    piece_tokens: int
    piece_turns: int


class Planner:
    """Fills steps from a corpus in which every turn but each dialogue's first is to be decoded."""

    def __init__(self, corpus: TokenCorpus, config: BatchConfig, seed: int) -> None:
        self.corpus = corpus
        self._seed, self._piece_tokens = seed, config.piece_tokens
        firsts, stops = corpus.dialogue_bounds[:-1], corpus.dialogue_bounds[1:]
        self._dialogue_tokens = corpus.turn_bounds[stops] - corpus.turn_bounds[firsts + 1]
        self._dialogue_pieces = np.minimum(-(-self._dialogue_tokens // config.piece_tokens), stops - firsts - 1)
        self.epoch_tokens = int(self._dialogue_tokens.sum())
        self.capacity = self._measure_capacity(config)
        self.epoch_steps = math.ceil(
            max(self.epoch_tokens / self.capacity.decoded_tokens, self._dialogue_pieces.sum() / self.capacity.pieces)
        )  # an estimate
        self._ordered_epoch, self._first_replies = -1, np.arange(0).data
        # Single numbers are read several times faster through a memoryview than from an array.
        self._turn_bounds, self._dialogue_bounds = corpus.turn_bounds.data, corpus.dialogue_bounds.data
        self._turn_dialogues = corpus.turn_dialogues.data

    def next_step(self, cursor: Cursor) -> tuple[list[Piece], Cursor]:
        """Go on with unfinished dialogues, then begin new ones until the step is full or the epoch is over."""
        if cursor.begun == len(self.corpus) and not cursor.unfinished:
            cursor = Cursor(cursor.epoch + 1)
        room = _Room(self.capacity.decoded_tokens, self.capacity.encoded_tokens, self.capacity.decoded_turns)
        pieces = [Piece(first, self._take(first, room), place) for first, place in cursor.unfinished]
        order, begun = self._epoch_order(cursor.epoch), cursor.begun
        while begun < len(order) and len(pieces) < self.capacity.pieces:
            first = order[begun]
            if (stop := self._take(first, room)) == first:
                break
            pieces.append(Piece(first, stop, -1))
            begun += 1
        # Dialogues that found no room go first next time.
        waiting_first = sorted(enumerate(pieces), key=lambda placed: placed[1].stop > placed[1].first)
        unfinished = tuple((piece.stop, place) for place, piece in waiting_first if piece.stop < self._end(piece.first))
        return pieces, Cursor(cursor.epoch, begun, unfinished)

    def _end(self, turn: int) -> int:
        return self._dialogue_bounds[self._turn_dialogues[turn] + 1]

    def _take(self, first: int, room: "_Room") -> int:
        """Where a piece that begins at this turn stops. Takes its size from `room`."""
        bounds = self._turn_bounds
        start = bounds[first]
        preceding, own = start - bounds[first - 1], bounds[first + 1] - start
        tokens = min(max(self._piece_tokens, own), room.decoded_tokens, room.encoded_tokens - preceding)
        latest = min(self._end(first), first + room.decoded_turns, first + self.capacity.piece_turns)
        stop = bisect.bisect_right(bounds, start + tokens, first, latest + 1) - 1
        if stop <= first:
            return first
        taken = bounds[stop] - start
        room.decoded_tokens -= taken
        room.encoded_tokens -= taken + preceding
        room.decoded_turns -= stop - first
        return stop

    def _epoch_order(self, epoch: int) -> memoryview:
        """Each dialogue's first reply, shuffled. Long dialogues begin early enough not to drag on alone at the end."""
        if epoch != self._ordered_epoch:
            latest_start = 1 - np.minimum(1.5 * (self._dialogue_pieces - 1) / self.epoch_steps, 0.99)
            starts = np.random.default_rng([self._seed, epoch]).random(len(self.corpus)) * latest_start
            firsts = self.corpus.dialogue_bounds[np.argsort(starts, kind="stable")]
            self._ordered_epoch, self._first_replies = epoch, (firsts + 1).data
        return self._first_replies

    def _measure_capacity(self, config: BatchConfig) -> Capacity:
        """Room for the corpus's average mix of turns and pieces, with a margin for steps that stray from it."""
        corpus, lengths = self.corpus, self.corpus.turn_lengths
        dialogues, turns, longest = len(corpus), len(lengths) - len(corpus), int(lengths.max())
        tokens = min(config.batch_tokens, self.epoch_tokens)
        share = tokens / self.epoch_tokens

        def with_margin(expected: float) -> int:
            return math.ceil(1.1 * expected + 2 * math.sqrt(expected))

        cuts = int(self._dialogue_pieces.sum()) - dialogues
        pieces = min(config.batch_dialogues or with_margin(1.5 * share * (dialogues + cuts)) + 1, dialogues)
        decoded_turns = min(with_margin(share * turns), turns)
        # Besides its own turns, a piece encodes the one before: an opening, or any turn at a cut.
        mean_turn = self.epoch_tokens / turns
        preceding = share * (lengths[corpus.dialogue_bounds[:-1]].sum() + cuts * mean_turn) + mean_turn
        return Capacity(
            decoded_tokens=tokens,
            encoded_tokens=max(tokens + with_margin(preceding), 2 * longest),
            decoded_turns=decoded_turns,
            pieces=pieces,
            turn_tokens=longest,
            piece_tokens=min(max(config.piece_tokens, longest), int(self._dialogue_tokens.max()), tokens),
            piece_turns=min(config.piece_tokens, int(np.diff(corpus.dialogue_bounds).max()) - 1, decoded_turns),
        )


@dataclasses.dataclass
class _Room:
    decoded_tokens: int
    encoded_tokens: int
    decoded_turns: int
