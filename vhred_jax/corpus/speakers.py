"""Who speaks each turn, as the numbers of a model's speaker embeddings."""

import collections
import dataclasses
import functools
import json
from collections.abc import Iterable

import numpy as np

from vhred_jax.corpus.records import Record

FEWEST_TURNS = 5  # an embedding for a speaker with fewer could only memorise them


@dataclasses.dataclass(frozen=True)
class Cast:
    """The speakers that a model knows, numbered from 1. All others are 0."""

    names: tuple[str, ...] = ()

    @classmethod
    def fit(cls, speakers: Iterable[str], most: int) -> "Cast":
        """From the speaker of every training turn."""
        counts = collections.Counter(filter(None, speakers))
        regulars = sorted((name for name in counts if counts[name] >= FEWEST_TURNS), key=lambda n: (-counts[n], n))
        return cls(tuple(regulars[:most]))

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Cast":
        return cls(tuple(json.loads(stored)))

    def to_bytes(self) -> bytes:
        return json.dumps(self.names, ensure_ascii=False, indent=0).encode()

    def numbers(self, names: Iterable[str]) -> np.ndarray:
        return np.fromiter((self._numbers.get(name, 0) for name in names), np.int32)

    def of_turns(self, records: Iterable[Record]) -> np.ndarray:
        """[all their turns]."""
        return self.numbers(name for each in records for name in each.speaker_names[: len(each.turns)])

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names, 1)}
