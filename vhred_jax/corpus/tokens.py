"""Dialogues as flat token arrays."""

import dataclasses
import functools
import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vhred_jax.corpus.records import Dialogue
from vhred_jax.corpus.tokenizers import END, Tokenizer

_TURNS_PER_CALL = 50_000  # bounds the Python lists that a tokeniser returns


class Openings(NamedTuple):
    """For each dialogue, the turn that is read before its first: its background, or else an empty one."""

    starts: np.ndarray
    lengths: np.ndarray


@dataclasses.dataclass(frozen=True)
class TokenCorpus:
    """Turns are numbered through the whole corpus. They point into `tokens`, so views of it copy no text."""

    tokens: np.ndarray  # end tokens are implied, not stored
    turn_starts: np.ndarray  # [turns] index into tokens
    turn_lengths: np.ndarray  # [turns] with the end token
    dialogue_bounds: np.ndarray  # [dialogues + 1] first turn of each dialogue
    turn_speakers: np.ndarray  # [turns] 0 where unknown
    turn_labels: np.ndarray  # [turns, labels] 0 where unknown or rare; -1 where the source has no such label
    background: Openings | None = None

    @classmethod
    def from_text(cls, dialogues: Sequence[Dialogue], tokenizer: Tokenizer) -> "TokenCorpus":
        turns = list(itertools.chain.from_iterable(dialogues))
        tokens: list[np.ndarray] = []
        counts: list[int] = []
        for start in range(0, len(turns), _TURNS_PER_CALL):
            encoded = tokenizer.encode(turns[start : start + _TURNS_PER_CALL])
            tokens.append(np.fromiter(itertools.chain.from_iterable(encoded), np.int32))
            counts.extend(map(len, encoded))
        flat = np.concatenate([*tokens, np.array([END], np.int32)])
        return cls.from_lengths(flat, np.array(counts, np.int32), np.array([len(each) for each in dialogues], np.int32))

    @classmethod
    def from_lengths(cls, tokens: np.ndarray, turn_tokens: np.ndarray, dialogue_turns: np.ndarray) -> "TokenCorpus":
        """`tokens` has one end token at the back, which keeps every start a valid index even if its turn is empty."""
        unknown, no_labels = np.zeros(len(turn_tokens), np.uint8), np.zeros((len(turn_tokens), 0), np.int32)
        return cls(tokens, bounds_of(turn_tokens)[:-1], turn_tokens + 1, bounds_of(dialogue_turns), unknown, no_labels)

    def __len__(self) -> int:
        return len(self.dialogue_bounds) - 1

    @functools.cached_property
    def turn_bounds(self) -> np.ndarray:
        """[turns + 1] where each turn would begin if all were laid end to end, end tokens included."""
        return bounds_of(self.turn_lengths)

    @functools.cached_property
    def turn_dialogues(self) -> np.ndarray:
        """[turns] the dialogue that each turn belongs to."""
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.dialogue_bounds))

    @functools.cached_property
    def turn_numbers(self) -> np.ndarray:
        """[turns] each turn's place in its dialogue, from 0."""
        firsts = self.dialogue_bounds[:-1].astype(np.int32)
        return np.arange(len(self.turn_lengths), dtype=np.int32) - np.repeat(firsts, np.diff(self.dialogue_bounds))

    def replies(self, last_only: bool = False) -> np.ndarray:
        """[turns] marks every turn but each dialogue's first or, of those, each dialogue's last."""
        is_first = self.turn_numbers == 0
        return ~is_first & (np.roll(is_first, -1) | (not last_only))

    def token_at(self, turn: np.ndarray, position: np.ndarray) -> np.ndarray:
        """The token at each position of each turn; the end token before its first word and after its last."""
        inside = (position >= 0) & (position < self.turn_lengths[turn] - 1)
        return np.where(inside, self.tokens[self.turn_starts[turn] + position * inside], END).astype(np.int32)

    def tokens_of(self, turns: np.ndarray) -> np.ndarray:
        """The tokens of these turns, each with its end token, laid end to end."""
        lengths = self.turn_lengths[turns]
        bounds = bounds_of(lengths)
        tokens = self.tokens[np.repeat(self.turn_starts[turns] - bounds[:-1], lengths) + np.arange(bounds[-1])]
        tokens[bounds[1:] - 1] = END
        return np.asarray(tokens, np.int32)

    def last_tokens(self, dialogues: np.ndarray, turns: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """`earlier` [rows, count], moved up by the tokens of each dialogue's first `turns` turns."""
        first, count = self.dialogue_bounds[dialogues], earlier.shape[1]
        place = self.turn_bounds[first + turns][:, None] + np.arange(-count, 0)
        offset = place - self.turn_bounds[first][:, None]
        inside, tokens = offset >= 0, np.take_along_axis(earlier, np.minimum(offset, -1), axis=1)
        turn = np.searchsorted(self.turn_bounds, place[inside], side="right") - 1
        tokens[inside] = self.token_at(turn, place[inside] - self.turn_bounds[turn])
        return tokens

    def spoken_by(self, speakers: np.ndarray) -> "TokenCorpus":
        return dataclasses.replace(self, turn_speakers=speakers)

    def labelled(self, labels: np.ndarray) -> "TokenCorpus":
        return dataclasses.replace(self, turn_labels=labels)

    def with_background(self, backgrounds: Iterable[Sequence[str]], tokenizer: Tokenizer) -> "TokenCorpus":
        """Each dialogue's texts become one opening turn."""
        texts = TokenCorpus.from_text([[" ".join(each)] for each in backgrounds], tokenizer)
        tokens = np.concatenate([self.tokens, texts.tokens.astype(self.tokens.dtype)])
        background = Openings(texts.turn_starts + len(self.tokens), texts.turn_lengths)
        return dataclasses.replace(self, tokens=tokens, background=background)

    @property
    def openings(self) -> Openings:
        return self.background or Openings(np.zeros(len(self), np.int64), np.ones(len(self), np.int32))

    def followed_by(self, other: "TokenCorpus") -> "TokenCorpus":
        """The dialogues of both."""
        ours, theirs, shift = self.openings, other.openings, len(self.tokens)
        return TokenCorpus(
            np.concatenate([self.tokens, other.tokens]),
            np.concatenate([self.turn_starts, other.turn_starts + shift]),
            np.concatenate([self.turn_lengths, other.turn_lengths]),
            np.concatenate([self.dialogue_bounds[:-1], other.dialogue_bounds + self.dialogue_bounds[-1]]),
            np.concatenate([self.turn_speakers, other.turn_speakers]),
            np.concatenate([self.turn_labels, other.turn_labels]),
            Openings(np.r_[ours.starts, theirs.starts + shift], np.r_[ours.lengths, theirs.lengths]),
        )

    def chosen(self, mask: np.ndarray) -> "TokenCorpus":
        """Only the dialogues in `mask`."""
        return self._view(mask, mask[self.turn_dialogues], bounds_of(np.diff(self.dialogue_bounds)[mask]))

    def shortened(self, limit: int) -> "TokenCorpus":
        """Every turn and background cut to at most `limit` tokens, its end token among them."""
        background = self.background and self.background._replace(lengths=np.minimum(self.background.lengths, limit))
        return dataclasses.replace(self, turn_lengths=np.minimum(self.turn_lengths, limit), background=background)

    def with_openings(self) -> "TokenCorpus":
        """With its opening before each dialogue, which makes its first turn a reply like any other."""
        firsts, openings = self.dialogue_bounds[:-1], self.openings
        return TokenCorpus(
            self.tokens,
            np.insert(self.turn_starts, firsts, openings.starts),
            np.insert(self.turn_lengths, firsts, openings.lengths),
            self.dialogue_bounds + np.arange(len(self) + 1),
            np.insert(self.turn_speakers, firsts, 0),
            np.insert(self.turn_labels, firsts, 0, axis=0),
        )

    def blocks(self, turns: int) -> Iterator["TokenCorpus"]:
        """Runs of whole dialogues, in order, of about this many turns each."""
        first = 0
        while first < len(self):
            stop = min(int(np.searchsorted(self.dialogue_bounds, self.dialogue_bounds[first] + turns)), len(self))
            bounds = self.dialogue_bounds[first : stop + 1]
            yield self._view(slice(first, stop), slice(bounds[0], bounds[-1]), bounds - bounds[0])
            first = stop

    @functools.cached_property
    def history_checksums(self) -> np.ndarray:
        """[turns] a hash of each turn and those before it: an identity that no other dialogue or later turn moves."""
        checksums: list[int] = []
        for start, length, number in zip(self.turn_starts, self.turn_lengths, self.turn_numbers, strict=True):
            words = self.tokens[start : start + length - 1].astype("<i4").tobytes()
            checksums.append(zlib.crc32(words + b"end", checksums[-1] if number else 0))
        return np.array(checksums, np.uint32)

    def token_counts(self, size: int) -> np.ndarray:
        """[size] how often each token occurs in the turns, end tokens included."""
        counts = np.zeros(size, np.int64)
        tokens = self.tokens[: self.background.starts[0]] if self.background else self.tokens
        for start in range(0, len(tokens), 2**20):  # bincount would widen all tokens to 64 bits at once
            counts += np.bincount(tokens[start : start + 2**20], minlength=size)
        counts[END] = len(self.turn_lengths)
        return counts

    def _view(self, dialogues: np.ndarray | slice, turns: np.ndarray | slice, bounds: np.ndarray) -> "TokenCorpus":
        starts, lengths = self.turn_starts[turns], self.turn_lengths[turns]
        background = self.background and Openings(*(each[dialogues] for each in self.background))
        speakers, labels = self.turn_speakers[turns], self.turn_labels[turns]
        return TokenCorpus(self.tokens, starts, lengths, bounds, speakers, labels, background)


def bounds_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Where each of these lengths starts when they are laid end to end, and where the last one stops."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
