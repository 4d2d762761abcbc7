"""A turn a line, and a blank line between dialogues."""

import itertools
import re
from collections.abc import Iterable, Iterator

from vhred_jax.config import Reading
from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.formats.base import Format, Input, filled, mostly
from vhred_jax.corpus.formats.logs import TIMED
from vhred_jax.corpus.records import Record

_RULE = re.compile(r"-{3,}|={3,}|<\|endoftext\|>")
_SPEAKER_MARK = re.compile(r"(?:[-–—]|\[\w+\]) +")  # a dialogue dash, or a name such as [me]
# What a file is instead of plain speech, if at least this share of its lines match.
_OTHER_KINDS = [
    ("subtitles, which do not say where turns and dialogues end", re.compile(r".*\d --> \d"), 0.15),
    ("XML or HTML", re.compile(r"<[/?!]?\w[^<>]*>(.*</\w+>)?$"), 0.5),
    ("YAML or a list of settings", re.compile(r"(- )+(- |\w+:( |$))|[a-z_]\w*(:( |$)| ?= ?\S)|\[\w+\]$"), 0.4),
    ("a table without a header", re.compile(r".*\t|[^,;]*\d[,;]\S.*[,;]"), 0.5),
    ("a log in an unknown layout", TIMED, 0.25),
    ("a log in an unknown layout", re.compile(r".{0,40}\[[^\]]{0,20}\d:\d\d[^\]]{0,9}\]"), 0.25),
    ("a screenplay, with names on lines of their own", re.compile(r"[A-Z][A-Z' ]{1,24}(\(.*\))?$"), 0.3),
    ("numbered lines", re.compile(r"\d+[.):]? "), 0.8),
    ("a part of Cornell Movie-Dialogs", re.compile(r".*\+\+\+\$\+\+\+"), 0.1),
]


def other_kind(document: Document) -> str:
    """What the file seems to be, if not lines of speech."""
    lines = filled(document.head)
    if any("\0" in line or "\ufffd" * 2 in line for line in lines):
        return "binary data"
    if is_yaml(document):
        return "YAML"
    if ".csv" in document.path.name.lower() and mostly("," in line or ";" in line for line in lines):
        return "a table without a header"
    return next((kind for kind, pattern, share in _OTHER_KINDS if mostly(map(pattern.match, lines), share)), "")


def is_yaml(document: Document) -> bool:
    has_keyed_list = re.search(r"^\w+:[ \t]*\n\s*- ", "\n".join(document.head), re.MULTILINE)
    return bool(has_keyed_list and re.match(r"---|#|\w+:", filled(document.head)[0])) or bool(
        re.search(r"\.ya?ml\b", document.path.name.lower())
    )


def _has_line_marks(document: Document) -> bool:
    """Xiaohuangji has a line `E` before each dialogue, and `M` before each turn."""
    lines = filled(document.head)
    return lines[:1] == ["E"] and all(line in ("E", "M") or line.startswith("M ") for line in lines)


def _lines(lines: Iterable[str]) -> Iterator[str]:
    """A rule, such as -----, counts as a blank line."""
    return ("" if _RULE.fullmatch(line) else line for line in map(str.strip, lines))


def _read(document: Document, given: Input) -> Iterator[Record]:
    given.decided.shape = "a turn a line"
    lines = _lines(document.lines())
    if _has_line_marks(document):
        lines = (line[2:] for line in lines if line not in ("", "M"))
    elif all(map(_SPEAKER_MARK.match, filter(None, _lines(document.head)))):
        lines = (line[mark.end() :] if (mark := _SPEAKER_MARK.match(line)) else line for line in lines)
    for has_text, turns in itertools.groupby(lines, bool):
        if has_text:
            yield Record(list(turns))


def _recognises(document: Document, reading: Reading) -> bool:
    """Without a blank line, any text at all would pass as one long dialogue."""
    text = "\n".join(_lines(document.head)).strip()
    return _has_line_marks(document) or ("\n\n" in text and not other_kind(document))


PLAIN_TEXT = Format("text", _recognises, _read)
