"""One training step's pieces, divided into batches of one shape: one for each device and accumulated part.

A piece lies whole in one batch, so the model never needs anything from another device.
"""

import math
from collections.abc import Container
from typing import Annotated, NamedTuple

import numpy as np

from vhred_jax.arrays import Array
from vhred_jax.batching.batch import Batch
from vhred_jax.batching.lanes import GridShape, balance, fullest_bin, padded
from vhred_jax.batching.packing import BatchShape, Contents, Packer, Spans, positions_in
from vhred_jax.batching.planner import Piece, Planner
from vhred_jax.batching.tuning import Tuning
from vhred_jax.config import ModelConfig
from vhred_jax.corpus.tokenizers import END
from vhred_jax.corpus.tokens import bounds_of


class Part(NamedTuple):
    batch: Batch
    pieces: Annotated[Array, "dialogues"]  # which of the step's pieces each of the batch's dialogues is


class Routing(NamedTuple):
    """How the results of all parts, laid end to end, go back into the step's own order."""

    carried_from: Annotated[Array, "pieces"]  # its place among the last step's pieces; -1 if it begins here
    piece_place: Annotated[Array, "pieces"]  # -1 for a piece that found no room, and only passes its state on
    reply_place: Annotated[Array, "replies"]  # -1 for padding


class Step(NamedTuple):
    parts: list[Part]  # this process's
    routing: Routing
    decoded_tokens: int


class _Room(NamedTuple):
    """What a part needs, or has."""

    decoded_tokens: int
    encoded_tokens: int
    replies: int
    pieces: int


class StepBuilder:
    """Divides each step into `parts` batches, and builds those in `local`."""

    def __init__(
        self,
        planner: Planner,
        config: ModelConfig,
        tuning: Tuning,
        parts: int,
        local: Container[int],
        whole_turns: bool = False,
    ) -> None:
        self._corpus, self._capacity, self._config = planner.corpus, planner.capacity, config
        self._tuning, self._parts, self._local, self._whole_turns = tuning, parts, local, whole_turns

    def build(self, pieces: list[Piece]) -> Step:
        corpus, most = self._corpus, self._capacity
        first, stop, carried_from = np.array(pieces).T
        placed = np.flatnonzero(stop > first)
        first, turns = first[placed], (stop - first)[placed]
        tokens = corpus.turn_bounds[first + turns] - corpus.turn_bounds[first]
        part, _ = balance(tokens, self._parts)
        sizes = (tokens, tokens + corpus.turn_lengths[first - 1], turns, np.ones_like(turns))
        shape = self._shape(_Room(*(int(np.bincount(part, each).max()) for each in sizes)))

        piece_place, first_reply = np.full(most.pieces, -1, np.int32), np.zeros(len(placed), int)
        parts = []
        for number in range(self._parts):
            own = np.flatnonzero(part == number)
            piece_place[placed[own]] = number * shape.dialogues + np.arange(len(own))
            first_reply[own] = number * shape.replies + bounds_of(turns[own])[:-1]
            if number in self._local:
                batch = self._batch(Spans(first[own], turns[own]), shape)
                parts.append(Part(batch, padded(placed[own], shape.dialogues)))
        reply_place = padded(Spans(first_reply, turns).turns(), most.decoded_turns, -1)
        return Step(parts, Routing(padded(carried_from, most.pieces, -1), piece_place, reply_place), int(tokens.sum()))

    def _batch(self, replies: Spans, shape: BatchShape) -> Batch:
        corpus, config, turn = self._corpus, self._config, replies.turns()
        number, position = corpus.turn_numbers[turn], positions_in(replies.lengths)
        no_tokens = np.full((len(turn), config.attended_tokens), END, np.int32)
        is_only_read = (number == 1) & config.decodes_first_turn & (not config.score_first_turn)
        contents = Contents(
            history=Spans(replies.first - 1, replies.lengths),
            turn=turn,
            dialogue=np.repeat(np.arange(len(replies.first)), replies.lengths),
            turns_read=position + 1,
            speaker=corpus.turn_speakers[turn],
            labels=corpus.turn_labels[turn],
            recent=corpus.last_tokens(corpus.turn_dialogues[turn], number, no_tokens),
            is_scored=~is_only_read,
        )
        packer = Packer(corpus, contents, shape)
        identity = (corpus.turn_dialogues[packer.turns], corpus.turn_numbers[packer.turns])
        if not config.has_context:
            return packer.language_model(identity, reads_history=False)
        conversations = None
        if config.has_conversation_latent:  # a dialogue that is cut draws a g for each piece
            of_piece = (corpus.turn_dialogues[replies.first], corpus.turn_numbers[replies.first])
            conversations = packer.conversations(replies, of_piece, 1.0, position == 0)
        return packer.hierarchical(identity, conversations)

    def _shape(self, needed: _Room) -> BatchShape:
        """The same for nearly all steps. One that divides very unevenly gets wider margins, and its own program."""
        margin = 1
        while any(need > has for need, has in zip(needed, self._room(margin), strict=True)):
            margin *= 4
        room, most, tuning = self._room(margin), self._capacity, self._tuning
        longest_decoded = most.turn_tokens if self._config.has_context else most.piece_tokens
        return BatchShape(
            turns=room.replies + room.pieces,
            dialogues=room.pieces,
            replies=room.replies,
            longest_turn=most.turn_tokens,
            encoder=GridShape.choose(room.encoded_tokens, most.turn_tokens, tuning.token_steps, tuning),
            history=GridShape.choose(room.replies, most.piece_turns, tuning.turn_steps, tuning),
            decoder=GridShape.choose(room.decoded_tokens, longest_decoded, tuning.token_steps, tuning),
            whole_turns=self._whole_turns,
        )

    def _room(self, margin: int) -> _Room:
        """Parts are balanced by their decoded tokens, so those always fit. The rest varies by chance."""
        most, parts = self._capacity, self._parts

        def share(total: int, largest: int) -> int:
            return min(total, math.ceil(total / parts + margin * (largest + 3 * math.sqrt(total / parts))))

        decoded = fullest_bin(most.decoded_tokens, most.piece_tokens, parts)
        preceding = share(most.encoded_tokens - most.decoded_tokens, most.turn_tokens) + (margin - 1) * most.turn_tokens
        return _Room(
            decoded_tokens=decoded,
            encoded_tokens=min(most.encoded_tokens, decoded + preceding),
            replies=share(most.decoded_turns, most.piece_turns),
            pieces=share(most.pieces, 2),
        )
