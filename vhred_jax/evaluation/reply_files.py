"""Reading any system's replies and their references, and pairing them."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document, documents_in
from vhred_jax.corpus.formats.base import plain_name
from vhred_jax.corpus.formats.chat import record_of
from vhred_jax.corpus.formats.json_values import values_of
from vhred_jax.corpus.formats.markers import MARKERS
from vhred_jax.corpus.formats.parlai import PARLAI
from vhred_jax.corpus.formats.rows import is_parquet
from vhred_jax.corpus.records import Record, Skipped, checked_dialogue
from vhred_jax.errors import UserError
from vhred_jax.runs.selection import records_to_answer

log = logging.getLogger(__name__)

# In tiers. Two keys of one tier are ambiguous; an earlier tier wins over a later one.
_REPLY_KEYS: list[tuple[str, ...]] = [
    ("replies", "reply", "responses", "response", "hypothesis", "prediction", "generated", "output")
]
_REFERENCE_KEYS = [("references", "reference", "target", "gold"), *_REPLY_KEYS]
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[\[{"])')
_MARKER_BETWEEN_TEXT = re.compile(r"(__eo[ut]__|</s>) *(?!__eo|</|<pad>)\S", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?")
_TABLE_SUFFIX = re.compile(r"\.(csv|tsv|xlsx)(\.gz)?$", re.IGNORECASE)


class Pairs(NamedTuple):
    """An entry per context."""

    replies: list[list[str]]
    references: list[list[str]]
    dialogues: list[int]  # which each context is from


class _Entry(NamedTuple):
    texts: list[str]
    context: Any = None  # where the file gives it


def read_pairs(replies: str, references: Sequence[str], split: str, reading: Reading) -> Pairs:
    """Each file of `references` adds to every context's. `reading` is about those files, but for its encoding."""
    if not Path(replies).expanduser().exists():
        raise UserError(f"--replies={replies} does not exist.")
    if not references:
        raise UserError("Give one or more files of references.")
    if not (document := _single_text_file(replies, reading.encoding)):
        raise UserError(
            f"--replies={replies} is a folder, an archive or a table. Save the replies as plain text in a .txt file, "
            "one a line with no header or quoting, or as JSON Lines."
        )
    written = [_Entry(each.turns[-1:] or [""]) if isinstance(each, Record) else each for each in _entries(document)]
    files = {name: _references(name, split, reading) for name in references}
    columns: dict[str, list[_Entry]] = {}  # each file's references, with an entry for each context
    dialogues = None
    for name, given in files.items():
        if all(isinstance(each, Record) for each in given):
            columns[name], dialogues = _from_dialogues(written, given, replies, name)
        elif any(isinstance(each, Record) for each in given):
            raise UserError(f"{name} mixes dialogues with plain references.")
        else:
            columns[name] = given

    # Empty lines at a file's end count only as far as another file of references goes on.
    longest = max(columns, key=lambda name: _filled_length(columns[name]))
    count = _filled_length(columns[longest])
    written = _without_blank_end(written, count)
    for name in (longest, *columns):
        if len(written) != len(given := columns[name][:count]):
            raise UserError(
                f"{_counted(replies, written, 'replies')}, but {_counted(name, given, 'references')}. They pair "
                "line by line. If the references are whole dialogues, name their --format."
            )
    merged = [[text for column in columns.values() for text in column[context].texts] for context in range(count)]
    return Pairs([entry.texts for entry in written], merged, list(dialogues or range(count))[:count])


def _references(name: str, split: str, reading: Reading) -> list[Any]:
    if split or reading.format not in ("auto", "text") or not (document := _single_text_file(name, reading.encoding)):
        return list(records_to_answer(name, split, reading))
    if reading.format == "auto" and not _is_json(document):
        if MARKERS.recognises(document, reading):
            has_turns = [bool(_MARKER_BETWEEN_TEXT.search(line)) for line in document.lines() if line.strip()]
            if len(has_turns) > 1 and all(has_turns):
                return list(records_to_answer(name, split, reading))
            if any(has_turns):
                raise _dialogues_or_references(name, MARKERS.name)
        elif PARLAI.recognises(document, reading):
            raise _dialogues_or_references(name, PARLAI.name)
    return _entries(document, are_references=True)


def _dialogues_or_references(name: str, format_name: str) -> UserError:
    return UserError(
        f"{name} could hold a dialogue or a reference on each line. Say which: --format={format_name} or --format=text."
    )


