"""Dialogues as arrays of word numbers. Counting and tokenising then handle each distinct word once."""

import collections
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vhred_jax.corpus.records import Record
from vhred_jax.corpus.tokenizers import Tokenizer
from vhred_jax.corpus.tokens import bounds_of

_TURN_END = "\udfff"  # half a surrogate pair, which readers refuse, so no text holds it


class WordChunk(NamedTuple):
    """Some thousands of dialogues, with a word list of their own so that memory does not grow with the corpus."""

    words: list[str]
    numbers: np.ndarray  # [all words] index into `words`
    turn_lengths: np.ndarray  # [turns] in words
    dialogue_lengths: np.ndarray  # [dialogues] in turns
    distractors: dict[str, Sequence[str]]  # by the dialogue's place, where it has any

    @classmethod
    def of(cls, records: Sequence[Record]) -> "WordChunk":
        turns = itertools.chain.from_iterable(record.turns for record in records)
        running = f" {_TURN_END} ".join([*turns, ""]).split()
        number_of = collections.defaultdict(itertools.count().__next__, {_TURN_END: -1})
        numbers = np.fromiter(map(number_of.__getitem__, running), np.int32, len(running))
        return cls(
            list(number_of)[1:],
            numbers[numbers >= 0].astype(np.min_scalar_type(len(number_of))),
            np.diff(np.flatnonzero(numbers < 0), prepend=-1).astype(np.int32) - 1,
            np.array([len(record.turns) for record in records], np.int32),
            {str(place): record.distractors for place, record in enumerate(records) if record.distractors},
        )

    @classmethod
    def load(cls, path: Path) -> "WordChunk":
        with np.load(path, allow_pickle=False) as stored:
            words, distractors = json.loads(stored["text"].tobytes())
            return cls(words, stored["numbers"], stored["turn_lengths"], stored["dialogue_lengths"], distractors)

    def save(self, path: Path) -> None:
        text = np.frombuffer(json.dumps([self.words, self.distractors]).encode(), np.uint8)
        np.savez(
            path,
            text=text,
            numbers=self.numbers,
            turn_lengths=self.turn_lengths,
            dialogue_lengths=self.dialogue_lengths,
        )

    def chosen(self, mask: np.ndarray) -> "WordChunk":
        """Only the dialogues in `mask`."""
        turns, place = np.repeat(mask, self.dialogue_lengths), np.cumsum(mask) - 1
        distractors = {str(place[int(old)]): texts for old, texts in self.distractors.items() if mask[int(old)]}
        numbers = self.numbers[np.repeat(turns, self.turn_lengths)]
        return WordChunk(self.words, numbers, self.turn_lengths[turns], self.dialogue_lengths[mask], distractors)

    def word_counts(self) -> Iterator[tuple[str, int]]:
        counts = np.bincount(self.numbers, minlength=len(self.words))
        return itertools.compress(zip(self.words, counts.tolist(), strict=True), counts.tolist())

    def records(self) -> Iterator[Record]:
        """The dialogues again, with each run of white space as one space."""
        running = np.array(self.words, object)[self.numbers].tolist()
        turns = [
            " ".join(running[start:stop]) for start, stop in itertools.pairwise(bounds_of(self.turn_lengths).tolist())
        ]
        for place, (start, stop) in enumerate(itertools.pairwise(bounds_of(self.dialogue_lengths).tolist())):
            yield Record(turns[start:stop], self.distractors.get(str(place), ()))


class Spelling:
    """Each word of a chunk in tokens. No tokeniser's token spans two words, so this is all that it does."""

    def __init__(self, words: list[str], tokenizer: Tokenizer) -> None:
        spelled = tokenizer.encode(words)
        self._lengths = np.fromiter(map(len, spelled), np.int32, len(words))
        self._starts = bounds_of(self._lengths)[:-1]
        self._tokens = np.fromiter(itertools.chain.from_iterable(spelled), np.int32)

    def tokens_of(self, chunk: WordChunk) -> tuple[np.ndarray, np.ndarray]:
        """The chunk's tokens, and how many each turn has."""
        if (self._lengths == 1).all():
            return self._tokens[chunk.numbers], chunk.turn_lengths
        lengths = self._lengths[chunk.numbers]
        bounds = bounds_of(lengths)
        tokens = self._tokens[np.repeat(self._starts[chunk.numbers] - bounds[:-1], lengths) + np.arange(bounds[-1])]
        return tokens, np.diff(bounds[bounds_of(chunk.turn_lengths)]).astype(np.int32)
