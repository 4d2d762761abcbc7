"""The interface of a format."""

import collections
import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.records import Record, Skipped

Row = dict[str, Any]  # a JSON object, or a table's row by column name
NumberedRows = Callable[[], Iterator[tuple[int, Any]]]  # each call starts again, and gives rows with their lines


@dataclasses.dataclass
class Decisions:
    """What a reader made of one file, for the user to check."""

    shape: str = ""
    flags: dict[str, str] = dataclasses.field(default_factory=dict)  # the settings that would give the same reading
    fields: dict[str, None] = dataclasses.field(default_factory=dict)  # all that it met, in order
    used: set[str | None] = dataclasses.field(default_factory=set)
    remarks: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)  # worded like `Skipped`

    def use(self, flag: str, *fields: str | None) -> None:
        if named := [field for field in fields if field]:
            self.flags[flag] = ",".join(named)
            self.used.update(named)


class Input(NamedTuple):
    """What a reader is given."""

    name: str  # of the file, for messages
    reading: Reading
    skipped: Skipped  # where it counts whatever it leaves out
    decided: Decisions
    thread: str = ""  # tells this file's reply trees from other files'
    split: str = ""  # the key to read, in a JSON object that is keyed by split
    split_column: tuple[str, str] = ("", "")  # the field that names each record's split, and the split to read
    is_one_list: bool = False  # the records are one JSON array, which may be a conversation though nobody is named
    companions: Mapping[str, Document] = {}  # other files that belong to this one, by what they hold


class Format(NamedTuple):
    name: str  # one of FORMAT_NAMES
    recognises: Callable[[Document, Reading], bool]
    read: Callable[[Document, Input], Iterator[Record]]
    rows: Callable[[Document, Reading], NumberedRows] | None = None  # if it holds records with named fields


def plain_name(name: object) -> str:
    """A key or column name without case, spacing or punctuation."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def filled(lines: list[str]) -> list[str]:
    return [line.strip() for line in lines if line.strip()]


def mostly(verdicts: Iterator[object], share: float = 0.8) -> bool:
    """Whether there are any, and at least this share of them hold."""
    held = list(map(bool, verdicts))
    return bool(held) and sum(held) >= share * len(held)
