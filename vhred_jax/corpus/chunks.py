"""Dialogues as arrays of word numbers. Counting and tokenising then handle each distinct word once."""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vhred_jax.corpus.records import Record
from vhred_jax.corpus.tokens import bounds_of


class WordChunk(NamedTuple):
    """Some thousands of dialogues, with a word list of their own so that memory does not grow with the corpus."""

    words: list[str]
    numbers: np.ndarray  # [all words] index into `words`
    turn_lengths: np.ndarray  # [turns] in words
    dialogue_lengths: np.ndarray  # [dialogues] in turns
    extras: dict[str, dict[str, Any]]  # `Record.extras` by the dialogue's place, where it has any

    @classmethod
    def of(cls, records: Sequence[Record]) -> "WordChunk":
        import pyarrow  # it splits and numbers words several times faster than Python, and beside it
        from pyarrow import compute

        turns = pyarrow.array([turn for record in records for turn in record.turns], pyarrow.large_string())
        split = compute.utf8_split_whitespace(turns)
        numbered = split.flatten().dictionary_encode()
        words, numbers = numbered.dictionary.to_pylist(), np.from_dlpack(numbered.indices)
        bounds: np.ndarray = np.from_dlpack(split.offsets)
        if "" in words:  # found at a turn's ends, where it has white space or nothing at all
            empty = words.index("")
            is_word = numbers != empty
            numbers, bounds = (numbers - (numbers > empty))[is_word], bounds_of(is_word)[bounds]
            del words[empty]
        return cls(
            words,
            numbers.astype(np.min_scalar_type(len(words))),
            np.diff(bounds).astype(np.int32),
            np.array([len(record.turns) for record in records], np.int32),
            {str(place): each.extras for place, each in enumerate(records) if each.distractors or each.references},
        )

    @classmethod
    def load(cls, path: Path) -> "WordChunk":
        with np.load(path, allow_pickle=False) as stored:
            words, extras = stored["words"].tobytes().decode().split(), json.loads(stored["extras"].tobytes())
            return cls(words, stored["numbers"], stored["turn_lengths"], stored["dialogue_lengths"], extras)

    def save(self, path: Path) -> None:
        np.savez(
            path,
            words=np.frombuffer(" ".join(self.words).encode(), np.uint8),
            extras=np.frombuffer(json.dumps(self.extras).encode(), np.uint8),
            numbers=self.numbers,
            turn_lengths=self.turn_lengths,
            dialogue_lengths=self.dialogue_lengths,
        )

    def chosen(self, mask: np.ndarray) -> "WordChunk":
        """Only the dialogues in `mask`."""
        turns, place = np.repeat(mask, self.dialogue_lengths), np.cumsum(mask) - 1
        extras = {str(place[int(old)]): each for old, each in self.extras.items() if mask[int(old)]}
        numbers = self.numbers[np.repeat(turns, self.turn_lengths)]
        return WordChunk(self.words, numbers, self.turn_lengths[turns], self.dialogue_lengths[mask], extras)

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
            yield Record(turns[start:stop], **self.extras.get(str(place), {}))


class Spelling:
    """Each word of a chunk in tokens. No tokeniser's token spans two words, so this is all that it does."""

    def __init__(self, spelled: list[list[int]]) -> None:
        self._lengths = np.fromiter(map(len, spelled), np.int32, len(spelled))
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
