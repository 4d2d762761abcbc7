"""JSON: records on lines, in an array, or inside one object that keys them by id or by split."""

import itertools
from collections.abc import Iterator
from typing import Any

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.formats import json_values
from vhred_jax.corpus.formats.base import Decisions, Format, Input, NumberedRows, Row, plain_name
from vhred_jax.corpus.formats.dialogue_rows import DialogueRows
from vhred_jax.corpus.formats.layouts import layout_of
from vhred_jax.corpus.formats.names import first_named
from vhred_jax.corpus.formats.shapes import read_rows
from vhred_jax.corpus.records import Record, Skipped
from vhred_jax.corpus.split_names import is_split_name
from vhred_jax.errors import UserError

_COLLECTIONS = ("conversations", "dialogues", "dialogs", "chats")  # at the top of a file, lists of lists of turns


def record_of(value: Any, key: str, skipped: Skipped) -> Record:
    """One dialogue by itself. `key` names its list of turns, where the usual names do not."""
    given = Input("", Reading(text_column=key), skipped, Decisions())
    return next(iter(DialogueRows([value], given).records(value)), Record([]))


def split_keys(document: Document) -> list[str]:
    """Those of a file such as {"train": [...], "test": [...]}."""
    if not json_values.may_be_one_object(document) or not is_split_name(json_values.first_key(document)):
        return []
    outline = json_values.outline_of(document) or {}
    keys = [key for key, value in outline.items() if isinstance(value, list | dict)]
    return keys if all(map(is_split_name, keys)) else []


def _read(document: Document, given: Input) -> Iterator[Record]:
    rows, is_one_list = _rows(document, given.reading, given.split)
    return read_rows(rows, given._replace(is_one_list=is_one_list))


def _rows(document: Document, reading: Reading, split: str = "") -> tuple[NumberedRows, bool]:
    """The records, and whether they are the members of one array or object."""
    path = None
    if split:
        path = [split]
    elif json_values.may_be_one_object(document) and (outline := json_values.outline_of(document)):
        if _are_columns(outline):
            return lambda: _rows_of_columns(document, list(outline)), False
        path = _path_to_records(outline, reading)
    elif json_values.is_one_array_of_objects(document):
        path = []
    if path is None:
        return lambda: json_values.values_of(document), False
    return lambda: json_values.members_at(document, path), True


def _are_columns(outline: Row) -> bool:
    """A table as {"question": [...], "answer": [...]}, or as Pandas writes one."""
    if {type(value) for value in outline.values()} not in ({list}, {dict}) or len(set(map(len, outline.values()))) > 1:
        return False
    if first_named(outline, "turns"):
        return False

    def is_text(role: str) -> bool:
        column = outline.get(first_named(outline, role) or "", ())
        cells = column.values() if isinstance(column, dict) else column
        return any(isinstance(cell, str) for cell in cells)

    return (is_text("prompt") and is_text("reply")) or (is_text("text") and bool(first_named(outline, "dialogue")))


def _rows_of_columns(document: Document, names: list[str]) -> Iterator[tuple[int, Row]]:
    for cells in itertools.zip_longest(*(json_values.members_at(document, [name]) for name in names)):
        if None in cells:
            raise UserError(f"{document.name}: the column {names[cells.index(None)]!r} is shorter than the others.")
        yield cells[0][0], {name: value for name, (_, value) in zip(names, cells, strict=True)}


def _path_to_records(outline: Row, reading: Reading) -> list[str] | None:
    """The keys that lead to the array or object of records. None if the whole object is one record."""
    lists = {key: value for key, value in outline.items() if isinstance(value, list) and value}
    many = [key for key, value in lists.items() if _are_records(key, value, reading)]
    if len(many) == 1 and (len(lists) == 1 or first_named(many, "turns") or not _is_dialogue(outline, reading)):
        return many
    has_known_key = reading.text_column in outline or any(first_named(outline, role) for role in ("turns", "reply"))
    is_uniform = {type(value) for value in outline.values()} in ({list}, {dict})
    if _is_dialogue(outline, reading) and (has_known_key or not is_uniform):
        return None
    if all(isinstance(value, list) or _is_dialogue(value, reading) for value in outline.values()):
        return []
    for key, value in outline.items():
        inner = _path_to_records(value, reading) if isinstance(value, dict) and value else None
        if inner or (inner == [] and all(isinstance(each, dict) for each in value.values())):
            return [key, *inner]
    return None


def _are_records(key: str, values: list[Any], reading: Reading) -> bool:
    """Whether a list holds dialogues, or the messages of an export, and not just the turns of one dialogue."""
    first = values[0]
    if isinstance(first, list):
        return plain_name(key) in _COLLECTIONS or not any(first_named([key], role) for role in ("turns", "history"))
    if not isinstance(first, dict):
        return False
    names = {name for value in values if isinstance(value, dict) for name in value}
    if first_named(names, "text") and any(first_named(names, role) for role in ("time", "date", "dialogue")):
        return True
    if first_named([key], "turns") and not any(isinstance(value, list) for value in first.values()):
        return False
    return _is_dialogue(first, reading)


def _is_dialogue(value: object, reading: Reading) -> bool:
    try:
        return isinstance(value, dict) and layout_of([value], reading.text_column) is not None
    except UserError:
        return not reading.text_column  # it has too many fields that could be, which reading it will say


def _is_convokit(document: Document, reading: Reading) -> bool:
    """A message a line, each naming its conversation and the message that it replies to."""
    if not json_values.looks_like_json(document) or json_values.may_be_one_object(document):
        return False
    for _, first in itertools.islice(_rows(document, reading)[0](), 1):
        names = set(map(plain_name, first)) if isinstance(first, dict) else set()
        return {"text", "replyto"} <= names and bool(names & {"conversationid", "root"})
    return False


JSON = Format(
    "json",
    lambda document, reading: json_values.looks_like_json(document),
    _read,
    lambda document, reading: _rows(document, reading)[0],
)
CONVOKIT = Format("convokit", _is_convokit, _read)
