"""Gathering interleaved messages by dialogue, on disk, since a file of them may not fit in memory."""

import contextlib
import itertools
import marshal
import operator
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any

from vhred_jax.errors import UserError

_FIRST = operator.itemgetter(0)


def grouped(rows: Iterable[tuple[object, tuple[Any, ...]]]) -> Iterator[list[tuple[Any, ...]]]:
    """From (key, row) pairs, each key's rows. Groups and their rows keep the order of the file.

    All rows are consumed before the first group is given. They may hold only Python's plain types.
    """
    numbers: dict[object, int] = {}
    # Most files keep a dialogue's rows together, and storing those as one value is several times faster.
    runs = (
        (numbers.setdefault(key, len(numbers)), marshal.dumps([row for _, row in run]))
        for key, run in itertools.groupby(rows, _FIRST)
    )
    with contextlib.closing(sqlite3.connect("")) as database:  # a temporary file that SQLite removes
        try:
            database.execute("CREATE TABLE runs (number, packed)")
            database.executemany("INSERT INTO runs VALUES (?, ?)", runs)
            numbers.clear()
            for _, group in itertools.groupby(database.execute("SELECT * FROM runs ORDER BY number, rowid"), _FIRST):
                yield [row for _, packed in group for row in marshal.loads(packed)]
        except (sqlite3.OperationalError, sqlite3.DataError) as error:
            raise UserError(f"Could not sort the messages in a temporary file ({error}). Set TMPDIR.") from None
