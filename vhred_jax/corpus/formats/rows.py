"""The header and rows of a CSV, TSV or Parquet file."""

import contextlib
import csv
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from vhred_jax.corpus.documents import LONGEST_LINE, Document
from vhred_jax.corpus.formats.base import plain_name
from vhred_jax.errors import UserError

SEPARATORS = ",\t;|"
_MOST_LINES_ABOVE_HEADER = 30

csv.field_size_limit(LONGEST_LINE)


class Table(NamedTuple):
    document: Document
    header: list[str]
    separator: str = ""  # empty for Parquet
    first_line: int = 0  # lines before the first row

    def rows(self) -> Iterator[tuple[int, list[Any]]]:
        """Each row that is not empty, with the line at which it starts. CSV cells stay text."""
        return self._csv_rows() if self.separator else self._parquet_rows()

    def _csv_rows(self) -> Iterator[tuple[int, list[Any]]]:
        lines, width = itertools.islice(self.document.lines(), self.first_line, None), len(self.header)
        quoting: Any = csv.QUOTE_MINIMAL if self._is_quoted() else csv.QUOTE_NONE
        reader = csv.reader(
            lines, delimiter=self.separator, quoting=quoting, strict=True, skipinitialspace=self._is_padded()
        )
        line = self.first_line + 1
        try:
            for row in reader:
                if "".join(row).strip() and row != self.header:  # joined files repeat their header
                    if len(row) < width or (len(row) > width and "".join(row[width:]).strip()):
                        problem = f"{len(row)} fields under a header of {width}. Does some text need quotes?"
                        raise self.document.error(line, problem)
                    yield line, row
                line = self.first_line + reader.line_num + 1
        except csv.Error as error:
            raise self.document.error(line, f"not valid CSV ({error}). Is a quotation mark unmatched?") from None

    def _is_quoted(self) -> bool:
        """Spreadsheets quote the cells of a TSV; programs often do not, and then a quotation mark is just text."""
        if self.separator != "\t":
            return True
        reader = csv.reader(itertools.islice(self.document.lines(), self.first_line, None), delimiter="\t", strict=True)
        with contextlib.suppress(csv.Error):
            return all(len(row) >= len(self.header) or not "".join(row).strip() for row in reader)
        return False

    def _is_padded(self) -> bool:
        """A header typed as `a, b, c` means that the rows have a space after each separator too."""
        return self.first_line > 0 and f"{self.separator} " in self.document.head[self.first_line - 1]

    def _parquet_rows(self) -> Iterator[tuple[int, list[Any]]]:
        with _parquet(self.document) as file:
            batches = (
                zip(*(column.to_pylist() for column in batch.columns), strict=True) for batch in file.iter_batches(4096)
            )
            yield from enumerate(map(list, itertools.chain.from_iterable(batches)), 1)


def is_parquet(document: Document) -> bool:
    return document.starts_with(b"PAR1")


def find_table(document: Document, is_header: Callable[[list[str]], bool]) -> Table | None:
    """The table under the first line whose plain names pass `is_header`. Lines above it are a title."""
    if is_parquet(document):
        with _parquet(document) as file:
            header = file.schema_arrow.names
        return Table(document, header) if is_header(list(map(plain_name, header))) else None
    for number, line in enumerate(document.head[:_MOST_LINES_ABOVE_HEADER], 1):
        for separator in SEPARATORS:
            header = cells_of(line, separator)
            while header and not header[-1].strip():
                header.pop()
            if is_header(list(map(plain_name, header))):
                return Table(document, header, separator, number)
    return None


def cells_of(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


@contextlib.contextmanager
def _parquet(document: Document) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        with document.open() as file:
            yield pyarrow.parquet.ParquetFile(file)
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{document.name} is not a sound Parquet file: {error}") from None
