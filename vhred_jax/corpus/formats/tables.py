"""CSV, TSV and Parquet: finding the header, above which there may be a title."""

import csv
import re
from collections.abc import Iterator

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.formats.base import Format, Input, NumberedRows, filled, mostly, plain_name
from vhred_jax.corpus.formats.markers import END_OF_MESSAGE, END_OF_TURN
from vhred_jax.corpus.formats.names import all_named, first_named
from vhred_jax.corpus.formats.rows import SEPARATORS, Table, cells_of, is_parquet, parquet_rows
from vhred_jax.corpus.formats.shapes import read_rows
from vhred_jax.corpus.formats.tabs import TABS
from vhred_jax.corpus.records import Record

_MOST_LINES_ABOVE_HEADER, _MOST_HEADER_LINES, _LONGEST_BROKEN_NAME = 30, 20, 100
_ROLES = ("text", "turns", "prompt", "reply", "history", "dialogue", "scene", "speaker", "time", "date", "position")
_GREETINGS = ("hi", "hello", "hey", "hallo", "hola", "bonjour", "morning")
_HEADING = re.compile(r"[A-Za-z_#][\w #./:()-]{0,39}|\d{1,3}|")
_UBUNTU_LABELLED = ["Context", "Utterance", "Label"]
_UBUNTU_RANKED = ["Context", "Ground Truth Utterance", *(f"Distractor_{number}" for number in range(9))]


def _table(document: Document, reading: Reading) -> Table | None:
    """The best guess at a header, so that a table with unusual names is asked about and not read as plain text."""
    chosen = {plain_name(name) for name in re.split("[,+]", f"{reading.text_column},{reading.dialogue_column}") if name}
    candidates = [
        table
        for place, line in enumerate(document.head[:_MOST_LINES_ABOVE_HEADER])
        for separator in SEPARATORS
        if (separator in line or line.startswith('"'))
        and len((table := _table_at(document, place, separator)).header) > 1
    ]
    known = [(table, _known_names(table.header, chosen)) for table in candidates]
    for table, count in known:
        if count > 1 and (_has_text_and_dialogue(table.header) or _is_rectangular(table)):
            return table
    for table, count in known:
        if count and _is_rectangular(table) and _are_headings(table) and not _is_prose(table):
            return table
    return _without_header(document, chosen) or _one_column(document) or _with_unknown_names(document, candidates)


def _table_at(document: Document, place: int, separator: str) -> Table:
    """With its header at this place in the file. A quoted name may have line breaks."""
    lines = [line + "\n" for line in document.head[place : place + _MOST_HEADER_LINES]]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    header, height = next(reader), reader.line_num
    if any(len(name) > _LONGEST_BROKEN_NAME or name.count(separator) > 1 for name in header if "\n" in name):
        header, height = cells_of(document.head[place], separator), 1  # the quotation mark is just text
    return Table(document, _without_empty_end(header), separator, place + height, height)


def _without_empty_end(cells: list[str]) -> list[str]:
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _known_names(header: list[str], chosen: set[str]) -> int:
    """How many of the cells are names of fields, and not sentences that happen to be one such word."""
    stems = tuple(name.rstrip("0123456789 _") for name in header if not name.rstrip().endswith(("?", "!", ".")))
    known = {name for role in _ROLES for name in all_named(stems, role)}
    return sum(stem in known for stem in stems) + sum(
        plain_name(name) in chosen for name in header if not name.isdigit()
    )


def _has_text_and_dialogue(header: list[str]) -> bool:
    return bool(first_named(header, "text") and first_named(header, "dialogue"))


def _rows_below(table: Table) -> list[list[str]]:
    lines = table.document.head[table.first_line :]
    rows = csv.reader(lines[:200], delimiter=table.separator, skipinitialspace=True)
    return [row for row in rows if "".join(row).strip()][:50]


def _is_rectangular(table: Table) -> bool:
    rows = _rows_below(table)
    return not rows or mostly((len(row) >= len(table.header) for row in rows), 0.6)


def _are_headings(table: Table) -> bool:
    is_first = not filled(table.lines_above)
    names_are_plain = all(
        _HEADING.fullmatch(" ".join(name.split())) and not name.endswith(".") for name in table.header
    )
    if any(row[0] == table.header[0] and row != table.header for row in _rows_below(table)):
        return False  # a speaker's name
    return names_are_plain and (is_first or len(table.header) > 2 or table.separator != "\t")


