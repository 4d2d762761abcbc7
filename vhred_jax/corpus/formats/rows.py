"""The rows of a CSV, TSV, Parquet or Arrow file."""

import contextlib
import csv
import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any

from vhred_jax.corpus.documents import LONGEST_LINE, Document
from vhred_jax.corpus.formats.base import Row, plain_name
from vhred_jax.corpus.formats.names import EMPATHETIC_FIELDS
from vhred_jax.errors import UserError

SEPARATORS = ",\t;|"
_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
_TOTALS = re.compile(r"\s*((grand )?totals?|sum|summe|gesamt|合计|合計|总计|итого)[\W\d]*", re.IGNORECASE)

csv.field_size_limit(LONGEST_LINE)


class Table:
    """Delimited text. `first_line` counts the lines before the first row, and is 0 if there is no header."""

    def __init__(
        self, document: Document, header: list[str], separator: str, first_line: int, header_lines: int = 1
    ) -> None:
        self.document, self.header, self.separator, self.first_line = document, header, separator, first_line
        self.lines_above = document.head[: max(0, first_line - header_lines)]
        # A header typed as `a, b, c` means that the rows have a space after each separator too.
        self.is_padded = f"{separator} " in "".join(document.head[len(self.lines_above) : first_line])
        self.has_totals = False  # known once the rows have been read
        self._allows_more_cells = set(map(plain_name, header)) >= EMPATHETIC_FIELDS

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Each row that is not empty, with the line at which it starts. Cells stay text."""
        names = [" ".join(name.split()) or f"column {place}" for place, name in enumerate(self.header, 1)]
        names = [f"{name} ({place + 1})" if name in names[:place] else name for place, name in enumerate(names)]
        rows = self._without_totals(self._cells(self._is_quoted))
        return ((line, dict(zip(names, cells, strict=False))) for line, cells in rows)

    def _without_totals(self, rows: Iterator[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
        """A spreadsheet's last row may be `Total`, with only numbers beside it."""
        if (last := next(rows, None)) is None:
            return
        for row in rows:
            yield last
            last = row
        self.has_totals = bool(_TOTALS.fullmatch(" ".join(last[1])))
        if not self.has_totals:
            yield last

    @functools.cached_property
    def _is_quoted(self) -> bool:
        """Spreadsheets quote cells. Programs often do not, and then a quotation mark is just text."""
        if not any('"' in line for line in self.document.lines()):
            return False
        return not self._is_sound(is_quoted=False) or self._is_sound(is_quoted=True)

    def _is_sound(self, is_quoted: bool) -> bool:
        with contextlib.suppress(UserError):
            return all(self._cells(is_quoted))
        return False

    def _cells(self, is_quoted: bool) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(
            itertools.islice(self.document.lines(), self.first_line, None),
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
            strict=True,
            skipinitialspace=self.is_padded,
        )
        line, width = self.first_line + 1, len(self.header)
        try:
            for row in reader:
                next_line = self.first_line + reader.line_num + 1
                if next_line > line + 1 and self._swallows_rows(row):
                    raise self.document.error(line, "a quotation mark here is closed only in a later row. Double it.")
                if len(row) == width and row[0].strip() and row != self.header:
                    yield line, row
                elif "".join(row).strip() and row[:width] != self.header:  # joined files repeat their header
                    has_more = len(row) > width and "".join(row[width:]).strip() and not self._allows_more_cells
                    if len(row) < width or has_more:
                        problem = f"{len(row)} fields under a header of {width}. Does some text need quotes?"
                        raise self.document.error(line, problem)
                    yield line, row
                line = next_line
        except csv.Error as error:
            raise self.document.error(line, f"not valid CSV ({error}). Is a quotation mark unmatched?") from None

    def _swallows_rows(self, row: list[str]) -> bool:
        """Whether each further line of a cell begins just as the row itself does."""
        column = next((place for place, cell in enumerate(row) if "\n" in cell), 0)
        lines = [line.split(self.separator) for line in row[column].split("\n")[1:] if line.strip()]
        if not lines or min(map(len, lines)) <= column:
            return False
        if self.separator == "\t":
            return all(len(cells) == len(self.header) for cells in lines[:-1]) and (column > 0 or len(lines) > 1)
        start = _pattern(row[:column])
        return "0" in start and all(_pattern(cells[:column]) == start for cells in lines)


def _pattern(cells: list[str]) -> str:
    """The same for `7,Ann` as for `12,Bo`."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+(?: [^\W\d]+)?", "a", ",".join(cells)))


def cells_of(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def is_parquet(document: Document) -> bool:
    """Or Arrow, as Hugging Face's `save_to_disk` writes it."""
    return any(map(document.starts_with, (_PARQUET, _ARROW_FILE, _ARROW_STREAM)))


def parquet_rows(document: Document) -> Iterator[tuple[int, Row]]:
    import pyarrow.ipc
    import pyarrow.parquet

    try:
        with document.open() as file:
            if document.starts_with(_PARQUET):
                batches = pyarrow.parquet.ParquetFile(file).iter_batches(4096)
            elif document.starts_with(_ARROW_FILE):
                reader = pyarrow.ipc.open_file(file)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                batches = pyarrow.ipc.open_stream(file)
            yield from enumerate(itertools.chain.from_iterable(map(_batch_rows, batches)), 1)
    except (pyarrow.ArrowException, OSError, OverflowError, UnicodeError) as error:
        raise UserError(f"{document.name} is not a sound Parquet file: {error}") from None


def _batch_rows(batch: Any) -> Iterator[Row]:
    columns = [column.cast(_in_microseconds(column.type), safe=False).to_pylist() for column in batch.columns]
    names = batch.schema.names
    return (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


def _in_microseconds(kind: Any) -> Any:
    """Python's times cannot hold the nanoseconds that Pandas writes."""
    import pyarrow

    if "[ns" not in str(kind):
        return kind
    if pyarrow.types.is_struct(kind):
        return pyarrow.struct([field.with_type(_in_microseconds(field.type)) for field in kind])
    if pyarrow.types.is_list(kind) or pyarrow.types.is_large_list(kind):
        return pyarrow.large_list(_in_microseconds(kind.value_type))
    if pyarrow.types.is_timestamp(kind):
        return pyarrow.timestamp("us", kind.tz)
    return pyarrow.time64("us") if pyarrow.types.is_time(kind) else pyarrow.duration("us")
