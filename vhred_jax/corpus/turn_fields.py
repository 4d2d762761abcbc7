"""What a model knows of a turn besides its text: its speaker and its labels, as rows of embedding tables."""

import collections
import dataclasses
import difflib
import functools
import json
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from vhred_jax.errors import UserError

FEWEST_TURNS = 5  # an embedding for a value with fewer could only memorise them
MOST_LABEL_VALUES = 1000
NOT_GIVEN = -1  # in place of a label's number: the model is to infer it


@dataclasses.dataclass(frozen=True)
class Categories:
    """The values of one field that a model knows, commonest first, numbered from 1. All others are 0."""

    names: tuple[str, ...] = ()

    @classmethod
    def fit(cls, values: Iterable[str], most: int) -> "Categories":
        """From the value of every training turn."""
        counts = collections.Counter(filter(None, values))
        regulars = sorted((name for name in counts if counts[name] >= FEWEST_TURNS), key=lambda n: (-counts[n], n))
        return cls(tuple(regulars[:most]))

    def numbers(self, names: Iterable[str]) -> np.ndarray:
        return np.fromiter((self._numbers.get(name, 0) for name in names), np.int32)

    def known_number(self, name: str, field: str) -> int:
        """Of a value that the user asks for."""
        if name in self._numbers:
            return self._numbers[name]
        by_lower = {each.lower(): repr(each) for each in self.names}
        close = ", ".join(by_lower[each] for each in difflib.get_close_matches(name.lower(), by_lower, 8, cutoff=0))
        raise UserError(f"This run knows no {field} {name!r}. The nearest names are {close}.")

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names, 1)}


@dataclasses.dataclass(frozen=True)
class TurnFields:
    """A model is always told the speaker. It predicts the labels that it is not told."""

    speakers: Categories = Categories()
    labels: Mapping[str, Categories] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, speakers: Iterable[str], labels: Mapping[str, Iterable[str]]) -> "TurnFields":
        return cls(Categories(tuple(speakers)), {name: Categories(tuple(values)) for name, values in labels.items()})

    @property
    def label_values(self) -> dict[str, tuple[str, ...]]:
        return {name: each.names for name, each in self.labels.items()}

    @property
    def label_sizes(self) -> tuple[int, ...]:
        """Each label's classes, with the one for unknown and rare values."""
        return tuple(len(each.names) + 1 for each in self.labels.values())

    def labels_of_turns(self, dialogues: Iterable[Mapping[str, Sequence[str]]], turns: Iterable[int]) -> np.ndarray:
        """[all their turns, labels]. A label that a dialogue does not have is not given."""
        rows = [np.zeros((0, len(self.labels)), np.int32)]
        for labels, count in zip(dialogues, turns, strict=True):
            rows.append(np.full((count, len(self.labels)), NOT_GIVEN, np.int32))
            for column, (name, categories) in enumerate(self.labels.items()):
                numbers = categories.numbers(labels.get(name, ())[:count])
                rows[-1][: len(numbers), column] = numbers
        return np.concatenate(rows)

    def label_numbers(self, chosen: Mapping[str, str]) -> np.ndarray:
        """[labels] for a choice such as {"act": "question"}. The others are not given."""
        if chosen and not self.labels:
            raise UserError("A label has no meaning here: this run was trained without --labels.")
        if unknown := [name for name in chosen if name not in self.labels]:
            raise UserError(f"This run has no label {unknown[0]!r}. It has {', '.join(self.labels)}.")
        numbers = [
            categories.known_number(chosen[name], name) if name in chosen else NOT_GIVEN
            for name, categories in self.labels.items()
        ]
        return np.array(numbers, np.int32)

    def label_names(self, numbers: Sequence[int]) -> dict[str, str]:
        """One turn's labels in words; "" for the class of unknown and rare values."""
        pairs = zip(self.labels.items(), numbers, strict=True)
        return {name: categories.names[number - 1] if number else "" for (name, categories), number in pairs}


def as_stored(names: object) -> bytes:
    return json.dumps(names, ensure_ascii=False, indent=0).encode()
