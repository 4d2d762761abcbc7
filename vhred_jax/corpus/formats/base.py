"""The interface of a format."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.records import Record, Skipped

NOT_TURNS = frozenset(
    {"system", "developer", "tool", "function", "ipython", "observation", "function_call", "tool_call"}
)


class Input(NamedTuple):
    """What a reader is given."""

    document: Document
    reading: Reading
    skipped: Skipped  # where it counts whatever it leaves out
    companion: Document | None = None  # the second file of a format that has two


class Format(NamedTuple):
    name: str  # one of config.FORMATS
    recognises: Callable[[Document, Reading], bool]
    read: Callable[[Input], Iterator[Record]]
    is_companion: Callable[[Document], bool] | None = None


def plain_name(name: object) -> str:
    """A key or column name without case, spacing or punctuation."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def filled(lines: list[str]) -> list[str]:
    return [line.strip() for line in lines if line.strip()]
