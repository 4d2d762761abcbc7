"""A dialogue a line, with `__eou__`, `__eot__` or `</s>` after each turn."""

import re
from collections.abc import Iterator

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.formats.base import Format, Input, filled
from vhred_jax.corpus.formats.names import DAILYDIALOG_LABELS
from vhred_jax.corpus.records import Dialogue, Record

END_OF_MESSAGE, END_OF_TURN = "__eou__", "__eot__"
_MARKERS = (END_OF_TURN, END_OF_MESSAGE, "</s>", "<|endoftext|>")  # the first that a file has ends its turns
_ANY_MARKER = re.compile("|".join(map(re.escape, _MARKERS)), re.IGNORECASE)
_MARKER_IN_CELL = re.compile(f"(?i:{_ANY_MARKER.pattern})| EOS ")
_LESSER_MARKER = re.compile(rf"\s*(?:(?:{END_OF_MESSAGE}|</s>|<\|endoftext\|>|<s>|</d>|__eod__)\s*)+")


def split_turns(text: str, marker: str) -> Dialogue:
    """Markers other than the one that ends turns only part a speaker's messages, and become a space."""
    if marker not in text:
        text = _ANY_MARKER.sub(lambda found: found[0].lower(), text)
    turns = (_LESSER_MARKER.sub(" ", turn) if "__" in turn or "<" in turn else turn for turn in text.split(marker))
    return [stripped for turn in turns if (stripped := turn.strip())]


def has_marker(text: str) -> bool:
    return bool(_MARKER_IN_CELL.search(text))


def turns_in(text: str) -> Dialogue:
    """The turns of one field or line, which may have no marker."""
    if " EOS " in text:  # DialoGPT
        return [turn.strip() for turn in text.split(" EOS ") if turn.strip()]
    lower = text.lower()
    return split_turns(text, next((marker for marker in _MARKERS if marker in lower), END_OF_TURN))


def _read(document: Document, given: Input) -> Iterator[Record]:
    given.decided.shape = "a dialogue a line"
    head = "".join(document.head).lower()
    usual = next((marker for marker in _MARKERS if marker in head), END_OF_MESSAGE)
    label_lines = {name: file.lines() for name, file in given.companions.items()}
    for line in document.lines():
        numbers = {name: next(lines, "").split() for name, lines in label_lines.items()}
        if _ANY_MARKER.search(line):
            turns = split_turns(line, END_OF_TURN if END_OF_TURN in line else usual)
            yield Record(turns, labels=_labels(numbers, len(turns), given)) if numbers else Record(turns)
        elif line.strip():
            given.skipped["lines without a turn marker"] += 1


def _labels(numbers: dict[str, list[str]], turns: int, given: Input) -> dict[str, list[str]]:
    """From DailyDialog's label files, which have a line of numbers for each dialogue."""
    labels = {}
    for name, values in numbers.items():
        if len(values) == turns:
            labels[name] = [DAILYDIALOG_LABELS.get(name, {}).get(value, value) for value in values]
        else:
            given.skipped[f"lines of {name} labels that do not have one for each turn"] += 1
    return labels


def _recognises(document: Document, reading: Reading) -> bool:
    lines = filled(document.head)
    return 0 < len(lines) <= 2 * sum(bool(_ANY_MARKER.search(line)) for line in lines) + 1 and any(
        map(_ANY_MARKER.search, lines)
    )


MARKERS = Format("markers", _recognises, _read)
