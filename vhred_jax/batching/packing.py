"""From chosen turns of a corpus to a packed `Batch` of a given shape."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple, TypeVar

import numpy as np

from vhred_jax.batching.batch import (
    Batch,
    BothWays,
    Conversations,
    DecoderTokens,
    EncoderTokens,
    History,
    Identity,
    PaddedTurns,
    Replies,
    Segments,
)
from vhred_jax.batching.lanes import GridShape, Lanes, Packing, pack, pack_in_segments, padded
from vhred_jax.corpus.tokenizers import END
from vhred_jax.corpus.tokens import TokenCorpus, bounds_of

Grid = TypeVar("Grid", BothWays, DecoderTokens)

_SHORTEST_PADDING, _PADDING_GROWTH, _TOKENS_PER_GROUP = 16, 4, 512


class Spans(NamedTuple):
    """Runs of consecutive turns of a corpus, which may overlap."""

    first: np.ndarray
    lengths: np.ndarray

    def turns(self) -> np.ndarray:
        return np.repeat(self.first, self.lengths) + positions_in(self.lengths)


class Contents(NamedTuple):
    """What a batch is to hold, in the corpus's numbering of turns."""

    history: Spans  # for each dialogue, the turns that are read as context
    turn: Annotated[np.ndarray, "replies"]
    dialogue: Annotated[np.ndarray, "replies"]  # an index into `history`
    turns_read: Annotated[np.ndarray, "replies"]  # of that history, before the reply
    speaker: Annotated[np.ndarray, "replies"]
    labels: Annotated[np.ndarray, "replies labels"]
    recent: Annotated[np.ndarray, "replies attention_tokens"]
    is_scored: Annotated[np.ndarray, "replies"]
    label_strengths: Annotated[np.ndarray, "replies labels"] | None = None

    def turns(self) -> np.ndarray:
        """All that the batch needs, in order."""
        return np.union1d(self.history.turns(), self.turn)


@dataclasses.dataclass(frozen=True)
class BatchShape:
    turns: int
    dialogues: int
    replies: int
    longest_turn: int
    encoder: GridShape
    history: GridShape
    decoder: GridShape
    segments: int = 0  # how many grids the tokens may be cut into; 0 if they fit one
    whole_turns: bool = False  # for an encoder that is no RNN