def _from_dialogues(
    written: list[_Entry], records: list[Record], replies: str, references: str
) -> tuple[list[_Entry], list[int]]:
    """Each reply's references, and which dialogue they are from.

    The number of replies tells whether they stand for each dialogue's last turn, or for every turn but its first.
    """
    every = [(place, turn) for place, record in enumerate(records) for turn in range(1, len(record.turns))]
    last = list(dict(every).items())
    for slots in (last, every):
        if len(fitted := _without_blank_end(written, len(slots))) == len(slots) > 0:
            break
    else:
        raise UserError(
            f"{_counted(replies, written, 'replies')}, but {references} needs {len(last):,} for its dialogues' last "
            f"turns, or {len(every):,} for every turn but their first."
        )
    # Another system may have tokenised or shortened its contexts, so only a wholesale mismatch counts.
    strays = [
        number
        for number, (entry, (place, turn)) in enumerate(zip(fitted, slots, strict=True), 1)
        if isinstance(entry.context, list)
        and plain_name(entry.context[-1:]) != plain_name([records[place].turns[turn - 1]])
    ]
    if 2 * len(strays) > len(slots):
        raise UserError(
            f"Reply {strays[0]} of {replies}, like most, has another context than its reference in {references}. "
            "Check --split, and generate with --contexts=before_last or --contexts=before_each."
        )
    log.info("The replies stand for %s.", "each dialogue's last turn" if slots is last else "every turn but the first")
    return [_Entry(records[place].references_for(turn)) for place, turn in slots], [place for place, _ in slots]


def _single_text_file(name: str, encoding: str) -> Document | None:
    path = Path(name).expanduser()
    if not path.exists() or path.is_dir() or _TABLE_SUFFIX.search(name):
        return None
    documents = documents_in(path, encoding)
    return documents[0] if [each.name for each in documents] == [str(path)] and not is_parquet(documents[0]) else None


def _is_json(document: Document) -> bool:
    """A line in quotation marks could be speech, so there the file's name decides."""
    start = "".join(document.head).lstrip()
    if _JSON_START.match(start) or (start.startswith(('"', "{", "[")) and ".json" in document.path.name.lower()):
        return True
    lines = [line for line in document.head if line.strip()]  # the first may be `{}`, or damaged
    return 0 < len(lines) <= 2 * sum(bool(_JSON_START.match(line)) for line in lines)


def _text_entries(document: Document) -> list[_Entry]:
    """An empty line is an empty reply. Where tabs are the rule, they separate a context's replies or references."""
    lines = [line.strip() for line in document.lines()]
    rows = [line.split("\t") for line in lines if line]
    if 2 * sum(len(row) > 1 for row in rows) <= len(rows):
        return [_Entry([line]) for line in lines]
    for column, place in ((0, "begins"), (-1, "ends")):
        if all(_NUMBER.fullmatch(row[column].strip()) for row in rows):
            raise UserError(
                f"Each line of {document.name} {place} with a number, beside a tab. Tabs separate the texts of one "
                "context, so remove the column of ids or scores."
            )
    return [_Entry(line.split("\t")) for line in lines]


def _entries(document: Document, are_references: bool = False) -> list[Any]:
    """An `_Entry` or a `Record` for each line or JSON value. An empty line of text is an empty reply."""
    keys = _REFERENCE_KEYS if are_references else _REPLY_KEYS
    entries: list[Any] = []
    if not _is_json(document):
        entries = _text_entries(document)
    else:
        values = list(values_of(document))
        if len(values) == 1 and isinstance(values[0][1], list) and not re.match(r"\s*\[\s*\[", "".join(document.head)):
            values = [(values[0][0], each) for each in values[0][1]]  # one array, with an entry for each context
        for line, value in values:
            try:
                if are_references and isinstance(value, list) and len(value) > 1:
                    raise UserError("a bare list could be references or turns. For dialogues, give --format=json")
                entries.append(_entry_of(value, keys))
            except UserError as problem:
                example = f'{{"{keys[0][0]}": ["hello"]}}'
                raise document.error(line, f"{str(problem).rstrip('.')}. A line looks like {example}.") from None
    if not any(isinstance(each, Record) or any(each.texts) for each in entries):
        raise UserError(f"{document.name} is empty: it holds no {keys[0][0]}.")
    return entries


def _entry_of(value: Any, keys: list[tuple[str, ...]]) -> _Entry | Record:
    context = None
    if value == {}:
        raise UserError(f"this object has no {keys[0][0]}")
    if isinstance(value, dict):
        fields = {plain_name(name): each for name, each in value.items()}
        tiers = ([key for key in tier if key in fields] for tier in keys)
        found = ["text"] if fields.keys() == {"text"} else next(filter(None, tiers), [])
        if "turns" in fields or not found:
            return record_of(value, "", Skipped())
        if len(found) > 1:
            raise UserError(f'both "{found[0]}" and "{found[1]}" could hold the {keys[0][0]}')
        value, context = fields[found[0]], fields.get("context")
    if keys is _REFERENCE_KEYS and (value is None or isinstance(value, list)):  # tables pad short lists with nulls
        value = [each for each in value or [] if each is not None] or [""]
    if not isinstance(value, str | list) or value == []:
        raise UserError("not a string or a list of strings")
    return _Entry(checked_dialogue([value] if isinstance(value, str) else value), context)


def _filled_length(entries: list[_Entry]) -> int:
    """Up to the last that is not empty."""
    return max((number for number, each in enumerate(entries, 1) if any(each.texts)), default=0)


def _without_blank_end(entries: list[_Entry], wanted: int) -> list[_Entry]:
    return entries if any(any(each.texts) for each in entries[wanted:]) else entries[:wanted]


def _counted(name: str, entries: list[_Entry], what: str) -> str:
    blank = sum(not any(each.texts) for each in entries)
    return f"{name} has {len(entries):,} {what}" + (f" (counting {blank:,} empty lines)" if blank else "")
