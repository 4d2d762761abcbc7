"""A dialogue a line, with tabs between its turns; or in two parallel files, of contexts and of replies."""

import itertools
import re
from collections.abc import Iterator

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.formats import markers, transcripts
from vhred_jax.corpus.formats.base import Format, Input, Row, filled, mostly
from vhred_jax.corpus.formats.shapes import read_rows
from vhred_jax.corpus.records import Record
from vhred_jax.errors import UserError

_VERDICTS = {"1": True, "0": False}
_NOT_SPEECH = re.compile(r"[\d\s.:/TZ+-]*|[a-zA-Z_-]{0,10}\d+")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_WEIGHT = re.compile(r"([01]\.0) ")  # DialoGPT's, before a turn


def _cells(line: str) -> list[str]:
    cells = [cell.strip() for cell in line.split("\t") if cell.strip()]
    # Spreadsheets quote every cell, or those that have quotation marks of their own, which they double.
    are_all_quoted = all(map(_QUOTED.fullmatch, cells))
    return [
        cell[1:-1].replace('""', '"') if are_all_quoted or ('""' in cell and _QUOTED.fullmatch(cell)) else cell
        for cell in cells
    ]


def _is_labelled(document: Document) -> bool:
    """Douban and its like begin each line with 1 or 0, for a true or a false reply."""
    rows = [_cells(line) for line in filled(document.head)]
    return all(row[0] in _VERDICTS and len(row) > 2 for row in rows)


def _row(texts: list[str]) -> Row:
    turns = [turn for text in texts for turn in (markers.turns_in(text) if markers.has_marker(text) else [text])]
    if turns and all(map(_WEIGHT.match, turns)):
        return {"turns": [{"weight": turn[:3], "text": turn[4:]} for turn in turns]}
    return {"turns": turns}


def _read_tabs(document: Document, given: Input) -> Iterator[Record]:
    is_labelled = _is_labelled(document)

    def rows() -> Iterator[tuple[int, Row]]:
        for number, line in enumerate(document.lines(), 1):
            if cells := _cells(line):
                if is_labelled and cells[0] not in _VERDICTS:
                    raise document.error(number, f"the label is {cells[0][:20]!r}, not 0 or 1.")
                yield number, _row(cells[1:]) | {"label": _VERDICTS[cells[0]]} if is_labelled else _row(cells)

    yield from read_rows(rows, given)
    given.decided.shape = "a dialogue a line, with tabs between its turns"
    given.decided.flags.pop("text_column", None)


def _has_tabs(document: Document, reading: Reading) -> bool:
    """No column may be of numbers, times, ids or speakers."""
    rows = [_cells(line) for line in filled(document.head)]
    if not mostly((len(row) > 1 for row in rows), 0.9):
        return False
    if _is_labelled(document):  # a first cell of 0 or 1 could also be a dialogue's number, before its speaker
        return not any(row[1].isascii() and " " not in row[1] for row in rows) or len({row[1] for row in rows}) > 4
    columns = [[cell for cell in column if cell] for column in itertools.zip_longest(*rows)][:3]
    are_speakers = (len(set(each)) < len(each) and transcripts.are_names(each) for each in columns[:-1])
    return not any(mostly(map(_NOT_SPEECH.fullmatch, each)) for each in columns) and not any(are_speakers)


def _read_parallel(document: Document, given: Input) -> Iterator[Record]:
    replies = given.companions["replies"]
    given.decided.shape = "a line of one file, and its reply on that line of another"
    for number, (context, reply) in enumerate(itertools.zip_longest(document.lines(), replies.lines()), 1):
        if context is None or reply is None:
            if (context or reply).strip():
                shorter = document if context is None else replies
                raise UserError(
                    f"{document.name} and {replies.name} pair by line, but {shorter.name} has no line {number}."
                )
        elif context.strip() and reply.strip():
            yield Record([*markers.turns_in(context), " ".join(markers.turns_in(reply))])
        elif context.strip() or reply.strip():
            given.skipped["lines whose partner is empty"] += 1


TABS = Format("tabs", _has_tabs, _read_tabs)
PARALLEL = Format("parallel", lambda document, reading: False, _read_parallel)  # known by the files' names
