"""Reading any system's replies and their references, and pairing them."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document, documents_in
from vhred_jax.corpus.formats.base import plain_name
from vhred_jax.corpus.formats.chat import record_of
from vhred_jax.corpus.formats.json_values import values_of
from vhred_jax.corpus.formats.rows import is_parquet
from vhred_jax.corpus.records import Record, Skipped, checked_dialogue
from vhred_jax.errors import UserError
from vhred_jax.runs.selection import records_to_answer

_REPLY_KEYS = ("replies", "reply", "responses", "response", "hypothesis", "prediction", "output", "text")
_REFERENCE_KEYS = ("references", "reference", "target", *_REPLY_KEYS)
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[\[{"])')
_TABLE_SUFFIXES = {".csv", ".tsv", ".xlsx"}


class Pairs(NamedTuple):
    """An entry per context."""

    replies: list[list[str]]
    references: list[list[str]]
    dialogues: list[int]  # which each context is from


class _Entry(NamedTuple):
    texts: list[str]
    context: Any = None  # where the file gives it


def read_pairs(replies: str, references: str, split: str, reading: Reading) -> Pairs:
    """`reading` is about the references, but for its encoding."""
    if not (document := _single_text_file(replies, reading.encoding)):
        raise UserError(f"--replies={replies} must be one text file: a reply a line, or JSON Lines.")
    written = [
        _Entry(each.turns[-1:] or [""]) if isinstance(each, Record) else each
        for each in _entries(document, _REPLY_KEYS)
    ]
    given: list[Any]
    if reading.format == "auto" and not split and (document := _single_text_file(references, reading.encoding)):
        given = _entries(document, _REFERENCE_KEYS)
    else:
        given = list(records_to_answer(references, split, reading))
    if all(isinstance(each, Record) for each in given):
        return _paired_with_dialogues(written, given, replies, references)
    if any(isinstance(each, Record) for each in given):
        raise UserError(f"{references} mixes dialogues with plain references.")
    written, given = _without_blank_end(written, len(given)), _without_blank_end(given, len(written))
    if len(written) != len(given):
        raise UserError(
            f"{_counted(replies, written, 'replies')}, but {_counted(references, given, 'references')}. They pair "
            "line by line. If the references are whole dialogues, name their --format."
        )
    pairs = [(ours, theirs) for ours, theirs in zip(written, given, strict=True) if any(ours.texts + theirs.texts)]
    return Pairs([ours.texts for ours, _ in pairs], [theirs.texts for _, theirs in pairs], list(range(len(pairs))))


def _paired_with_dialogues(written: list[_Entry], records: list[Record], replies: str, references: str) -> Pairs:
    """The number of replies tells whether they stand for each dialogue's last turn, or for every turn but its first."""
    every = [(place, turn) for place, record in enumerate(records) for turn in range(1, len(record.turns))]
    last = list(dict(every).items())
    for slots in (every, last):
        if len(fitted := _without_blank_end(written, len(slots))) == len(slots) > 0:
            break
    else:
        raise UserError(
            f"{_counted(replies, written, 'replies')}, but {references} needs {len(last):,} for its dialogues' last "
            f"turns, or {len(every):,} for every turn but their first."
        )
    for number, (entry, (place, turn)) in enumerate(zip(fitted, slots, strict=True), 1):
        if entry.context == records[place].turns[: turn + 1]:
            raise UserError(
                f"Reply {number} of {replies} answers the turn that is its reference. "
                "Generate with --contexts=before_last or --contexts=before_each."
            )
    given = [records[place].references_for(turn) for place, turn in slots]
    return Pairs([entry.texts for entry in fitted], given, [place for place, _ in slots])


def _single_text_file(name: str, encoding: str) -> Document | None:
    path = Path(name).expanduser()
    if not path.exists() or path.is_dir() or _TABLE_SUFFIXES & set(map(str.lower, path.suffixes)):
        return None
    documents = documents_in(path, encoding)
    return documents[0] if [each.name for each in documents] == [str(path)] and not is_parquet(documents[0]) else None


def _entries(document: Document, keys: tuple[str, ...]) -> list[Any]:
    """An `_Entry` or a `Record` for each line or JSON value. An empty line of text is an empty reply."""
    entries: list[Any] = []
    if not _JSON_START.match(start := "".join(document.head)):
        entries = [_Entry([line.strip()]) for line in document.lines()]
    else:
        values = list(values_of(document))
        if len(values) == 1 and isinstance(values[0][1], list) and not re.match(r"\s*\[\s*\[", start):
            values = [(values[0][0], each) for each in values[0][1]]  # one array, with an entry for each context
        for line, value in values:
            try:
                entries.append(_entry_of(value, keys))
            except UserError as problem:
                example = f'{{"{keys[0]}": ["hello"]}}'
                raise document.error(line, f"{str(problem).rstrip('.')}. A line looks like {example}.") from None
    if not any(isinstance(each, Record) or any(each.texts) for each in entries):
        raise UserError(f"{document.name} is empty: it holds no {keys[0]}.")
    return entries


def _entry_of(value: Any, keys: tuple[str, ...]) -> _Entry | Record:
    context = None
    if isinstance(value, dict):
        fields = {plain_name(name): each for name, each in value.items()}
        if "turns" in fields or not (key := next((key for key in keys if key in fields), None)):
            return record_of(value, "", Skipped())
        value, context = fields[key], fields.get("context")
    if not isinstance(value, str | list) or value == []:
        raise UserError("not a string or a list of strings")
    return _Entry(checked_dialogue([value] if isinstance(value, str) else value), context)


def _without_blank_end(entries: list[_Entry], wanted: int) -> list[_Entry]:
    return entries if any(any(each.texts) for each in entries[wanted:]) else entries[:wanted]


def _counted(name: str, entries: list[_Entry], what: str) -> str:
    blank = sum(not any(each.texts) for each in entries)
    return f"{name} has {len(entries):,} {what}" + (f" (counting {blank:,} empty lines)" if blank else "")