class Packer:
    """Builds the parts of one batch."""

    def __init__(self, corpus: TokenCorpus, contents: Contents, shape: BatchShape) -> None:
        self._corpus, self._contents, self._shape = corpus, contents, shape
        self.turns = contents.turns()

    def hierarchical(self, identity: Identity, conversations: Conversations | None, decodes: bool = True) -> Batch:
        """`identity` has a row for each of `self.turns`."""
        contents, shape = self._contents, self._shape
        packing = pack(padded(contents.history.lengths, shape.dialogues), shape.history)
        history = History(packing.lanes, _spread(self._local(contents.history.turns()), packing.source))
        used = np.flatnonzero(packing.lanes.position >= 0)
        rows = used[np.argsort(packing.source[used])]
        decoder = self._decoder_tokens(contents.turn, np.ones_like(contents.turn), shape.replies) if decodes else None
        return Batch(
            self._padded(identity), self._replies(rows), decoder, self._encoder_tokens(), history, conversations
        )

    def language_model(self, identity: Identity, reads_history: bool, decodes: bool = True) -> Batch:
        """Unless it `reads_history` first, each dialogue's replies follow each other, and are one sequence."""
        contents, shape, history, decoder = self._contents, self._shape, None, None
        if reads_history:
            history = self._decoder_tokens(contents.history.turns(), contents.history.lengths, shape.dialogues)
            if decodes:
                decoder = self._decoder_tokens(contents.turn, np.ones_like(contents.turn), shape.replies)
        else:
            decoder = self._decoder_tokens(contents.turn, np.bincount(contents.dialogue), shape.dialogues)
        replies = self._replies(np.arange(contents.history.lengths.sum()))
        return Batch(self._padded(identity), replies, decoder, history_tokens=history)

    def conversations(self, spans: Spans, identity: Identity, temperature: float, charged: np.ndarray) -> Conversations:
        """VHCR's g for each dialogue, from these spans. `charged` marks the replies that pay its KL."""
        shape, turns = self._shape, self._local(spans.turns())
        packing = pack(padded(spans.lengths, shape.dialogues), shape.history)
        mirrored = turns[_mirrored(spans.lengths)]
        return Conversations(
            BothWays(packing.lanes, _spread(turns, packing.source), _spread(mirrored, packing.source)),
            tuple(padded(each, shape.dialogues) for each in identity),
            np.array(temperature, np.float32),
            padded(charged, shape.replies),
        )

    def _local(self, turns: np.ndarray) -> np.ndarray:
        return self.turns.searchsorted(turns)

    def _padded(self, identity: Identity) -> Identity:
        return tuple(padded(each, self._shape.turns) for each in identity)

    def _replies(self, rows: np.ndarray) -> Replies:
        """`rows` says where each turn of the histories, laid end to end, is found."""
        contents, size = self._contents, self._shape.replies
        last_read = bounds_of(contents.history.lengths)[contents.dialogue] + contents.turns_read - 1
        return Replies(
            turn=padded(self._local(contents.turn), size),
            dialogue=padded(contents.dialogue, size),
            history_row=padded(np.r_[rows, -1][np.where(contents.turns_read > 0, last_read, -1)], size),
            speaker=padded(contents.speaker, size),
            labels=padded(contents.labels, size),
            recent=padded(contents.recent, size, END),
            scored_tokens=padded(np.where(contents.is_scored, self._corpus.turn_lengths[contents.turn], 0), size),
            label_strengths=None if contents.label_strengths is None else padded(contents.label_strengths, size),
        )

    def _encoder_tokens(self) -> EncoderTokens:
        if self._shape.whole_turns:
            return self._padded_turns()
        lengths, forward = self._corpus.turn_lengths[self.turns], self._corpus.tokens_of(self.turns)
        # Mirrored, a turn begins with its end token. One place on, each turn ends with the next one's.
        backward = np.roll(forward[_mirrored(lengths)], -1)
        return self._gridded(BothWays, [forward, backward], padded(lengths, self._shape.turns), self._shape.encoder)

    def _decoder_tokens(
        self, turns: np.ndarray, turns_per_sequence: np.ndarray, sequences: int
    ) -> DecoderTokens | Segments[DecoderTokens]:
        lengths, targets = self._corpus.turn_lengths[turns], self._corpus.tokens_of(turns)
        columns = [np.roll(targets, 1), targets, np.repeat(np.arange(len(turns)), lengths), positions_in(lengths)]
        sequence_lengths = np.diff(bounds_of(lengths)[bounds_of(turns_per_sequence)])
        return self._gridded(DecoderTokens, columns, padded(sequence_lengths, sequences), self._shape.decoder)

    def _gridded(
        self, kind: Callable[..., Grid], columns: list[np.ndarray], lengths: np.ndarray, shape: GridShape
    ) -> Grid | Segments[Grid]:
        """`columns` have a value for each position of the sequences, laid end to end."""
        if not (segments := self._shape.segments):
            packing = pack(lengths, shape)
            return kind(packing.lanes, *(_spread(each, packing.source) for each in columns))
        slots = segment_slots(shape)
        packings: list[Packing] = list(pack_in_segments(lengths, shape, slots)) or [pack(np.zeros(slots, int), shape)]

        def stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
            return padded(np.stack(arrays), segments)

        lanes = Lanes._make([*map(stacked, zip(*(each.lanes[:-1] for each in packings), strict=True)), shape])
        source = np.stack([each.source for each in packings])
        grids = kind(lanes, *(padded(_spread(each, source), segments) for each in columns))
        used = len(packings) if lengths.any() else 0
        return Segments(grids, stacked([each.sequences for each in packings]), np.array(used, np.int32))

    def _padded_turns(self) -> tuple[PaddedTurns, ...]:
        """Each turn at the least of a few lengths that holds it, so that a long turn does not lengthen the others."""
        shape, lengths, found = self._shape, self._corpus.turn_lengths[self.turns], []
        shorter, length = 0, _SHORTEST_PADDING
        while shorter < shape.longest_turn:
            length = min(length, shape.longest_turn)
            most = min(shape.turns, shape.encoder.positions * max(1, shape.segments) // (shorter + 1))
            group = max(1, min(most, _TOKENS_PER_GROUP // length))
            chosen = np.flatnonzero((lengths > shorter) & (lengths <= length))
            turn = padded(chosen, -(-max(most, 1) // group) * group, -1)
            tokens = self._corpus.token_at(self.turns[chosen, None], np.arange(length))
            arrays = (padded(tokens, len(turn), END), padded(lengths[chosen], len(turn), 1), turn)
            found.append(PaddedTurns(*(each.reshape(-1, group, *each.shape[1:]) for each in arrays)))
            shorter, length = length, length * _PADDING_GROWTH
        return tuple(found)


def segment_slots(shape: GridShape) -> int:
    """The most sequences in one segment."""
    return 2 * shape.widths[0] + shape.positions // 10


def positions_in(lengths: np.ndarray) -> np.ndarray:
    """0, 1, 2, ... for each of these lengths, laid end to end."""
    bounds = bounds_of(lengths)
    return np.arange(bounds[-1]) - np.repeat(bounds[:-1], lengths)


def _mirrored(lengths: np.ndarray) -> np.ndarray:
    """The index that reverses each of these lengths, laid end to end."""
    bounds = bounds_of(lengths)
    return np.repeat(bounds[:-1] + bounds[1:] - 1, lengths) - np.arange(bounds[-1])


def _spread(values: np.ndarray, source: np.ndarray) -> np.ndarray:
    return values.astype(np.int32, copy=False)[source] if len(values) else np.zeros(source.shape, np.int32)
