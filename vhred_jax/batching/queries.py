"""Batches for scoring and decoding. Nothing is cut short here: a dialogue lies whole in one batch."""

import dataclasses
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np

from vhred_jax.batching.batch import Batch
from vhred_jax.batching.lanes import GridShape, padded
from vhred_jax.batching.packing import BatchShape, Contents, Packer, Spans, segment_slots
from vhred_jax.batching.tuning import Tuning
from vhred_jax.config import ModelConfig
from vhred_jax.corpus.tokenizers import END
from vhred_jax.corpus.tokens import TokenCorpus, bounds_of
from vhred_jax.corpus.turn_fields import NOT_GIVEN

_TOKENS_PER_TURN = 24  # that a batch is filled up to; one long dialogue may have four times as many
_FEW_TURNS, _FEW_TOKENS, FEW_ROWS = 32, 8192, 256  # a batch for a chat, which should answer at once
_GROWTH = 4  # from one size of batch to the next; each size is a program to compile
_LONGEST_USUAL_TURN = 256
_HISTORIES_PER_TURN = 8  # room for the context RNN where every reply has a history of its own


class Queries(NamedTuple):
    """Replies to score or to write, each after the first turns of a dialogue. A dialogue's queries are adjacent."""

    dialogue: Annotated[np.ndarray, "replies"]
    turns_before: Annotated[np.ndarray, "replies"]
    speaker: Annotated[np.ndarray, "replies"]
    turn: Annotated[np.ndarray, "replies"]  # the reply: any turn of the corpus, or -1 if it is yet to be written
    identity: Annotated[np.ndarray, "replies numbers"]  # from which, with the seed, its noise is drawn
    labels: Annotated[np.ndarray, "replies labels"]  # from `TurnFields.label_numbers`; -1 for one that is not given
    label_strengths: Annotated[np.ndarray, "replies labels"] | None = None  # see `Decoding.label_strength`

    @classmethod
    def of_turns(cls, corpus: TokenCorpus, turns: np.ndarray) -> "Queries":
        """These turns, each where it stands. Their labels are not given."""
        identity = np.c_[corpus.history_checksums[turns], np.zeros(len(turns), np.uint32)]
        place, labels = corpus.turn_numbers[turns], np.full_like(corpus.turn_labels[turns], NOT_GIVEN)
        return cls(corpus.turn_dialogues[turns], place, corpus.turn_speakers[turns], turns, identity, labels)

    @classmethod
    def after(cls, corpus: TokenCorpus, identity: np.ndarray) -> "Queries":
        """A new turn at each dialogue's end, by an unknown speaker and with no label given."""
        dialogues, unwritten = np.arange(len(corpus)), np.full(len(corpus), -1)
        labels = np.full((len(corpus), corpus.turn_labels.shape[1]), NOT_GIVEN, np.int32)
        return cls(dialogues, np.diff(corpus.dialogue_bounds), dialogues * 0, unwritten, identity, labels)

    def chosen(self, rows: np.ndarray | slice) -> "Queries":
        return Queries(*(column[rows] for column in self if column is not None))