def _is_prose(table: Table) -> bool:
    """Like `Hi, Tom`: every line has a space after its comma, in a file that is not called a table."""
    if table.separator == "\t" or ".csv" in table.document.path.name.lower():
        return False
    return table.is_padded


def _one_column(document: Document) -> Table | None:
    """Of transcripts, or of printed lists."""
    lines = filled(document.head)
    if len(lines) < 2 or not (first_named(lines[:1], "turns") or plain_name(lines[0]) == "text"):
        return None
    if not (lines[1].startswith(('"', "[")) or ".csv" in document.path.name.lower()):
        return None
    header_line = next(number for number, line in enumerate(document.head, 1) if line.strip())
    return Table(document, cells_of(lines[0], ","), ",", header_line)


def _with_unknown_names(document: Document, candidates: list[Table]) -> Table | None:
    lines = filled(document.head)
    for table in candidates:
        if not filled(table.lines_above) and len(lines) > 1 and not _is_prose(table):
            rows = _rows_below(table)
            is_even = mostly(len(row) == len(table.header) for row in rows)
            # Between tabs, `how are you` and `fine thanks` are a first exchange, and not two names.
            are_words = table.separator != "\t" or not _is_exchange(table)
            if is_even and are_words and _are_headings(table) and not table.header[0].isdigit():
                return table
    return None


def _is_exchange(table: Table) -> bool:
    if all(_known_names([word for word in name.split() if len(word) > 1], set()) for name in table.header):
        return False  # such as `Customer message` and `Agent reply`
    has_spaces = any(" " in name.strip() for name in table.header)
    return (has_spaces or plain_name(table.header[0]) in _GREETINGS) and TABS.recognises(table.document, Reading())


def _without_header(document: Document, chosen: set[str]) -> Table | None:
    lines = filled(document.head)[:20]
    if lines and any(name.isdigit() for name in chosen):  # the user counts the columns
        separator = "\t" if "\t" in lines[0] else max(SEPARATORS, key=lambda each: len(cells_of(lines[0], each)))
        header = [str(place) for place in range(1, len(cells_of(lines[0], separator)) + 1)]
        return Table(document, header, separator, 0)
    # Read as plain marked lines, a copy of Ubuntu without its header would teach the false replies.
    rows = [cells_of(line, ",") for line in lines]
    if rows and all(len(row) > 2 and END_OF_MESSAGE in row[0] and END_OF_MESSAGE in row[1] for row in rows):
        if all(len(row) == len(_UBUNTU_LABELLED) and row[2].strip() in ("0", "1", "0.0", "1.0") for row in rows):
            return Table(document, _UBUNTU_LABELLED, ",", 0)
        if all(len(row) == len(_UBUNTU_RANKED) and row[0].strip().endswith(END_OF_TURN) for row in rows):
            return Table(document, _UBUNTU_RANKED, ",", 0)
    return None


def _required_table(document: Document, reading: Reading) -> Table:
    if not (table := _table(document, reading)):
        raise document.error(1, "no header. Name the columns by their places, as in --text_column=1,2.")
    return table


def _rows(document: Document, reading: Reading) -> NumberedRows:
    return (lambda: parquet_rows(document)) if is_parquet(document) else _required_table(document, reading).rows


def _read(document: Document, given: Input) -> Iterator[Record]:
    if is_parquet(document):
        yield from read_rows(_rows(document, given.reading), given)
        return
    table = _required_table(document, given.reading)
    yield from read_rows(table.rows, given)
    if table.has_totals:
        given.skipped["rows of totals"] += 1


def _is_table(document: Document, reading: Reading) -> bool:
    return is_parquet(document) or _table(document, reading) is not None


def _is_ubuntu(document: Document, reading: Reading) -> bool:
    if is_parquet(document) or END_OF_TURN not in "".join(document.head):
        return False
    table = _table(document, reading)
    return table is not None and "context" in map(plain_name, table.header)


TABLE = Format("table", _is_table, _read, _rows)
UBUNTU = Format("ubuntu", _is_ubuntu, _read, _rows)
