"""A turn a line, and a blank line between dialogues."""

import itertools
from collections.abc import Iterator

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.formats.base import Format, Input
from vhred_jax.corpus.records import Record


def _read(given: Input) -> Iterator[Record]:
    for has_text, lines in itertools.groupby(map(str.strip, given.document.lines()), bool):
        if has_text:
            yield Record(list(lines))


def _recognises(document: Document, reading: Reading) -> bool:
    """Without a blank line, any text at all would pass as one long dialogue."""
    text = "\n".join(map(str.strip, document.head)).strip()
    return "\n\n" in text and not any(mark in text for mark in ("\0", "\ufffd" * 2, "+++$+++"))


PLAIN_TEXT = Format("text", _recognises, _read)