@dataclasses.dataclass(frozen=True)
class QueryBatcher:
    config: ModelConfig
    tuning: Tuning
    whole_turns: bool = False  # for an encoder that is no RNN
    decodes: bool = True  # False if only the replies' contexts and latents are needed
    samples: int = 1  # that will pass through each grid together
    # VHCR infers g from the turns before each reply, and draws it at this temperature. With None, it infers one g
    # from all of a dialogue's queries, which must then be its turns from the first on.
    g_temperature: float | None = 0.0

    def rounds(
        self, corpus: TokenCorpus, queries: Queries, devices: int, recent: np.ndarray | None = None
    ) -> Iterator[list[tuple[slice, Batch]]]:
        """The queries in order, as lists of up to `devices` batches of one shape.

        If `recent` [dialogues, attention_tokens] is given, the dialogues go on from earlier ones that ended so.
        """
        is_continued = recent is not None
        if recent is None:
            recent = np.full((len(corpus), self.config.attended_tokens), END, np.int32)
        opening = int(self.config.has_context and self.config.score_first_turn and not is_continued)
        opened = corpus.with_openings()
        read = opened if opening else corpus
        recent = read.last_tokens(queries.dialogue, queries.turns_before + opening, recent[queries.dialogue])
        shifted = np.where(queries.turn >= 0, queries.turn + np.r_[corpus.turn_dialogues, 0][queries.turn] + 1, -1)
        corpus, queries = opened, queries._replace(turn=shifted)
        infers_g = self.config.has_conversation_latent and not is_continued
        has_own_history = infers_g and self.g_temperature is not None
        chunks = list(self._chunks(corpus, queries, has_own_history))
        for start in range(0, len(chunks), devices):
            own = chunks[start : start + devices]
            contents = [_contents(corpus, queries.chosen(each), recent[each], opening, has_own_history) for each in own]
            shape = self._shape(corpus, contents, has_own_history, may_be_small=len(chunks) == 1)
            yield [
                (chunk, self._batch(Packer(corpus, held, shape), held, queries.identity[chunk], infers_g))
                for chunk, held in zip(own, contents, strict=True)
            ]

    def _chunks(self, corpus: TokenCorpus, queries: Queries, has_own_history: bool) -> Iterator[slice]:
        """Runs of dialogues that fit a batch of the usual size, unless one alone does not."""
        most = self.tuning.scored_turns
        starts = np.flatnonzero(np.diff(queries.dialogue, prepend=-1))
        bounds = np.r_[starts, len(queries.dialogue)]
        first = corpus.dialogue_bounds[queries.dialogue[starts]]
        stop = np.minimum(first + np.maximum.reduceat(queries.turns_before, starts) + 2, len(corpus.turn_lengths))
        is_elsewhere = (queries.turn >= 0) & (corpus.turn_dialogues[queries.turn] != queries.dialogue)
        turns = np.maximum(stop - first + np.add.reduceat(is_elsewhere, starts, dtype=int), np.diff(bounds))
        tokens = corpus.turn_bounds[stop] - corpus.turn_bounds[first]
        tokens += np.add.reduceat(corpus.turn_lengths[queries.turn] * is_elsewhere, starts, dtype=int)
        for dialogues in _runs(np.maximum(turns, tokens // _TOKENS_PER_TURN), most):
            chunk = slice(bounds[dialogues.start], bounds[dialogues.stop])
            if not has_own_history:
                yield chunk
                continue
            rows = np.maximum(queries.turns_before[chunk] + 1, _HISTORIES_PER_TURN)
            for run in _runs(rows, _HISTORIES_PER_TURN * max(most, turns[dialogues].max() // 2)):
                yield slice(chunk.start + run.start, chunk.start + run.stop)

    def _shape(
        self, corpus: TokenCorpus, contents: list[Contents], has_own_history: bool, may_be_small: bool
    ) -> BatchShape:
        """The smallest of a few sizes that holds each of these."""
        tuning, rows_per_turn = self.tuning, _HISTORIES_PER_TURN if has_own_history else 1
        turns = tokens = longest = 0
        for each in contents:
            lengths, read = corpus.turn_lengths[each.turns()], int(each.history.lengths.sum())
            turns = max(turns, len(lengths), len(each.turn), -(-read // rows_per_turn))
            tokens = max(tokens, lengths.sum(), corpus.turn_lengths[each.turn].sum() if self.decodes else 0)
            longest = max(longest, lengths.max())
        rows = max(tuning.scored_rows // self.samples, 8)
        if may_be_small and tuning.scored_rows > FEW_ROWS and turns <= _FEW_TURNS and tokens <= _FEW_TOKENS:
            size, most_tokens, rows = _FEW_TURNS, _FEW_TOKENS, min(rows, FEW_ROWS)
        else:
            size = _grown(tuning.scored_turns, max(turns, -(-tokens // (_GROWTH * _TOKENS_PER_TURN))))
            most_tokens = size * _GROWTH * _TOKENS_PER_TURN
        for_samples = tuning._replace(
            softmax_rows=max(min(tuning.softmax_rows, tuning.scored_rows // 4) // self.samples, 8)
        )
        grid = GridShape.choose(rows, rows, tuning.token_steps, for_samples)
        # A segment ends when its rows or its slots run out, less what one more step would have needed.
        lanes, slots = grid.widths[0], segment_slots(grid)
        segments = most_tokens // (rows - lanes + 1) + size // (slots - 2 * lanes + 1) + 1
        return BatchShape(
            turns=size,
            dialogues=size,
            replies=size,
            longest_turn=_grown(_LONGEST_USUAL_TURN, longest) if self.whole_turns else 0,
            encoder=grid,
            history=GridShape.choose(size * rows_per_turn, size, tuning.turn_steps * rows_per_turn, tuning),
            decoder=grid,
            segments=segments,
            whole_turns=self.whole_turns,
        )

    def _batch(self, packer: Packer, contents: Contents, identity: np.ndarray, infers_g: bool) -> Batch:
        by_turn = np.zeros((len(packer.turns), identity.shape[1]), np.uint32)
        by_turn[packer.turns.searchsorted(contents.turn)] = identity
        if not self.config.has_context:
            return packer.language_model(tuple(by_turn.T), reads_history=True, decodes=self.decodes)
        if not infers_g:
            return packer.hierarchical(tuple(by_turn.T), None, self.decodes)
        first, lengths = contents.history  # each begins with the opening turn, which g does not read
        if self.g_temperature is not None:
            never = np.zeros(len(first), bool)
            g = packer.conversations(Spans(first + 1, lengths - 1), tuple(identity.T), self.g_temperature, never)
            return packer.hierarchical(tuple(by_turn.T), g, self.decodes)
        of_last_turn = identity[bounds_of(lengths)[1:] - 1]
        g = packer.conversations(Spans(first + 1, lengths), tuple(of_last_turn.T), 1.0, contents.turns_read == 1)
        # Each draw of g has one draw of z, whose number is therefore zero.
        return packer.hierarchical((*by_turn.T, np.zeros(len(by_turn), np.uint32)), g, self.decodes)


def dialogues_of(queries: Queries, size: int) -> np.ndarray:
    """[size] which of the corpus's dialogues each of a batch's is, given the batch's queries."""
    return padded(queries.dialogue[np.diff(queries.dialogue, prepend=-1) != 0], size)


def _contents(corpus: TokenCorpus, queries: Queries, recent: np.ndarray, opening: int, own_history: bool) -> Contents:
    """Every dialogue of `corpus` begins with its opening turn, which is read if `opening` is 1."""
    begins = (np.diff(queries.dialogue, prepend=-1) != 0) | own_history
    starts, turns_read = np.flatnonzero(begins), queries.turns_before + opening
    first = corpus.dialogue_bounds[queries.dialogue]
    return Contents(
        history=Spans(first[starts] + 1 - opening, np.maximum.reduceat(turns_read, starts)),
        turn=np.where(queries.turn >= 0, queries.turn, first),  # the opening stands in for one not yet written
        dialogue=np.cumsum(begins) - 1,
        turns_read=turns_read,
        speaker=queries.speaker,
        labels=queries.labels,
        recent=recent,
        is_scored=queries.turn >= 0,
        label_strengths=queries.label_strengths,
    )


def _runs(sizes: np.ndarray, most: int) -> Iterator[slice]:
    """Runs of items whose sizes add up to at most `most`, or of one item."""
    bounds, start = bounds_of(sizes), 0
    while start < len(sizes):
        stop = max(int(bounds.searchsorted(bounds[start] + most, "right")) - 1, start + 1)
        yield slice(start, stop)
        start = stop


def _grown(size: int, needed: int) -> int:
    while size < needed:
        size *= _GROWTH
    return size
