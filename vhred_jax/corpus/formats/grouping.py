"""Gathering interleaved messages by dialogue, on disk, since a file of them may not fit in memory."""

import contextlib
import itertools
import operator
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any

from vhred_jax.errors import UserError


def grouped(rows: Iterable[tuple[Any, ...]], width: int) -> Iterator[list[tuple[Any, ...]]]:
    """Rows of `width` values, grouped by the first. Groups and their rows keep the order of the file.

    All rows are consumed before the first group is given. In the result, the first value is a number.
    """
    numbers: dict[Any, int] = {}
    numbered = ((numbers.setdefault(row[0], len(numbers)), *row[1:]) for row in rows)
    with contextlib.closing(sqlite3.connect("")) as database:  # a temporary file that SQLite removes
        try:
            database.execute(f"CREATE TABLE messages ({', '.join(f'c{n}' for n in range(width))})")
            database.executemany(f"INSERT INTO messages VALUES ({', '.join('?' * width)})", numbered)
            numbers.clear()
            in_order = database.execute("SELECT * FROM messages ORDER BY c0, rowid")
            for _, group in itertools.groupby(in_order, operator.itemgetter(0)):
                yield list(group)
        except sqlite3.OperationalError as error:
            raise UserError(f"Could not sort the messages in a temporary file ({error}). Set TMPDIR.") from None
