"""Reading any system's replies and their references, and pairing them."""

import logging
import re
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
_TABLE_SUFFIX = re.compile(r"\.(csv|tsv|xlsx)(\.gz)?$", re.IGNORECASE)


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
    if not Path(replies).expanduser().exists():
        raise UserError(f"--replies={replies} does not exist.")
    if not (document := _single_text_file(replies, reading.encoding)):
        raise UserError(
            f"--replies={replies} is a folder, an archive or a table. Save the replies as plain text in a .txt file, "
            "one a line with no header or quoting, or as JSON Lines."
        )
    written = [_Entry(each.turns[-1:] or [""]) if isinstance(each, Record) else each for each in _entries(document)]
    given = _references(references, split, reading)
    if all(isinstance(each, Record) for each in given):
        return _paired_with_dialogues(written, given, replies, references)
    if any(isinstance(each, Record) for each in given):
        raise UserError(f"{references} mixes dialogues with plain references.")
    while not any(given[-1].texts):
        given.pop()
    if len(written := _without_blank_end(written, len(given))) != len(given):
        raise UserError(
            f"{_counted(replies, written, 'replies')}, but {_counted(references, given, 'references')}. They pair "
            "line by line. If the references are whole dialogues, name their --format."
        )
    pairs = [(ours.texts, theirs.texts) for ours, theirs in zip(written, given, strict=True) if any(theirs.texts)]
    if len(pairs) < len(given):
        log.info("Left out: %s lines with an empty reference.", f"{len(given) - len(pairs):,}")
    return Pairs([ours for ours, _ in pairs], [theirs for _, theirs in pairs], list(range(len(pairs))))


def _references(name: str, split: str, reading: Reading) -> list[Any]:
    if split or reading.format not in ("auto", "text") or not (document := _single_text_file(name, reading.encoding)):
        return list(records_to_answer(name, split, reading))
    if reading.format == "auto" and not _is_json(document):
        for corpus in (MARKERS, PARLAI):
            if corpus.recognises(document, reading):
                raise UserError(
                    f"{name} could hold a dialogue or a reference on each line. "
                    f"Say which: --format={corpus.name} or --format=text."
                )
    return _entries(document, are_references=True)


def _paired_with_dialogues(written: list[_Entry], records: list[Record], replies: str, references: str) -> Pairs:
    """The number of replies tells whether they stand for each dialogue's last turn, or for every turn but its first."""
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
    given = [records[place].references_for(turn) for place, turn in slots]
    return Pairs([entry.texts for entry in fitted], given, [place for place, _ in slots])


def _single_text_file(name: str, encoding: str) -> Document | None:
    path = Path(name).expanduser()
    if not path.exists() or path.is_dir() or _TABLE_SUFFIX.search(name):
        return None
    documents = documents_in(path, encoding)
    return documents[0] if [each.name for each in documents] == [str(path)] and not is_parquet(documents[0]) else None


def _is_json(document: Document) -> bool:
    """A line in quotation marks could be speech, so there the file's name decides."""
    start = "".join(document.head).lstrip()
    return bool(_JSON_START.match(start)) or (start.startswith('"') and ".json" in document.path.name.lower())


def _entries(document: Document, are_references: bool = False) -> list[Any]:
    """An `_Entry` or a `Record` for each line or JSON value. An empty line of text is an empty reply."""
    keys = _REFERENCE_KEYS if are_references else _REPLY_KEYS
    entries: list[Any] = []
    if not _is_json(document):
        entries = [_Entry([line.strip()]) for line in document.lines()]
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
    if isinstance(value, dict):
        fields = {plain_name(name): each for name, each in value.items()}
        tiers = ([key for key in tier if key in fields] for tier in keys)
        found = ["text"] if fields.keys() == {"text"} else next(filter(None, tiers), [])
        if "turns" in fields or not found:
            return record_of(value, "", Skipped())
        if len(found) > 1:
            raise UserError(f'both "{found[0]}" and "{found[1]}" could hold the {keys[0][0]}')
        value, context = fields[found[0]], fields.get("context")
    if not isinstance(value, str | list) or value == []:
        raise UserError("not a string or a list of strings")
    return _Entry(checked_dialogue([value] if isinstance(value, str) else value), context)


def _without_blank_end(entries: list[_Entry], wanted: int) -> list[_Entry]:
    return entries if any(any(each.texts) for each in entries[wanted:]) else entries[:wanted]


def _counted(name: str, entries: list[_Entry], what: str) -> str:
    blank = sum(not any(each.texts) for each in entries)
    return f"{name} has {len(entries):,} {what}" + (f" (counting {blank:,} empty lines)" if blank else "")
