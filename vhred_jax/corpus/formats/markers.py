"""A dialogue a line, with `__eou__`, `__eot__` or `</s>` after each turn."""

import re
from collections.abc import Iterator

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.formats.base import Format, Input, filled
from vhred_jax.corpus.records import Dialogue, Record

END_OF_MESSAGE, END_OF_TURN = "__eou__", "__eot__"
_MARKERS = (END_OF_TURN, END_OF_MESSAGE, "</s>")  # the first that a file has ends its turns
_ANY_MARKER = re.compile("|".join(_MARKERS), re.IGNORECASE)
_LESSER_MARKER = re.compile(rf"\s*(?:(?:{END_OF_MESSAGE}|</s>|<s>|</d>|__eod__)\s*)+")


def split_turns(text: str, marker: str) -> Dialogue:
    """Markers other than the one that ends turns only part a speaker's messages, and become a space."""
    if marker not in text:
        text = _ANY_MARKER.sub(lambda found: found[0].lower(), text)
    turns = (_LESSER_MARKER.sub(" ", turn) if "__" in turn or "<" in turn else turn for turn in text.split(marker))
    return [stripped for turn in turns if (stripped := turn.strip())]


def _read(given: Input) -> Iterator[Record]:
    head = "".join(given.document.head).lower()
    usual = next((marker for marker in _MARKERS if marker in head), END_OF_MESSAGE)
    for line in given.document.lines():
        if _ANY_MARKER.search(line):
            yield Record(split_turns(line, END_OF_TURN if END_OF_TURN in line else usual))
        elif line.strip():
            given.skipped["lines without a turn marker"] += 1


def _recognises(document: Document, reading: Reading) -> bool:
    lines = filled(document.head)
    return 0 < len(lines) <= 2 * sum(bool(_ANY_MARKER.search(line)) for line in lines) + 1 and any(
        map(_ANY_MARKER.search, lines)
    )


MARKERS = Format("markers", _recognises, _read)
