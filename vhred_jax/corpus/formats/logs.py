"""A message after its time and sender, as WhatsApp, LINE, IRC and transcription services write it."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from vhred_jax.corpus.documents import Document
from vhred_jax.corpus.formats import conversations, transcripts
from vhred_jax.corpus.formats.base import Input, Row, filled, mostly
from vhred_jax.corpus.formats.messages import NOTICE, SPEECH, Message
from vhred_jax.corpus.formats.names import PLACEHOLDERS
from vhred_jax.corpus.formats.ordering import Order
from vhred_jax.corpus.records import Record

_DATE = r"\d{1,4}[./-]\d{1,2}[./-]\d{1,4} | (?:\d{1,2}\ )?[A-Z][a-z]{2,8}\.?\ (?:\d{1,2},?\ )?\d{4}"
_TIME = rf"""[\[(]?
    (?: (?P<date>{_DATE}) \.?,? (?:T|\s+) (?:[^\W\d]{{1,5}}\s)? )?      # a word such as "at" may follow
    (?P<clock>\d{{1,2}}(?(date)[:.]|:)\d\d(?:[:.]\d\d)?) (?:\.\d+)?
    (?P<half>\s?[AaPp]\.?\s?[Mm]\b\.?)? (?:Z|[+-]\d\d:?\d\d)? [\])]?"""
TIMED = re.compile(rf"[\u200e\u200f]? {_TIME} (?:\ [-–|])? \s", re.VERBOSE)
_SENDER = re.compile(r" *(?:<(?P<nick>[^<>]{1,40})>\s|(?P<name>[^:\t\"“]{1,60}?)(?::\s|：|\t(?:[^\t]*\t)?))")
_NAME = r"(?P<name>[^\s:\[\]()][^:\t\[\]()]{0,29}?)"
_BRACKETED = re.compile(rf"\[{_NAME}\]\ {_TIME}\ ", re.VERBOSE)  # KakaoTalk
# These two stand on a line of their own, above the message: in Discord, QQ and Zoom; in Telegram and transcripts.
_TIME_THEN_NAME = re.compile(rf"{_TIME} \s+ (?:From\s+)? {_NAME} (?:\s+to\s[^:]+: | \([^()]*\))? \s*$", re.VERBOSE)
_NAME_THEN_TIME = re.compile(rf"{_NAME} (?:,|\ [-–—])? \s{{1,9}} {_TIME} :? \s*$", re.VERBOSE)
_DAY = re.compile(  # above each day's messages, where these have only a clock time
    rf"(?:-+\ )? (?:[^\W\d]{{1,9}},?\ )?? (?P<date>{_DATE}) (?:\ ?[(（]?[^\W\d]{{1,9}}[)）]?)? (?:\ -+)?", re.VERBOSE
)
_AFTER_THE_TEXT = re.compile(r"={20,}|\{(Attachments|Embed|Reactions|Stickers)\}")  # Discord's


class _Opening(NamedTuple):
    """The line with which a message begins."""

    date: str
    clock: str
    name: str
    text: str


_Layout = Callable[[str], _Opening | None]


def is_log(document: Document) -> bool:
    return _layout_of(document) is not None


def read_log(document: Document, given: Input) -> Iterator[Record]:
    order = Order(["time"], True, False, lambda: _rows(document))
    messages, previous = [], None
    for row in _rows(document, given):
        text = "".join(row["lines"]).strip().removesuffix("<This message was edited>").rstrip("\u200e ")
        if (key := order.key(row, previous)) is not None:
            order.observe(0, previous, key)
            previous = key
        is_speech = row["speaker"] and not PLACEHOLDERS.fullmatch(text)
        messages.append(Message(text, row["speaker"], SPEECH if is_speech else NOTICE, key))
    messages = conversations.spoken(messages[::-1] if order.is_newest_first else messages, given)
    # An app writes a log in order, so times that jump back are those of another time zone.
    times = [message.key for message in messages if message.key is not None]
    if times != sorted(times):
        given.decided.remarks["logs have times out of order, and keep the file's order"] += 1
    is_one_dialogue = all(line.count("\t") == 3 for line in document.head if line.strip())  # Ubuntu v1
    return conversations.in_sequence(
        messages, given, conversations.LONG_DIALOGUE if is_one_dialogue else conversations.LONG_LOG
    )


def _rows(document: Document, given: Input | None = None) -> Iterator[Row]:
    layout = _layout_of(document)
    assert layout
    has_dates = bool(next(filter(None, map(layout, document.head))).date)
    row: Row = {}
    day, is_after_gap = "", True
    for line in document.lines():
        found, stripped = layout(line), line.strip()
        if found and bool(found.date) == has_dates:
            if row:
                yield row
            time = f"{found.date or day} {found.clock}".strip() if found.clock else ""
            row = {"time": time, "speaker": found.name, "lines": [found.text]}
        elif not has_dates and (is_after_gap or line.startswith("---")) and (new_day := _DAY.fullmatch(stripped)):
            day = new_day["date"]
        elif row and _AFTER_THE_TEXT.fullmatch(stripped):
            yield row
            row = {}
        elif row and not line.startswith(("===", "---")):  # which IRC puts before its notices
            row["lines"].append(line)
        elif given and stripped:
            given.skipped["lines that nobody speaks"] += 1
        is_after_gap = not stripped
    if row:
        yield row


def _layout_of(document: Document) -> _Layout | None:
    lines = [line for line in document.head if line.strip()]
    timed = [found for found in map(_time_and_sender, lines) if found]
    has_senders = mostly((found.name and found.text.strip() for found in timed), 0.3)
    if has_senders and (5 * len(timed) > len(lines) or (timed[0].date and TIMED.match(lines[0]))):
        return _time_and_sender
    for layout in (_bracketed, _time_above_text, _name_above_text):
        openings = list(map(layout, filled(lines)))
        names = [found.name for found in openings if found]
        has_texts = mostly((found.text or not after for found, after in itertools.pairwise(openings) if found), 0.6)
        if 10 * len(names) > len(lines) and has_texts and len(set(names)) > 1 and transcripts.are_names(names):
            return layout
    return None


def _time_and_sender(line: str) -> _Opening | None:
    if not (found := TIMED.match(line)):
        return None
    sender = _SENDER.match(line, found.end())
    name = (sender["nick"] or sender["name"]) if sender else ""
    return _opening(found, name, line[(sender or found).end() :])


def _bracketed(line: str) -> _Opening | None:
    found = _BRACKETED.match(line)
    return _opening(found, found["name"], line[found.end() :]) if found else None


def _time_above_text(line: str) -> _Opening | None:
    found = _TIME_THEN_NAME.match(line)
    return _opening(found, found["name"], "") if found else None


def _name_above_text(line: str) -> _Opening | None:
    if not (found := _NAME_THEN_TIME.match(line)):
        return None
    opening = _opening(found, found["name"], "")
    return opening if found["date"] or found["half"] else opening._replace(clock="")  # a place in a recording


def _opening(time: re.Match[str], name: str, text: str) -> _Opening:
    half = re.sub(r"\W", "", time["half"] or "")
    clock = f"{time['clock'].replace('.', ':')} {half}".strip()
    return _Opening((time["date"] or "").strip(), clock, name.strip("\u200e\u202a\u202c\u202f ~@"), text)
