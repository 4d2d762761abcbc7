"""A field that names each record's split."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from vhred_jax.corpus.formats.base import Input, NumberedRows
from vhred_jax.corpus.formats.names import all_named, chosen_fields
from vhred_jax.corpus.split_names import UNSPLIT, split_named_by
from vhred_jax.errors import UserError

_SAMPLE_SIZE = 200  # records, among which one must name a split


def split_column_of(rows: NumberedRows, file_name: str, chosen: str) -> tuple[str, list[str]]:
    """The field and the splits that it names. One that was not `chosen` counts only if it names several."""
    sample = [row for _, row in itertools.islice(rows(), _SAMPLE_SIZE) if isinstance(row, dict)]
    names = {name: None for row in sample for name in row}
    try:
        fields = chosen_fields(names, "split_column", chosen) if chosen else all_named(names, "split")
    except UserError as problem:
        raise UserError(f"{file_name}: {problem}.") from None
    field = next((name for name in fields if chosen or any(_split_of(row, name) != UNSPLIT for row in sample)), "")
    if not field:
        return "", []
    first_lines: dict[str, int] = {}
    for line, row in rows():
        first_lines.setdefault(_split_of(row, field), line)
    if not chosen and len(first_lines.keys() - {UNSPLIT}) < 2:
        return "", []
    if UNSPLIT in first_lines:
        raise UserError(
            f"{file_name}:{first_lines[UNSPLIT]}: {field!r} is not train, validation or test here. "
            "Fill it in, or give --split_column=none to have the dialogues split by hash."
        )
    return field, list(first_lines)


def rows_in_split(rows: NumberedRows, given: Input) -> NumberedRows:
    field, split = given.split_column

    def chosen() -> Iterator[tuple[int, Any]]:
        return ((line, row) for line, row in rows() if _split_of(row, field) == split)

    given.decided.use("split_column", field)
    return chosen


def _split_of(row: object, field: str) -> str:
    return _split_called(str(row.get(field))[:100]) if isinstance(row, dict) else UNSPLIT


@functools.lru_cache(100)
def _split_called(name: str) -> str:
    return split_named_by(PurePosixPath(name))
