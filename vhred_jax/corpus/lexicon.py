"""What the reply metrics know of the training text: its words' frequencies, and vectors fitted on it.

The words here belong to no tokeniser, so any two systems' replies are measured alike.
"""

import collections
import hashlib
import itertools
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vhred_jax.corpus.chunks import Spelling, WordChunk
from vhred_jax.corpus.cooccurrence import fit_vectors
from vhred_jax.corpus.tokenizers import commonest
from vhred_jax.corpus.vectors import WordVectors
from vhred_jax.corpus.words import composed, words_of

_MOST_VECTORS, _DIMENSIONS, _MOST_FITTED_WORDS = 20_000, 64, 1_000_000
_WINDOW = (-2, -1, 1, 2)


class Lexicon(NamedTuple):
    """In lower case. A word that is not in `counts` counts as seen once."""

    counts: dict[str, int]  # commonest first
    total: int
    table: np.ndarray  # vectors of the first words of `counts`

    @classmethod
    def fit(cls, spaced_counts: Mapping[str, int], chunks: Iterable[WordChunk], least_count: int = 2) -> "Lexicon":
        """`spaced_counts` counts what stands between spaces in `chunks`. Vectors are fitted on the first of them."""
        counts: collections.Counter[str] = collections.Counter()
        for spaced, count in spaced_counts.items():
            for word in words_of(spaced.lower()):
                counts[word] += count
        kept = dict(commonest({word: count for word, count in counts.items() if count >= least_count}, len(counts)))
        ids = {word: number for number, word in enumerate(itertools.islice(kept, _MOST_VECTORS))}
        parts, size = [(np.zeros(0, np.int32), np.zeros(0, np.int32))], 0
        for chunk in chunks:
            spelled = [[ids[word] for word in words_of(spaced.lower()) if word in ids] for spaced in chunk.words]
            parts.append(Spelling(spelled).tokens_of(chunk))
            if (size := size + len(parts[-1][0])) >= _MOST_FITTED_WORDS:
                break
        tokens, turn_lengths = map(np.concatenate, zip(*parts, strict=True))
        table = fit_vectors(tokens, turn_lengths, max(len(ids), 1), _DIMENSIONS, [_WINDOW])
        return cls(kept, counts.total(), table.astype(np.float16))

    @classmethod
    def load(cls, path: Path) -> "Lexicon":
        with np.load(path, allow_pickle=False) as stored:
            (stored_counts, total), table = json.loads(stored["counts"].tobytes()), stored["table"]
        # Older runs kept accents as their corpus spelled them. The commonest spelling's vector stands for all.
        counts: collections.Counter[str] = collections.Counter()
        rows = []
        for row, (word, count) in enumerate(stored_counts.items()):
            if composed(word) not in counts and row < len(table):
                rows.append(row)
            counts[composed(word)] += count
        return cls(dict(counts), total, table[rows] if rows else table)

    def save(self, path: Path) -> None:
        np.savez(path, counts=np.frombuffer(self._counts_as_json(), np.uint8), table=self.table)

    @property
    def counts_sha256(self) -> str:
        return hashlib.sha256(self._counts_as_json()).hexdigest()

    def vectors(self, origin: str) -> WordVectors:
        """They are known by their text's counts, which unlike their last bits are the same on every machine."""
        by_word = dict(zip(self.counts, self.table.astype(np.float32), strict=False))
        return WordVectors(origin, self.counts_sha256, self.table.shape[1], lambda words: by_word)

    def _counts_as_json(self) -> bytes:
        return json.dumps([self.counts, self.total]).encode()
