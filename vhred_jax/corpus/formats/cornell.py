"""Cornell Movie-Dialogs: movie_conversations.txt lists each dialogue's lines, and movie_lines.txt has their text."""

import re
from collections.abc import Iterator

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.formats.base import Format, Input
from vhred_jax.corpus.records import Record

SEPARATOR = "+++$+++"
_LINE_ID = re.compile(r"L\d+")


def _fields(document: Document, count: int) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(document.lines(), 1):
        fields = [field.strip() for field in line.split(SEPARATOR, count - 1)]
        if len(fields) == count:
            yield number, fields
        elif line.strip():
            raise document.error(number, f"expected {count} fields parted by {SEPARATOR}, found {len(fields)}.")


def _read(document: Document, given: Input) -> Iterator[Record]:
    given.decided.shape = "a dialogue a line, as the numbers of its turns"
    companion = given.companions["lines"]
    lines = {fields[0]: (fields[4], f"{fields[3]} ({fields[2]})") for _, fields in _fields(companion, 5)}
    used: set[str] = set()
    for number, fields in _fields(document, 4):
        ids = _LINE_ID.findall(fields[3])
        if missing := [each for each in ids if each not in lines]:
            raise document.error(number, f"line {missing[0]} is not in {companion.name}.")
        used.update(ids)
        yield Record([lines[each][0] for each in ids], speakers=[lines[each][1] for each in ids])
    given.skipped["movie lines that no conversation uses"] += len(lines) - len(used)


def _first_fields(document: Document) -> list[str]:
    return next(([field.strip() for field in line.split(SEPARATOR)] for line in document.head if SEPARATOR in line), [])


def _is_conversations(document: Document, reading: Reading) -> bool:
    fields = _first_fields(document)
    return len(fields) == 4 and bool(re.match(r"\[\W*L\d", fields[3]))


def is_lines(document: Document) -> bool:
    fields = _first_fields(document)
    return len(fields) >= 5 and bool(_LINE_ID.fullmatch(fields[0]))


CORNELL = Format("cornell", _is_conversations, _read)
